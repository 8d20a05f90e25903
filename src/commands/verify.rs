//! `rewake verify`: replays a whole trace, and checks it against the real run.

use std::{
    io::{self, Write},
    num::NonZeroUsize,
    path::PathBuf,
};

use anyhow::{Context, Result};
use rewake_report::text::plural;

use crate::{progress::Progress, units};

/// Replay a trace and check every checksum and digest
#[derive(clap::Args)]
#[command(after_help = "Example: rewake verify gzip.rwk")]
pub struct Arguments {
    /// The trace
    file: PathBuf,
    /// The most threads that work at once [default: all cores]
    #[arg(short, long, value_name = "N", value_parser = units::jobs)]
    jobs: Option<NonZeroUsize>,
}

pub fn execute(arguments: &Arguments) -> Result<()> {
    let trace = super::open_trace(&arguments.file)?;
    let jobs = arguments.jobs.unwrap_or_else(super::all_cores);
    let progress = Progress::new("Verifying");
    rewake_replay::verify(&trace, jobs, &|done| progress.set(done, trace.instructions()))
        .with_context(|| arguments.file.display().to_string())?;
    drop(progress);
    let instructions = plural(trace.instructions(), "instruction");
    let threads = plural(trace.thread_count() as u64, "thread");
    let verdict = match trace.derivation().addresses_only {
        true => "the trace is whole; it holds addresses only, so there is nothing to replay",
        false => "replay matches the recorded run",
    };
    Ok(writeln!(io::stdout(), "ok: {verdict} ({instructions}, {threads})")?)
}
