//! The benchmark: Rewake beside a native run and Cachegrind, as `docs/benchmark.md` describes.

mod cases;
mod cores;
mod estimates;
mod measure;
mod process;
mod shards;
mod table;

use std::{num::NonZeroUsize, process::ExitCode};

use anyhow::Result;
use clap::Parser;

use cases::{CASES, Case, Group};
use cores::Estimates;
use measure::{Measurement, Plan};
use table::Table;

/// Measure Rewake's speed, trace size and memory.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench workloads --")]
struct Arguments {
    /// The cases to run [default: all but the long and the wide ones]
    #[arg(value_parser = CASES.map(|case| case.name))]
    cases: Vec<String>,
    /// What to measure beside the native run and the recording
    #[arg(
        long,
        value_name = "LIST",
        value_delimiter = ',',
        default_value = "outside,verify,analyze,serial,triviality,redundancy,cache,reuse,cachegrind"
    )]
    only: Vec<Measurement>,
    /// How often to repeat the native run and the recording, for their medians
    #[arg(long, value_name = "N", default_value = "3")]
    runs: NonZeroUsize,
    /// `cargo bench` passes this, and `cargo test --all-targets` does not.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<ExitCode> {
    if !std::env::args().any(|argument| argument == "--bench") {
        println!("This is no test; run it with `cargo bench --bench workloads`.");
        return Ok(ExitCode::SUCCESS);
    }
    let Arguments { cases, only: mut measurements, runs, .. } = Arguments::parse();
    if measurements.contains(&Measurement::Cachegrind) && !process::installed("valgrind") {
        println!("valgrind is not installed, so Cachegrind is left out; install it to compare.");
        measurements.retain(|&measurement| measurement != Measurement::Cachegrind);
    }
    let chosen = |groups: &[Group]| -> Vec<&Case> {
        let named = |case: &&Case| {
            cases.is_empty() && !matches!(case.group, Group::Long | Group::Wide)
                || cases.iter().any(|name| name == case.name)
        };
        CASES.iter().filter(named).filter(|case| groups.contains(&case.group)).collect()
    };
    let cores = std::thread::available_parallelism()?;
    println!("{cores} cores; wall time; native and record are medians of {runs}");
    let mut wide = vec![Measurement::Verify, Measurement::Analyze, Measurement::Report];
    wide.extend(process::installed("valgrind").then_some(Measurement::Callgrind));
    let tables = [
        (&[Group::Mean, Group::Extra, Group::Long][..], Table::workloads(), measurements),
        (&[Group::StartUp], Table::start_ups(), vec![Measurement::Verify]),
        (&[Group::Wide], Table::wide(), wide),
    ];
    let passed = tables.map(|(groups, table, measurements)| {
        run(&chosen(groups), table, &Plan { runs, measurements })
    });
    Ok(if passed.contains(&false) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// Prints a table, a row at a time. Returns whether every case that could run passed its checks.
fn run(cases: &[&Case], table: Table, plan: &Plan) -> bool {
    if cases.is_empty() {
        return true;
    }
    table.print_header();
    let mut budgeted = Vec::new();
    let (mut passed, mut in_mean, mut estimated) = (true, Vec::new(), Vec::new());
    let (mut timed_in_mean, mut other_timed) = (Vec::new(), Vec::new());
    for case in cases {
        if let Some(tool) = case.tools.iter().find(|tool| !process::installed(tool)) {
            table.print_note(case.name, &format!("skipped: {tool} is not installed"));
            continue;
        }
        match measure::measure(case, plan) {
            Ok(mut figures) => {
                budgeted.extend(figures.budgeted.take().map(|found| (case.name, found)));
                estimated.extend(figures.estimates.take().map(|found| (case.name, found)));
                table.print_row(case.name, &figures);
                let by_analysis = std::mem::take(&mut figures.on_cores);
                let timed =
                    if case.group == Group::Mean { &mut timed_in_mean } else { &mut other_timed };
                timed.push((case.name, Estimates { native: figures.native.seconds, by_analysis }));
                in_mean.extend((case.group == Group::Mean).then_some(figures));
            }
            Err(error) => {
                table.print_note(case.name, &format!("FAILED: {error:#}"));
                passed = false;
            }
        }
    }
    if in_mean.len() > 1 {
        table.print_means(&in_mean);
    }
    cores::print(&timed_in_mean);
    other_timed.chunks(1).for_each(cores::print);
    if !budgeted.is_empty() {
        estimates::print_budgets(&budgeted);
    }
    if !estimated.is_empty() {
        estimates::print(&estimated);
    }
    passed
}
