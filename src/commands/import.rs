//! `rewake import`: turns another tool's trace into an address-only one.

use std::{io, path::PathBuf};

use anyhow::{Result, anyhow, bail};
use rewake_formats::exchange::import::{
    Format, ImportError, ImportOptions, Radix, import, import_stream,
};

use crate::{messages, output::Output, units};

/// Turn another tool's trace into one that Rewake can analyze
#[derive(clap::Args)]
#[command(after_help = "Examples:
  rewake import drmemtrace.app.1234.dir -o app.rwk
  rewake import accesses.csv.gz --radix 10 -o accesses.rwk
  rewake import gcc.trace --columns kind,address,skip -o gcc.rwk")]
pub struct Arguments {
    /// The trace, compressed or not, or - for standard input
    #[arg(value_name = "FILE|DIR")]
    input: PathBuf,
    /// The trace to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// drmemtrace, champsim, lackey, dinero, pinatrace, text, csv or parquet [default: detected]
    #[arg(long, value_name = "F")]
    format: Option<Format>,
    /// What the columns of text without a header hold: kind, address, size, ip, thread, process, time or skip [default: detected]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    columns: Vec<String>,
    /// How a table writes addresses that have no 0x: 10 or 16 [default: detected]
    #[arg(long, value_name = "N")]
    radix: Option<Radix>,
    /// Let a file unpack to this much [default: 64M and 50,000 times its size]
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    max_size: Option<u64>,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
}

pub fn execute(arguments: &Arguments) -> Result<()> {
    let &Arguments { ref input, format, radix, max_size, .. } = arguments;
    let options = ImportOptions { format, radix, columns: arguments.columns.clone(), max_size };
    let mut output = Output::create_from(input, &arguments.output, arguments.force)?;
    let (name, imported) = if input.as_os_str() == "-" {
        if io::IsTerminal::is_terminal(&io::stdin()) {
            bail!("standard input is a terminal; pipe a trace in, or name a file");
        }
        ("standard input".into(), import_stream(io::stdin().lock(), &options, &mut output))
    } else {
        (input.display().to_string(), import(input, &options, &mut output))
    };
    let imported = imported.map_err(|error| match error {
        ImportError::Input(cause) => anyhow!("{name}: {cause}"),
        ImportError::Output(cause) => cause.into(),
    })?;
    output.finish()?;
    for (remark, &count) in &imported.remarks {
        match count {
            0 => messages::note(remark),
            _ => messages::note(format_args!("{remark}: {count}")),
        }
    }
    if let Some(kept) = imported.filtered {
        messages::note(format_args!("the trace holds {kept}"));
    }
    let counts = [
        (imported.threads, "thread"),
        (imported.instructions, "instruction"),
        (imported.loads, "load"),
        (imported.stores, "store"),
    ]
    .map(|(count, noun)| format!("{count} {noun}{}", if count == 1 { "" } else { "s" }));
    messages::note(format_args!("imported {}: {}", imported.format, counts.join(", ")));
    Ok(())
}
