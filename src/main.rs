//! The `rewake` command: it parses arguments, calls the crates that do the work, and prints.

mod commands;
mod memory;
mod messages;
mod progress;
mod units;

use std::{env, process::ExitCode, sync::atomic::Ordering};

use clap::Parser;
use rewake_analyzer::AnalyzeError;

use commands::Command;

/// Record a Linux program once, replay it exactly, and find where it wastes work.
#[derive(Parser)]
#[command(version, after_help = "Start with: rewake run -- PROGRAM ARGS")]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

/// The status of `record` and `run` when they fail themselves. Lower ones are the program's.
const RECORDER_FAILED: u8 = 125;

fn main() -> ExitCode {
    let records = env::args_os().nth(1).is_some_and(|name| name == "record" || name == "run");
    let (failure, wrong_usage) = if records { (RECORDER_FAILED, RECORDER_FAILED) } else { (1, 2) };
    memory::STATUS.store(failure, Ordering::Relaxed);
    ExitCode::from(match Arguments::try_parse().map(|arguments| arguments.command.execute()) {
        Ok(Ok(status)) => status,
        Ok(Err(error)) if messages::is_closed_pipe(&error) => 0,
        Ok(Err(error)) if matches!(error.downcast_ref(), Some(AnalyzeError::Options(_))) => {
            messages::error(&error);
            wrong_usage
        }
        Ok(Err(error)) => {
            messages::error(&error);
            #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
            let failure = commands::start_status(&error).unwrap_or(failure);
            failure
        }
        Err(usage) => {
            let _ = usage.print();
            if usage.use_stderr() { wrong_usage } else { 0 }
        }
    })
}
