//! Measures `rewake tune`, as `docs/tune.md` describes, and trains its built-in candidates.

mod laboratory;
mod orders;

use std::{fmt::Display, fs, path::PathBuf};

use anyhow::Result;
use clap::{Parser, ValueEnum};
use rewake_formats::tables::tuning_metric as metric;
use rewake_tuner::Candidates;

use laboratory::{Laboratory, Tuned};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// How well the next call is predicted
    Prediction,
    /// How often equal versions tie
    Ties,
    /// A live search against a build and a run for each candidate
    Speed,
    /// The heuristic against other orders
    Orders,
}

/// Measure how well `rewake tune` does.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench tuning --")]
struct Arguments {
    /// What to measure [default: all]
    parts: Vec<Part>,
    /// The C compiler
    #[arg(long, default_value = "gcc")]
    compiler: String,
    /// Keep the results of searches here, and use those that are there
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,
    /// Write the candidates that are trained on all kernels, as for tuner/data
    #[arg(long, value_name = "FILE")]
    train: Option<PathBuf>,
    /// `cargo bench` passes this, and `cargo test --all-targets` does not.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<()> {
    if !std::env::args().any(|argument| argument == "--bench") {
        println!("This is no test; run it with `cargo bench --bench tuning`.");
        return Ok(());
    }
    let Arguments { parts, compiler, keep, train, .. } = Arguments::parse();
    let scratch = tempfile::tempdir()?;
    let directory = keep.as_deref().unwrap_or(scratch.path()).join(compiler.replace('/', "_"));
    fs::create_dir_all(&directory)?;
    let (laboratory, kernels) = (Laboratory { directory, compiler }, laboratory::kernels()?);
    let wants = |part| parts.is_empty() || parts.contains(&part);
    if wants(Part::Prediction) {
        prediction(&laboratory);
    }
    if wants(Part::Ties) {
        ties(&laboratory)?;
    }
    if wants(Part::Speed) {
        speed(&laboratory, &kernels)?;
    }
    if wants(Part::Orders) || train.is_some() {
        let all =
            kernels.iter().map(|kernel| laboratory.live(kernel)).collect::<Result<Vec<_>>>()?;
        orders::leave_one_out(&all)?;
        let sum = |name| all.iter().map(|tuned| tuned.metric(name)).sum::<f64>();
        let share = sum(metric::RIGHT_PREDICTIONS) / sum(metric::PREDICTIONS);
        println!("Of their calls, {:.1}% were predicted.", 100.0 * share);
        if let Some(file) = train {
            let directories: Vec<_> = all.iter().map(|tuned| &tuned.directory).collect();
            fs::write(file, Candidates::train(&directories, orders::KEPT)?.to_string())?;
        }
    }
    Ok(())
}

/// Versions that do the same, but whose code differs in its padding, so that each is measured.
fn equal_versions(count: usize) -> String {
    let flags = |before| format!("-fpatchable-function-entry={0},{0}\n", 64 * before);
    (1..=count).map(flags).collect()
}

fn prediction(laboratory: &Laboratory) {
    println!("\nPrediction of the next call");
    print_row("", ["period", "classes", "calls", "right"]);
    for name in ["steady", "alternating", "checkpoint", "v-cycle", "w-cycle", "random"] {
        match laboratory.rhythm(name, &equal_versions(32)) {
            Ok(tuned) => {
                let counts = [metric::CALL_PERIOD, metric::CALL_CLASSES, metric::PREDICTIONS];
                let [period, classes, calls] = counts.map(|name| tuned.metric(name));
                let right = 100.0 * tuned.metric(metric::RIGHT_PREDICTIONS) / calls;
                print_row(
                    name,
                    [&period as &dyn Display, &classes, &calls, &format!("{right:.1}%")],
                );
            }
            Err(error) => println!("{name}: {error}"),
        }
    }
}

fn ties(laboratory: &Laboratory) -> Result<()> {
    let tuned = laboratory.rhythm("steady", &equal_versions(32))?;
    let measured = tuned.rows.iter().filter(|row| row.evaluation.is_some());
    let ties = measured.clone().filter(|row| row.status == "tie").count();
    let winner = if tuned.winner().is_empty() { "the original" } else { tuned.winner() };
    println!("\nOf {} equal versions, {ties} tie. The winner is {winner}.", measured.count());
    Ok(())
}

fn speed(laboratory: &Laboratory, kernels: &[String]) -> Result<()> {
    println!("\nLive against exhaustive search, in seconds; `behind` compares their winners");
    print_row("", ["distinct", "runs", "live", "each", "ratio", "compile", "speed-up", "behind"]);
    for kernel in kernels.iter().step_by(4) {
        let (live, exhaustive) = (laboratory.live(kernel)?, laboratory.exhaustive(kernel)?);
        let seconds = |tuned: &Tuned, name| tuned.metric(name) / 1e9;
        // Its other runs are of the original.
        let own_runs = exhaustive.rows.iter().filter(|row| row.evaluation.is_some()).count() as f64;
        let other_runs = exhaustive.metric(metric::SEARCH_RUNS) - own_runs;
        let each = seconds(&exhaustive, metric::SEARCH_NANOSECONDS)
            - other_runs * seconds(&exhaustive, metric::REFERENCE_NANOSECONDS);
        let search = seconds(&live, metric::SEARCH_NANOSECONDS);
        let ours = laboratory.build(kernel, live.winner(), "ours")?;
        let theirs = laboratory.build(kernel, exhaustive.winner(), "theirs")?;
        print_row(
            kernel,
            [
                live.rows.iter().filter(|row| row.evaluation.is_some()).count().to_string(),
                live.metric(metric::SEARCH_RUNS).to_string(),
                format!("{search:.2}"),
                format!("{each:.1}"),
                format!("{:.0}", each / search),
                format!("{:.1}", seconds(&live, metric::COMPILE_NANOSECONDS)),
                format!("{:.2}", live.speedup(live.winner()).unwrap_or(1.0)),
                format!("{:+.1}%", 100.0 * (laboratory::time_ratio(&ours, &theirs)? - 1.0)),
            ],
        );
    }
    Ok(())
}

fn print_row(name: &str, cells: impl IntoIterator<Item = impl Display>) {
    let row = cells.into_iter().fold(format!("{name:<15}"), |row, cell| format!("{row}{cell:>9}"));
    println!("{row}");
}
