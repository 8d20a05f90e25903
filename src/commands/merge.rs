//! `rewake merge`: finishes shards, and stacks results into one dataset.

use std::{
    num::NonZeroUsize,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use rewake_analyzer::{MergeOptions, ShardFile, merge_shards, shard_sets};
use rewake_formats::{
    files::Scratch,
    tables::{ResultWriter, Results, RunInfo, TableError, stack},
    trace::Trace,
};

use crate::{memory, messages, progress::Activities, units};

/// Finish the shards of a trace, or stack the results of several traces into one dataset
#[derive(clap::Args)]
#[command(after_help = "Example: rewake merge shard-0 shard-1 -o results")]
pub struct Arguments {
    /// Directories that hold shards or results
    #[arg(required = true, value_name = "DIR")]
    directories: Vec<PathBuf>,
    /// Where to write the tables
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// The trace of some shards, if it has moved since they were made; repeatable
    #[arg(long, value_name = "FILE")]
    trace: Vec<PathBuf>,
    /// The most threads that work at once [default: all cores]
    #[arg(short, long, value_name = "N", value_parser = units::jobs)]
    jobs: Option<NonZeroUsize>,
    /// Keep at most this much state for addresses, such as 8G, and the rest on disk
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    memory: Option<u64>,
    /// Replace the tables in the output directory
    #[arg(long)]
    force: bool,
}

pub fn execute(arguments: &Arguments) -> Result<()> {
    let Arguments { directories, output, trace: moved, jobs, memory, force } = arguments;
    let jobs = jobs.unwrap_or_else(super::all_cores);
    let options = MergeOptions { jobs, memory: *memory, force: *force };
    let mut shards = Vec::new();
    let mut results = Vec::new();
    for directory in directories {
        let found = ShardFile::list(directory)?;
        if found.is_empty() {
            results.push(match Results::open(directory) {
                Err(TableError::NoResults(_)) => bail!(
                    "{directory:?} holds neither shards nor results; make them with `rewake analyze`"
                ),
                opened => (opened?, None),
            });
        }
        shards.extend(found);
    }
    let sets = shard_sets(shards)?;
    if let ([set], []) = (&sets[..], &results[..]) {
        super::analyze::warn(set[0].trace_path(), &finish(set, moved, output, options)?);
    } else {
        drop(ResultWriter::create(output, "", *force)?);
        let scratch = Scratch::create_in(output).with_context(|| output.display().to_string())?;
        for (index, set) in sets.iter().enumerate() {
            let directory = scratch.path().join(index.to_string());
            let file = set[0].trace_path();
            super::analyze::warn(
                file,
                &finish(set, moved, &directory, MergeOptions { force: false, ..options })?,
            );
            results.push((Results::open(&directory)?, Some(file.display().to_string())));
        }
        stack(&results, output, *force)?;
    }
    let shown = output.display();
    messages::note(format_args!("wrote the tables; read them with `rewake report {shown}`"));
    Ok(())
}

/// Writes the tables of one whole set of shards. Its trace is among `moved`, or where it was.
pub fn finish(
    set: &[ShardFile],
    moved: &[PathBuf],
    output: &Path,
    options: MergeOptions,
) -> Result<RunInfo> {
    memory::prepare(options.jobs, options.memory);
    let mut found = None;
    for path in moved {
        found = found
            .or(Some(super::open_trace(path)?).filter(|t| t.identity() == set[0].trace_identity()));
    }
    let original = set[0].trace_path();
    let trace = match found {
        Some(trace) => trace,
        None => Trace::open(original).with_context(|| {
            format!(
                "merging needs the trace; if it has moved, name it with --trace: {}",
                original.display()
            )
        })?,
    };
    let source = rewake_replay::source(&trace);
    let bar = Activities::new(None);
    let progress = &|activity, done, total| bar.set(activity, done, total);
    Ok(merge_shards(&trace, &*source, set, output, options, progress)?)
}
