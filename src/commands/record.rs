//! `rewake record`: runs a program and writes its trace.

mod pattern;
mod trace_file;

use std::{
    ffi::OsString,
    num::NonZeroU64,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail};
use rewake_formats::trace::{Outcome, Trace};
use rewake_report::text::{plural, size};
use rewake_tracer::{RecordError, RecordOptions, Recording, Windows};

use crate::{messages, units};
pub use pattern::expand;
use trace_file::TraceFile;

/// Run a program and write its trace
#[derive(clap::Args)]
#[command(after_help = "Example: rewake record -o gzip.rwk -- gzip -k README.md")]
pub struct Arguments {
    /// The trace to write. %p, %h and %r stand for the process id, the host, and the MPI or Slurm
    /// rank
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Replace FILE if it exists
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    flags: RecordFlags,
}

#[derive(clap::Args)]
pub struct RecordFlags {
    /// Record only while a thread of the process is inside this function
    #[arg(long, value_name = "NAME")]
    function: Option<String>,
    /// Record nothing before N instructions have run
    #[arg(long, value_name = "N", value_parser = units::count, default_value = "0", hide_default_value = true)]
    skip: u64,
    /// Stop recording after N instructions, and let the program run on at full speed
    #[arg(long, value_name = "N", value_parser = units::positive_count)]
    limit: Option<NonZeroU64>,
    /// Record the first ON instructions of every PERIOD, as in 10M:1G
    #[arg(long, value_name = "ON:PERIOD", value_parser = sample)]
    sample: Option<(NonZeroU64, NonZeroU64)>,
    /// Take key frames about every N instructions: a larger trace, but more parts to replay at once
    #[arg(long, value_name = "N", value_parser = units::positive_count)]
    key_frames: Option<NonZeroU64>,
    /// The most memory that the recorder adds to one process [default: half of all]
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    mirror_limit: Option<u64>,
    /// Store the result of every instruction that allows it: a huge trace that needs few models
    #[arg(long)]
    capture_all: bool,
    /// The CPU features that the program sees
    #[arg(long, value_enum, default_value_t = Cpu::V3)]
    cpu: Cpu,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Cpu {
    /// At most x86-64-v3, so that libraries choose code that makes small traces
    V3,
    /// All that this machine has
    Native,
}

fn sample(text: &str) -> Result<(NonZeroU64, NonZeroU64), String> {
    let (on, period) = text.split_once(':').ok_or("expected two counts, as in 10M:1G")?;
    let on = units::positive_count(on)?;
    let period = units::positive_count(period)?;
    if on <= period { Ok((on, period)) } else { Err("ON must not be more than PERIOD".into()) }
}

pub fn execute(arguments: &Arguments) -> Result<u8> {
    let path = expand(&arguments.output);
    let recording = record(&path, arguments.force, &arguments.flags)?;
    let instructions = plural(recording.instructions, "instruction");
    let size = size(recording.size);
    messages::note(format_args!("recorded {instructions} in {} ({size})", path.display()));
    Ok(program_status(&recording))
}

/// Records the program into a new file at `path`.
pub fn record(path: &Path, force: bool, flags: &RecordFlags) -> Result<Recording> {
    let (destination, file) = TraceFile::create(path, force)?;
    let options = RecordOptions {
        command: flags.command.clone(),
        native_cpu: flags.cpu == Cpu::Native,
        windows: Windows {
            function: flags.function.clone(),
            skip: flags.skip,
            limit: flags.limit.map(NonZeroU64::get),
            sample: flags.sample,
        },
        key_frame_interval: flags.key_frames.map(NonZeroU64::get),
        mirror_limit: flags.mirror_limit.or_else(|| Some(crate::memory::size() / 2)),
        capture_all: flags.capture_all,
        on_notice: Some(|notice| messages::note(notice)),
    };
    let result = rewake_tracer::record(&options, file);
    // A recording that failed half way is kept for what it holds.
    let worth_keeping = result.as_ref().is_ok_and(|recording| recording.write_error.is_none())
        || Trace::open(destination.written()).is_ok_and(|trace| trace.instructions() > 0);
    if worth_keeping {
        destination.keep()?;
    }
    let recording = result?;
    for warning in &recording.warnings {
        messages::note(format_args!("warning: {warning}"));
    }
    if let Some(error) = &recording.write_error {
        let path = path.display();
        bail!("{path}: the trace is cut: {error}; free some space or write elsewhere");
    }
    Ok(recording)
}

/// The status that a shell would give for the program.
pub fn program_status(recording: &Recording) -> u8 {
    match recording.outcome {
        Outcome::Exited(status) => status,
        Outcome::Killed(signal) => signal.saturating_add(128),
    }
}

/// The status that a shell would give, if the failure is that the program could not be started.
pub fn start_status(error: &anyhow::Error) -> Option<u8> {
    match error.downcast_ref()? {
        RecordError::NotFound(..) => Some(127),
        RecordError::NotExecutable(..) => Some(126),
        _ => None,
    }
}
