//! `rewake slice`: makes a smaller trace of part of another.

use std::{
    num::NonZeroU64,
    ops::Range,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail};
use clap::ArgGroup;
use rewake_formats::{
    tables::{PhaseRow, Results},
    trace::Trace,
};
use rewake_replay::SliceOptions;

use crate::{messages, output::Output, progress::Progress, units};

/// Cut a smaller trace out of another, or take its values out
#[derive(clap::Args)]
#[command(group(ArgGroup::new("part").required(true).multiple(true)))]
#[command(after_help = "Examples:
  rewake slice gzip.rwk -o part.rwk --skip 100M --limit 10M
  rewake slice gzip.rwk -o public.rwk --function deflate --addresses-only")]
pub struct Arguments {
    /// The trace
    file: PathBuf,
    /// The trace to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Leave out the first N instructions, counted over the kept threads in the order of time
    #[arg(long, value_name = "N", value_parser = units::count, group = "part")]
    skip: Option<u64>,
    /// Keep at most N instructions
    #[arg(long, value_name = "N", value_parser = units::positive_count, group = "part")]
    limit: Option<NonZeroU64>,
    /// Keep these instructions, counted likewise, such as 0:1M,50M:51M
    #[arg(long, value_name = "START:END", value_parser = range, value_delimiter = ',')]
    #[arg(group = "part", conflicts_with_all = ["skip", "limit"])]
    range: Vec<Range<u64>>,
    /// Keep the representatives of the phases in these results of `analyze --only phases`
    #[arg(long, value_name = "DIR", group = "part")]
    #[arg(conflicts_with_all = ["skip", "limit", "range", "thread"])]
    representatives: Option<PathBuf>,
    /// Keep only those of these phases
    #[arg(long, value_name = "LIST", value_delimiter = ',', requires = "representatives")]
    phase: Vec<u32>,
    /// Keep N instructions before each too, to warm caches up
    #[arg(long, value_name = "N", value_parser = units::count, requires = "representatives")]
    warm_up: Option<u64>,
    /// Keep the calls of this function, and what other threads do meanwhile
    #[arg(long, value_name = "NAME", group = "part")]
    function: Option<String>,
    /// Keep only these threads, numbered from 0
    #[arg(long, alias = "threads", value_name = "LIST", value_delimiter = ',', group = "part")]
    thread: Vec<u32>,
    /// Keep code and addresses, but no data values, arguments or environment
    #[arg(long, group = "part")]
    addresses_only: bool,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
}

fn range(text: &str) -> Result<Range<u64>, String> {
    let ends = text.split_once(':').or(text.split_once(".."));
    let (start, end) = ends.ok_or("expected START:END, such as 10M:11M")?;
    let bound = |text: &str, open| if text.is_empty() { Ok(open) } else { units::count(text) };
    let range = bound(start, 0)?..bound(end, u64::MAX)?;
    if range.is_empty() { Err("the end must be above the start".into()) } else { Ok(range) }
}

fn representatives(
    arguments: &Arguments,
    directory: &Path,
    trace: &Trace,
) -> Result<Vec<Range<u64>>> {
    let results = Results::open(directory)?.only(&trace.identity());
    let wanted = &arguments.phase;
    let mut rows = results.read::<PhaseRow>()?.unwrap_or_default();
    rows.retain(|row| row.representative);
    let file = arguments.file.display();
    let shown = directory.display();
    let Some(last) = rows.iter().map(|row| row.phase).max() else {
        bail!("{shown} has no phases of {file}; make them with `rewake analyze --only phases`");
    };
    if let Some(phase) = wanted.iter().find(|&&phase| i64::from(phase) > last) {
        bail!("{file} has no phase {phase}; choose from 0 to {last}");
    }
    rows.retain(|row| {
        wanted.is_empty() || wanted.iter().any(|&phase| row.phase == i64::from(phase))
    });
    let warm_up = arguments.warm_up.unwrap_or(0);
    Ok(rows.iter().map(|row| (row.start as u64).saturating_sub(warm_up)..row.stop as u64).collect())
}

pub fn execute(arguments: &Arguments) -> Result<()> {
    let Arguments { file, skip, limit, .. } = arguments;
    let trace = super::open_trace(file)?;
    let mut output = Output::create_from(file, &arguments.output, arguments.force)?;
    let start = skip.unwrap_or(0);
    let end = limit.map_or(u64::MAX, |limit| start.saturating_add(limit.get()));
    let range = (skip.is_some() || limit.is_some()).then_some(start..end);
    let options = SliceOptions {
        threads: arguments.thread.clone(),
        ranges: match &arguments.representatives {
            Some(directory) => representatives(arguments, directory, &trace)?,
            None => arguments.range.iter().cloned().chain(range).collect(),
        },
        function: arguments.function.clone(),
        addresses_only: arguments.addresses_only,
    };
    let progress = Progress::new("Slicing");
    let kept =
        rewake_replay::slice(&trace, &options, &mut output, &|done, all| progress.set(done, all))
            .map_err(|error| super::conversion_error(file, error))?;
    drop(progress);
    output.finish()?;
    super::warn_of_gaps(&trace, file);
    messages::note(format_args!("kept {kept} of {} instructions", trace.instructions()));
    Ok(())
}
