//! `rewake export`: writes Rewake's data in the format of another tool.

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use rewake_report::{Profile, Run, check_filter, sections};

use super::selection::Selection;
use crate::{messages, output::Output};

/// Write results in the format of another viewer
#[derive(clap::Args)]
#[command(after_help = "Examples:
  rewake export rewake-1 --format callgrind -o callgrind.out.rewake
  rewake export rewake-1 --format pprof -o waste.pb.gz")]
pub struct Arguments {
    /// The directory that `run` or `analyze` wrote
    #[arg(value_name = "DIR")]
    input: PathBuf,
    /// The format to write
    #[arg(long, value_name = "F")]
    format: Format,
    /// The file to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    selection: Selection,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// Results, for KCachegrind and callgrind_annotate
    Callgrind,
    /// Results, for pprof and the viewers that read its files
    Pprof,
}

pub fn execute(arguments: &Arguments) -> Result<()> {
    let mut output = Output::create(&arguments.output, arguments.force)?;
    match arguments.format {
        Format::Callgrind => profile(arguments)?.write_callgrind(&mut output)?,
        Format::Pprof => profile(arguments)?.write_pprof(&mut output)?,
    }
    output.finish()
}

fn profile(arguments: &Arguments) -> Result<Profile> {
    let results = arguments.selection.open(&arguments.input)?;
    let run = Run::read(&results, arguments.selection.filter())?;
    let sections = sections(&run)?;
    check_filter(&run, &sections).map_err(|message| anyhow!(message))?;
    for warning in run.warnings() {
        messages::note(format_args!("warning: {warning}"));
    }
    Ok(Profile::new(&run, &sections))
}
