//! One module per command: its arguments, and an `execute` that carries it out.

mod analyze;
mod batch;
mod completions;
mod costs;
mod diff;
mod dump;
mod export;
mod import;
mod info;
mod merge;
mod predict;
mod query;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod record;
mod report;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod run;
mod selection;
mod slice;
mod timings;
mod train;
mod tune;
mod verify;

use std::{num::NonZeroUsize, path::Path, thread};

use anyhow::{Context, Error, Result, anyhow, bail};
use clap::Subcommand;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
pub use record::start_status;
use rewake_formats::trace::{Coverage, Trace};
use rewake_replay::ConvertError;
use rewake_report::coverage;

use crate::{messages, stops};

/// What `run` calls the trace in its directory.
const TRACE_NAME: &str = "trace.rwk";

#[derive(Subcommand)]
pub enum Command {
    #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
    Run(run::Arguments),
    #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
    Record(record::Arguments),
    Info(info::Arguments),
    Verify(verify::Arguments),
    Dump(dump::Arguments),
    Analyze(analyze::Arguments),
    Report(report::Arguments),
    Predict(predict::Arguments),
    Tune(tune::Arguments),
    Train(train::Arguments),
    Batch(batch::Arguments),
    #[command(name = batch::task::NAME, hide = true)]
    BatchTask(batch::task::Arguments),
    Merge(merge::Arguments),
    Query(query::Arguments),
    Diff(diff::Arguments),
    Import(import::Arguments),
    Export(export::Arguments),
    Slice(slice::Arguments),
    Costs(costs::Arguments),
    Completions(completions::Arguments),
}

impl Command {
    /// Carries the command out, and returns the exit status.
    pub fn execute(self) -> Result<u8> {
        match self {
            // The recorded program gets the signals, and inherits how they are handled.
            #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
            Self::Run(_) | Self::Record(_) => {}
            // It ends its children first, and then returns.
            Self::Tune(_) => stops::watch(false)?,
            _ => stops::watch(true)?,
        }
        match self {
            #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
            Self::Run(arguments) => run::execute(&arguments),
            #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
            Self::Record(arguments) => record::execute(&arguments),
            Self::Info(arguments) => info::execute(&arguments).map(|()| 0),
            Self::Verify(arguments) => verify::execute(&arguments).map(|()| 0),
            Self::Dump(arguments) => dump::execute(&arguments).map(|()| 0),
            Self::Analyze(arguments) => analyze::execute(&arguments).map(|()| 0),
            Self::Report(arguments) => report::execute(&arguments).map(|()| 0),
            Self::Predict(arguments) => predict::execute(&arguments).map(|()| 0),
            Self::Tune(arguments) => tune::execute(arguments).map(|()| 0),
            Self::Train(arguments) => train::execute(&arguments).map(|()| 0),
            Self::Batch(arguments) => batch::execute(&arguments).map(|()| 0),
            Self::BatchTask(arguments) => batch::task::execute(&arguments).map(|()| 0),
            Self::Merge(arguments) => merge::execute(&arguments).map(|()| 0),
            Self::Query(arguments) => query::execute(&arguments).map(|()| 0),
            Self::Diff(arguments) => diff::execute(&arguments).map(|()| 0),
            Self::Import(arguments) => import::execute(&arguments).map(|()| 0),
            Self::Slice(arguments) => slice::execute(&arguments).map(|()| 0),
            Self::Export(arguments) => export::execute(&arguments).map(|()| 0),
            Self::Costs(_) => costs::execute().map(|()| 0),
            Self::Completions(arguments) => completions::execute(&arguments).map(|()| 0),
        }
    }
}

fn open_trace(path: &Path) -> Result<Trace> {
    let inside = path.join(TRACE_NAME);
    if inside.is_file() {
        bail!("{} is a directory; name the trace in it: {}", path.display(), inside.display());
    }
    Trace::open(path).with_context(|| path.display().to_string())
}

/// Says what a file that is made from `trace` lacks of the run.
fn warn_of_gaps(trace: &Trace, path: &Path) {
    let coverage = Coverage { status: None, signal: None, ..Coverage::of(trace) };
    warn_of_coverage(&coverage, path);
}

fn warn_of_coverage(coverage: &Coverage, path: &Path) {
    for sentence in coverage::sentences(coverage) {
        let (initial, rest) = sentence.split_at(1);
        let initial = initial.to_lowercase();
        messages::note(format_args!("warning: {}: {initial}{rest}", path.display()));
    }
}

/// An error of writing names its file already.
fn conversion_error(input: &Path, error: ConvertError) -> Error {
    match error {
        ConvertError::Output(cause) => cause.into(),
        other => anyhow!("{}: {other}", input.display()),
    }
}

fn all_cores() -> NonZeroUsize {
    thread::available_parallelism().unwrap_or(NonZeroUsize::MIN)
}
