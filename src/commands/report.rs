//! `rewake report`: the summary of a result directory.

use std::{
    env,
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::Result;
use console::Term;
use rewake_formats::tables::Results;
use rewake_report::{Filter, Run, SummaryOptions, sections, summary};

use crate::units;

/// The width in a pipe or a file.
const DEFAULT_WIDTH: usize = 120;

/// Print the findings in a result directory
#[derive(clap::Args)]
#[command(after_help = "Example: rewake report rewake-1 --top 10")]
pub struct Arguments {
    /// The directory that `run` or `analyze` wrote
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    #[command(flatten)]
    flags: ReportFlags,
}

#[derive(clap::Args)]
pub struct ReportFlags {
    /// List the N largest findings of each analysis, however small
    #[arg(long, value_name = "N", value_parser = units::count)]
    top: Option<u64>,
}

pub fn execute(arguments: &Arguments) -> Result<()> {
    let summary = render(&arguments.directory, &arguments.flags, &Term::stdout())?;
    Ok(io::stdout().write_all(summary.as_bytes())?)
}

/// The summary, fitted to the stream that will show it.
pub fn render(directory: &Path, flags: &ReportFlags, terminal: &Term) -> Result<String> {
    let columns = env::var("COLUMNS").ok().and_then(|text| text.parse().ok()).filter(|&n| n > 0);
    let measured = || terminal.size_checked().map(|(_, columns)| columns.into());
    let options = SummaryOptions {
        top: flags.top.map(|top| top.try_into().unwrap_or(usize::MAX)),
        width: columns.or_else(measured).unwrap_or(DEFAULT_WIDTH),
        // This heeds NO_COLOR and TERM.
        color: terminal.features().colors_supported(),
    };
    let results = Results::open(directory)?;
    let run = Run::read(&results, Filter::default())?;
    Ok(summary(&run, &sections(&run)?, options))
}
