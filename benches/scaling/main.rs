//! Wu and Yeung's experiment: predicts 8 to 256 threads from 2 and 4, and compares that with measured
//! profiles and simulated caches, as `docs/predict.md` describes.

mod laboratory;

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Parser;

use laboratory::{Laboratory, Program};

/// The edge or length that a kernel is run with at each of three sizes, and its dimensions.
struct Kernel(&'static str, [u64; 3], u32);

/// The method's rules and parameters were chosen on these.
const TUNING: [Kernel; 4] = [
    Kernel("stencil", [250, 500, 1000], 2),
    Kernel("lu", [96, 200, 400], 2),
    Kernel("radix", [37_500, 150_000, 600_000], 1),
    Kernel("kmeans", [5000, 20_000, 80_000], 1),
];

const HELD_OUT: [Kernel; 4] = [
    Kernel("fft", [128, 256, 512], 2),
    Kernel("sparse", [6250, 25_000, 100_000], 1),
    Kernel("nbody", [250, 1000, 4000], 1),
    Kernel("heat", [47, 75, 120], 3),
];

const HEADINGS: [[&str; 2]; 10] = [
    ["cores", "CRD"],
    ["cores", "PRD"],
    ["most", "CRD"],
    ["most", "PRD"],
    ["MPKI", "error"],
    ["model", "error"],
    ["size", "CRD"],
    ["size", "PRD"],
    ["both", "CRD"],
    ["both", "PRD"],
];

/// Measure how well `rewake predict` does.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench scaling --")]
struct Arguments {
    /// The kernels to run [default: all, unless --program is given]
    #[arg(value_parser = TUNING.iter().chain(&HELD_OUT).map(|kernel| kernel.0).collect::<Vec<_>>())]
    kernels: Vec<String>,
    /// An OpenMP program of your own, which runs without arguments; repeatable
    #[arg(long, value_name = "FILE")]
    program: Vec<PathBuf>,
    /// The thread counts to predict
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "8,16,32,64,128,256")]
    threads: Vec<u64>,
    /// Keep the measured profiles here, and use those that are there
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,
    /// `cargo bench` passes this, and `cargo test --all-targets` does not.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<()> {
    if !std::env::args().any(|argument| argument == "--bench") {
        println!("This is no test; run it with `cargo bench --bench scaling`.");
        return Ok(());
    }
    let Arguments { kernels, program: others, threads, keep, .. } = Arguments::parse();
    let scratch = tempfile::tempdir()?;
    let laboratory = Laboratory::new(keep.as_deref().unwrap_or(scratch.path()), threads)?;
    println!("Profile accuracy and errors, in percent");
    for line in 0..2 {
        print_row("", HEADINGS.map(|heading| heading[line].into()));
    }
    let mut all = Vec::new();
    for (name, group) in [("tuning", &TUNING), ("held out", &HELD_OUT)] {
        let is_chosen = |kernel: &&Kernel| {
            kernels.iter().any(|name| name == kernel.0) || kernels.is_empty() && others.is_empty()
        };
        let programs = group.iter().filter(is_chosen).map(|&Kernel(name, edges, dimensions)| {
            let sizes = edges.map(|edge| (edge, edge.pow(dimensions)));
            Ok(Program { name: name.into(), path: laboratory.build(name)?, sizes: Some(sizes) })
        });
        all.extend(measure(&laboratory, name, programs)?);
    }
    print_mean("kernels", &all);
    let programs = others.iter().map(|path| {
        let path = path.canonicalize().with_context(|| path.display().to_string())?;
        let name = path.file_name().unwrap_or_default().to_string_lossy().into();
        Ok(Program { name, path, sizes: None })
    });
    measure(&laboratory, "programs", programs).map(drop)
}

/// Prints a row for each program, and one for their mean.
fn measure(
    laboratory: &Laboratory,
    group: &str,
    programs: impl Iterator<Item = Result<Program>>,
) -> Result<Vec<Vec<f64>>> {
    let mut rows = Vec::new();
    for program in programs {
        let program = program?;
        let figures = laboratory.figures(&program).with_context(|| program.name.clone())?;
        print_row(&program.name, figures.iter().copied().map(percent));
        rows.push(figures);
    }
    print_mean(group, &rows);
    Ok(rows)
}

fn print_mean(group: &str, rows: &[Vec<f64>]) {
    if let [first, _, ..] = rows {
        let means =
            (0..first.len()).map(|column| laboratory::mean(rows.iter().map(|row| row[column])));
        print_row(&format!("mean of {group}"), means.map(percent));
    }
}

fn percent(share: f64) -> String {
    format!("{:.1}", 100.0 * share)
}

fn print_row(name: &str, cells: impl IntoIterator<Item = String>) {
    println!(
        "{}",
        cells.into_iter().fold(format!("{name:<17}"), |row, cell| format!("{row}{cell:>7}"))
    );
}
