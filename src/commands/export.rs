//! `rewake export`: writes Rewake's data in the format of another tool.

mod traces;

use std::{num::NonZeroU64, path::PathBuf};

use anyhow::{Result, anyhow, bail};
use rewake_report::{Profile, Run, check_filter, sections};

use super::selection::Selection;
use crate::{messages, output::Output, units};

/// Write a trace or results in the format of another tool
#[derive(clap::Args)]
#[command(after_help = "Examples:
  rewake export gzip.rwk --format champsim -o gzip.champsimtrace.xz
  rewake export rewake-1 --format callgrind -o callgrind.out.rewake
  rewake export rewake-1 --format pprof -o waste.pb.gz")]
pub struct Arguments {
    /// A trace, or the directory that `run` or `analyze` wrote
    #[arg(value_name = "FILE|DIR")]
    input: PathBuf,
    /// The format to write
    #[arg(long, value_name = "F")]
    format: Format,
    /// The file to write; a trace is compressed as its ending says, such as .gz, if its tool can read that
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
    /// For bbv: the instructions in each vector [default: 100M]
    #[arg(long, value_name = "N", value_parser = units::positive_count)]
    interval: Option<NonZeroU64>,
    #[command(flatten)]
    selection: Selection,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// A trace, with a row for each instruction and access
    Parquet,
    /// A trace, for ChampSim
    Champsim,
    /// A trace, for ChampSim with --cloudsuite
    Cloudsuite,
    /// A trace, for DynamoRIO's tools
    Drmemtrace,
    /// A trace, for Dinero IV
    Dinero,
    /// A trace, as basic-block vectors for SimPoint
    Bbv,
    /// Results, for KCachegrind and callgrind_annotate
    Callgrind,
    /// Results, for pprof and the viewers that read its files
    Pprof,
}

pub fn execute(arguments: &Arguments) -> Result<()> {
    if arguments.interval.is_some() && arguments.format != Format::Bbv {
        bail!("--interval is for --format bbv; leave it out");
    }
    let write = match arguments.format {
        Format::Callgrind => Profile::write_callgrind,
        Format::Pprof => Profile::write_pprof,
        _ => return traces::execute(arguments),
    };
    let mut output = Output::create(&arguments.output, arguments.force)?;
    write(&profile(arguments)?, &mut output)?;
    output.finish()
}

fn profile(arguments: &Arguments) -> Result<Profile> {
    let results = arguments.selection.open(&arguments.input)?;
    let run = Run::read(&results, arguments.selection.filter())?;
    let sections = sections(&run, usize::MAX)?;
    check_filter(&run, &sections).map_err(|message| anyhow!(message))?;
    for warning in run.warnings() {
        messages::note(format_args!("warning: {warning}"));
    }
    Ok(Profile::new(&run, &sections))
}
