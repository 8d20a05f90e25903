//! Records an unmodified x86-64 Linux program.
//!
//! The recorder is an ordinary process outside the program. Its layers do not know each other's
//! insides:
//!
//! - `process` controls the program's threads through ptrace;
//! - `translate` rewrites its code into blocks that check each access against the mirror;
//! - `runtime` is the state and the routines that those blocks use;
//! - `log` drains what they log into the trace file;
//! - `symbols` reads names and lines from ELF files.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod address_map;
mod error;
mod log;
mod process;
mod runtime;
mod symbols;
mod sys;
mod translate;

use std::{
    ffi::{CString, OsString},
    fs::File,
    io,
    num::NonZeroU64,
    os::unix::ffi::OsStrExt,
};

pub use error::RecordError;
use rewake_formats::trace::{Header, Outcome};

use crate::{
    log::Output,
    sys::{host, signals::BlockedSignals, spawn::Child},
};

/// What to record, and how.
#[derive(Clone, Debug, Default)]
pub struct RecordOptions {
    /// The program and its arguments. The program is looked up in `PATH`.
    pub command: Vec<OsString>,
    /// Let `cpuid` show all features but TSX, not only x86-64-v3 and the crypto extensions.
    pub native_cpu: bool,
    /// Which parts of the run to record.
    pub windows: Windows,
    /// Take key frames after about this many instructions of a process, whatever they cost.
    pub key_frame_interval: Option<u64>,
    /// Take key frames when a process's mirrors pass this many bytes.
    pub mirror_limit: Option<u64>,
    /// Capture every instruction that can be captured. The trace is far larger, but its replay
    /// depends on few models.
    pub capture_all: bool,
    /// Told what the user should know while the program still runs.
    pub on_notice: Option<fn(&str)>,
}

/// The parts of a run that are recorded; by default, all of it. Counts are of the instructions of all
/// threads and processes together.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Windows {
    /// Record a process only while one of its threads is inside this function.
    pub function: Option<String>,
    /// Record nothing before this many instructions have run.
    pub skip: u64,
    /// Once this many are recorded, let the program run on untraced.
    pub limit: Option<u64>,
    /// After `skip`, record the first so many instructions of each period of so many.
    pub sample: Option<(NonZeroU64, NonZeroU64)>,
}

/// A finished recording.
#[derive(Debug)]
pub struct Recording {
    /// How the program ended.
    pub outcome: Outcome,
    /// How many instructions were recorded.
    pub instructions: u64,
    /// The size of the trace in bytes.
    pub size: u64,
    /// What the trace lacks, such as processes that could not be traced.
    pub warnings: Vec<String>,
    /// Why the trace is cut, if it is. The program ran on to its end.
    pub write_error: Option<io::Error>,
}

/// Runs a program with this process's streams and environment, and records it into `output`.
///
/// Until it returns, signals that are sent to this process are passed on to the program.
pub fn record(options: &RecordOptions, output: File) -> Result<Recording, RecordError> {
    if !host::features().sufficient {
        return Err(RecordError::OldCpu);
    }
    let program = options.command.first().cloned().unwrap_or_default();
    let command: Vec<Vec<u8>> = options.command.iter().map(|word| word.as_bytes().into()).collect();
    let words: Result<Vec<_>, _> = command.iter().cloned().map(CString::new).collect();
    let words = (words.ok().filter(|words| !words.is_empty()))
        .ok_or_else(|| RecordError::NotFound(program.clone()))?;
    let header = Header {
        model_revision: rewake_isa::MODEL_REVISION,
        writer: concat!("rewake ", env!("CARGO_PKG_VERSION")).into(),
        command,
        directory: std::env::current_dir().unwrap_or_default().as_os_str().as_bytes().into(),
        cpu: host::describe_cpu(options.native_cpu),
        clock: host::clock_tie(),
    };

    #[cfg(target_env = "gnu")]
    host::share_heap_if_confined();
    let signals = BlockedSignals::new();
    let (output, writer) = Output::start(output, &header).map_err(RecordError::Output)?;
    let child = Child::spawn(&words, &signals.before)?;
    host::raise_file_limit();
    let ended = process::supervise(child, program, options, output, signals.blocked);
    let written = writer.finish();
    let process::Ended { outcome, mut warnings } = ended?;
    warnings.extend(symbols::debuginfod_trouble());
    let instructions = written.instructions;
    let size = written.size;
    let write_error = written.error;
    Ok(Recording { outcome, instructions, size, warnings, write_error })
}
