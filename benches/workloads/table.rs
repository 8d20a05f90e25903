//! Prints figures as a table.

use crate::{measure::Figures, process::Usage};

/// The two lines of its heading, and how to get its value.
type Column = (&'static str, &'static str, fn(&Figures) -> Option<f64>);

pub struct Table(&'static [Column]);

fn slowdown(figures: &Figures, usage: Option<Usage>) -> Option<f64> {
    Some(usage?.seconds / figures.native.seconds)
}

/// Millions of instructions per second.
fn speed(figures: &Figures, usage: Option<Usage>) -> Option<f64> {
    Some(figures.instructions / 1e6 / usage?.seconds)
}

fn memory_of_a_further_core(figures: &Figures) -> Option<f64> {
    let further = std::thread::available_parallelism().ok()?.get() - 1;
    let added = figures.analyze?.mebibytes - figures.serial?.mebibytes;
    (further > 0).then(|| added.max(1.0) / further as f64)
}

impl Table {
    pub fn workloads() -> Self {
        Self(&[
            ("instr.", "millions", |f| Some(f.instructions / 1e6)),
            ("native", "s", |f| Some(f.native.seconds)),
            ("record", "x native", |f| slowdown(f, Some(f.record))),
            ("outside", "x native", |f| slowdown(f, f.outside)),
            ("trace", "bit/instr", |f| Some(8.0 * f.trace_bytes / f.instructions)),
            ("captured", "%", |f| Some(100.0 * f.captured / f.instructions)),
            ("verify", "x native", |f| slowdown(f, f.verify)),
            ("verify", "M instr/s", |f| speed(f, f.verify)),
            ("analyze", "x native", |f| slowdown(f, f.analyze)),
            ("analyze", "M instr/s", |f| speed(f, f.analyze)),
            ("analyze", "x -j 1", |f| Some(f.serial?.seconds / f.analyze?.seconds)),
            ("serial", "s of CPU", |f| Some(f.serial?.cpu_seconds)),
            ("run", "x cachegrind", |f| {
                Some((f.record.seconds + f.analyze?.seconds) / f.cachegrind?.seconds)
            }),
            ("triviality", "x native", |f| slowdown(f, f.triviality)),
            ("redundancy", "x native", |f| slowdown(f, f.redundancy)),
            ("cache", "x native", |f| slowdown(f, f.cache)),
            ("cache", "x cachegrind", |f| Some(f.cache?.seconds / f.cachegrind?.seconds)),
            ("reuse", "M refs/s", |f| Some(f.reuse? / 1e6)),
            ("slowest shard", "% of CPU", |f| Some(100.0 * f.shards?.slowest)),
            ("merge", "% of CPU", |f| Some(100.0 * f.shards?.merge)),
            ("uniform shard", "% of CPU", |f| Some(100.0 * f.uniform_shards?.slowest)),
            ("uniform merge", "% of CPU", |f| Some(100.0 * f.uniform_shards?.merge)),
            ("cachegrind", "x native", |f| slowdown(f, f.cachegrind)),
            ("native", "MiB", |f| Some(f.native.mebibytes)),
            ("touched", "MiB", |f| f.touched),
            ("record", "MiB", |f| Some(f.record.mebibytes)),
            ("analyze", "MiB", |f| Some(f.analyze?.mebibytes)),
            ("further core", "MiB", memory_of_a_further_core),
            ("triviality", "MiB", |f| Some(f.triviality?.mebibytes)),
            ("redundancy", "MiB", |f| Some(f.redundancy?.mebibytes)),
            ("cache", "MiB", |f| Some(f.cache?.mebibytes)),
            ("cachegrind", "MiB", |f| Some(f.cachegrind?.mebibytes)),
        ])
    }

    pub fn start_ups() -> Self {
        Self(&[
            ("instr.", "millions", |f| Some(f.instructions / 1e6)),
            ("native", "s", |f| Some(f.native.seconds)),
            ("record", "s", |f| Some(f.record.seconds)),
            ("trace", "MiB", |f| Some(f.trace_bytes / f64::from(1 << 20))),
        ])
    }

    pub fn wide() -> Self {
        Self(&[
            ("instr.", "millions", |f| Some(f.instructions / 1e6)),
            ("native", "s", |f| Some(f.native.seconds)),
            ("record", "s", |f| Some(f.record.seconds)),
            ("verify", "s", |f| Some(f.verify?.seconds)),
            ("analyze", "s of CPU", |f| Some(f.analyze?.cpu_seconds)),
            ("analyze", "x callgrind", |f| Some(f.analyze?.cpu_seconds / f.callgrind?.cpu_seconds)),
            ("analyze", "MiB", |f| Some(f.analyze?.mebibytes)),
            ("report", "s", |f| Some(f.report?.seconds)),
            ("report", "MiB", |f| Some(f.report?.mebibytes)),
        ])
    }

    pub fn print_header(&self) {
        println!();
        self.print_cells("", |column| column.0.into());
        self.print_cells("", |column| column.1.into());
    }

    pub fn print_row(&self, name: &str, figures: &Figures) {
        self.print_cells(name, |column| number(column.2(figures)));
    }

    pub fn print_means(&self, rows: &[Figures]) {
        self.print_cells(&format!("geomean of {}", rows.len()), |column| {
            let logarithms: Option<f64> = rows.iter().map(|row| Some(column.2(row)?.ln())).sum();
            number(logarithms.map(|sum| (sum / rows.len() as f64).exp()))
        });
    }

    pub fn print_note(&self, name: &str, note: &str) {
        println!("{name:<13}{note}");
    }

    fn print_cells(&self, name: &str, cell: impl Fn(&Column) -> String) {
        let padded = self.0.iter().map(|column| {
            let width = column.0.len().max(column.1.len()) + 2;
            format!("{:>width$}", cell(column))
        });
        self.print_note(name, &padded.collect::<String>());
    }
}

/// Three significant digits, or a dash for what was not measured.
pub fn number(value: Option<f64>) -> String {
    let Some(value) = value else { return "-".into() };
    let decimals = (2.0 - value.log10().floor()).clamp(0.0, 6.0) as usize;
    format!("{value:.decimals$}")
}
