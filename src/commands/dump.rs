//! `rewake dump`: lists a trace's instructions with their values.

use std::{io, path::PathBuf};

use anyhow::{Context, Result};
use rewake_formats::trace::ThreadId;
use rewake_replay::{DumpOptions, disassembly::Syntax};

use crate::units;

/// List a trace's instructions with their operands' values
#[derive(clap::Args)]
#[command(after_help = "Example: rewake dump gzip.rwk --skip 1M --limit 20")]
pub struct Arguments {
    /// The trace
    file: PathBuf,
    /// List only this thread; they are numbered from 0
    #[arg(long, value_name = "N")]
    thread: Option<u32>,
    /// Leave out each thread's first N instructions
    #[arg(long, value_name = "N", value_parser = units::count, default_value_t = 0)]
    skip: u64,
    /// Stop after N instructions
    #[arg(long, value_name = "N", value_parser = units::count)]
    limit: Option<u64>,
    /// Use Intel's syntax, not AT&T's
    #[arg(long)]
    intel: bool,
}

pub fn execute(arguments: &Arguments) -> Result<()> {
    let trace = super::open_trace(&arguments.file)?;
    let options = DumpOptions {
        thread: arguments.thread.map(ThreadId),
        skip: arguments.skip,
        limit: arguments.limit,
        syntax: if arguments.intel { Syntax::Intel } else { Syntax::Att },
    };
    rewake_replay::dump(&trace, &options, &mut io::stdout().lock())
        .with_context(|| arguments.file.display().to_string())?;
    super::warn_of_gaps(&trace, &arguments.file);
    Ok(())
}
