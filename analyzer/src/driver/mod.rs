//! Runs the chosen analyses over a trace, and writes their tables.

mod job;
mod merge;
mod schedule;

use std::path::Path;

use job::Job;
pub use job::{Listing, Running};
use rewake_formats::{
    tables::{ResultWriter, RunInfo, TableError},
    trace::Trace,
};

use crate::{
    Options,
    analyses::{ALL, Output, Subject, Totals},
    contexts::Numbering,
    events::{Program, Source, SourceError},
    names::Names,
    replay::Replay,
};

/// The name that chooses every analysis.
const EVERYTHING: &str = "all";

/// Told how many of a replay's instructions are done, and how many it has. Any thread may call it.
pub type Progress<'a> = &'a (dyn Fn(u64, u64) + Sync);

/// Why an analysis run stopped.
#[derive(Debug, thiserror::Error)]
pub enum AnalyzeError {
    /// The options make no sense.
    #[error("{0}")]
    Options(String),
    /// The trace could not be replayed.
    #[error("{0}")]
    Replay(SourceError),
    /// The results could not be written.
    #[error(transparent)]
    Tables(#[from] TableError),
    /// The system refused more threads.
    #[error("cannot start the working threads: {0}; pass a smaller -j")]
    Threads(String),
}

/// Every name that [`Options::only`] accepts.
pub fn analysis_names() -> Vec<&'static str> {
    let names = ALL.iter().flat_map(|listing| [&[listing.name], listing.kinds].concat());
    let mut names: Vec<_> = names.chain([EVERYTHING]).collect();
    names.dedup();
    names
}

/// Replays a trace, analyzes it, and writes the tables into the directory `output`.
pub fn analyze(
    trace: &Trace,
    options: &Options,
    output: &Path,
    progress: Progress,
) -> Result<RunInfo, AnalyzeError> {
    analyze_source(trace, &Replay::new(trace), options, output, progress)
}

/// As [`analyze`], with the events that `source` gives for the trace's segments.
pub fn analyze_source(
    trace: &Trace,
    source: &dyn Source,
    options: &Options,
    output: &Path,
    progress: Progress,
) -> Result<RunInfo, AnalyzeError> {
    options.check().map_err(AnalyzeError::Options)?;
    let mut info = describe(trace, options);
    let mut tables = ResultWriter::create(output, &info.trace, options.force)?;
    let program = Program::new(trace.code().sites());
    let subject = Subject { trace, program: &program, options, has_values: source.has_values() };

    let mut jobs = choose(&subject, &mut info);
    run(&subject, source, jobs.iter_mut().map(|job| &mut **job as _).collect(), progress)?;

    let names = Names::new(trace);
    let contexts = &Numbering::default();
    let mut output = Output { subject: &subject, names: &names, contexts, tables: &mut tables };
    jobs.into_iter().try_for_each(|job| job.write(&mut output))?;
    Ok(tables.finish(info)?)
}

/// Replays the trace once for all jobs, and again for those that ask.
pub fn run(
    subject: &Subject,
    source: &dyn Source,
    mut jobs: Vec<&mut dyn Job>,
    progress: Progress,
) -> Result<(), AnalyzeError> {
    while !jobs.is_empty() {
        let shared: Vec<&dyn Job> = jobs.iter().map(|job| &**job).collect();
        schedule::replay(subject, source, &shared, progress)?;
        jobs.retain_mut(|job| job.replay_again());
    }
    Ok(())
}

/// Starts the analyses that were asked for and can run, and notes which those are.
fn choose(subject: &Subject, info: &mut RunInfo) -> Vec<Box<dyn Job>> {
    let only = &subject.options.only;
    let named = |name: &str| only.is_empty() || only.iter().any(|n| n == name || n == EVERYTHING);
    let mut jobs: Vec<Box<dyn Job>> = vec![Box::new(Running::new(Totals))];
    for listing in ALL {
        let mut kinds = Vec::new();
        for &kind in listing.kinds.iter().filter(|kind| named(listing.name) || named(kind)) {
            match (listing.obstacle)(subject, kind) {
                Some(reason) => drop(info.skipped.insert(kind.into(), reason.into())),
                None => kinds.push(kind),
            }
        }
        if !kinds.is_empty() {
            info.analyses.extend(kinds.iter().map(|kind| kind.to_string()));
            jobs.push((listing.start)(subject, &kinds));
        }
    }
    jobs
}

fn describe(trace: &Trace, options: &Options) -> RunInfo {
    let command = trace.header().command.iter().map(|word| String::from_utf8_lossy(word).into());
    let options = [
        ("interleave", options.interleave.name().to_string()),
        ("line-size", options.line_size.to_string()),
        ("abs-tolerance", options.abs_tolerance.to_string()),
        ("rel-tolerance", options.rel_tolerance.to_string()),
        ("costs", options.costs.to_string()),
    ];
    RunInfo {
        trace: trace.identity(),
        command: command.collect(),
        options: options.into_iter().map(|(name, value)| (name.into(), value)).collect(),
        partial: !trace.complete(),
        ..RunInfo::default()
    }
}
