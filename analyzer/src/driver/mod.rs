//! Runs the chosen analyses over a trace, and writes their tables.

mod custom;
mod job;
mod merge;
mod order;
mod sampling;
mod schedule;
mod shards;
mod spaces;
#[cfg(test)]
mod tests;
mod timings;
mod uniform;

use std::path::Path;

pub use custom::Custom;
use job::{Consumer, Job};
pub use job::{Listing, Running};
use rayon::{ThreadPool, ThreadPoolBuilder, prelude::*};
use rewake_formats::{
    tables::{ResultWriter, RunInfo, TableError},
    trace::{Coverage, Trace},
};
pub use sampling::Sampling;
pub use shards::{Cut, Shard, ShardError, ShardFile, analyze_shard, merge_shards, shard_sets};
pub use timings::{ReplayTimes, Stage, Timings};

use crate::{
    Interleave, Options,
    addresses::Addresses,
    analyses::{ALL, Analysis, Output, Phases, Subject, Totals, hierarchies},
    contexts::{Contexts, Openings, Regions},
    events::{Program, Source, SourceError, Wants},
    names::Names,
    objects::{Catalog, ObjectNames},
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
    /// Shards could not be saved or merged.
    #[error(transparent)]
    Shards(#[from] ShardError),
    /// The system refused more threads.
    #[error("cannot start the working threads: {0}; pass a smaller -j")]
    Threads(String),
}

/// Every name that [`Options::only`] accepts.
pub fn analysis_names() -> Vec<&'static str> {
    let names = ALL.iter().flat_map(|listing| [&[listing.name], listing.kinds].concat());
    let mut seen = std::collections::BTreeSet::new();
    names.chain([EVERYTHING]).filter(|&name| seen.insert(name)).collect()
}

/// What gives the events of a trace.
pub fn source(trace: &Trace) -> Box<dyn Source + '_> {
    match trace.derivation().addresses_only {
        true => Box::new(Addresses(trace)),
        false => Box::new(Replay::new(trace)),
    }
}

/// Replays a trace, analyzes it, and writes the tables into the directory `output`.
pub fn analyze(
    trace: &Trace,
    options: &Options,
    output: &Path,
    progress: Progress,
) -> Result<RunInfo, AnalyzeError> {
    analyze_source(trace, &*source(trace), options, output, progress)
}

/// As [`analyze`], and also tells how long each replay and its stages took.
pub fn analyze_timed(
    trace: &Trace,
    options: &Options,
    output: &Path,
    progress: Progress,
) -> Result<(RunInfo, Vec<ReplayTimes>), AnalyzeError> {
    let timings = Timings::default();
    let info = analyze_with(trace, &*source(trace), options, output, progress, Some(&timings))?;
    Ok((info, timings.into_replays()))
}

/// As [`analyze`], with the events that `source` gives for the trace's segments.
pub fn analyze_source(
    trace: &Trace,
    source: &dyn Source,
    options: &Options,
    output: &Path,
    progress: Progress,
) -> Result<RunInfo, AnalyzeError> {
    analyze_with(trace, source, options, output, progress, None)
}

fn analyze_with(
    trace: &Trace,
    source: &dyn Source,
    options: &Options,
    output: &Path,
    progress: Progress,
    timings: Option<&Timings>,
) -> Result<RunInfo, AnalyzeError> {
    options.check().map_err(AnalyzeError::Options)?;
    let mut info = describe(trace, options);
    let tables = ResultWriter::create(output, &info.trace, options.force)?;
    let program = Program::new(trace.code().sites());
    let subject =
        Subject { timings, ..Subject::new(trace, &program, options, source.has_values()) };

    let mut jobs = choose(&subject, &mut info);
    let (phases, sampling) = options
        .representatives
        .then(|| sample(&subject, source, &mut info, progress))
        .transpose()?
        .unzip();
    let subject = Subject { sampling: sampling.as_ref(), ..subject };
    let running = jobs.iter_mut().map(|job| &mut **job as _).collect();
    let keys = run(&subject, source, running, &mut info.warnings, progress)?;
    jobs.extend(phases);
    write(&subject, source, jobs, keys, tables, info)
}

/// Finds the phases in a replay of their own, and from them the intervals to analyze.
fn sample(
    subject: &Subject,
    source: &dyn Source,
    info: &mut RunInfo,
    progress: Progress,
) -> Result<(Box<dyn Job>, Sampling), AnalyzeError> {
    if let Some(reason) = Phases::obstacle(subject, Phases::NAME) {
        return Err(AnalyzeError::Options(format!(
            "{reason}, and so no phases; leave out --representatives"
        )));
    }
    let mut job = Running::new(Phases::new(subject, Phases::KINDS));
    run(subject, source, vec![&mut job], &mut info.warnings, progress)?;
    let (phases, found) = job.parts();
    let sampling = Sampling::new(phases.timeline.clone(), &phases.clusters(found));
    let percent =
        100.0 * sampling.instructions() as f64 / subject.trace.instructions().max(1) as f64;
    info.analyses.push(Phases::NAME.into());
    info.warnings.push(format!(
        "all counts are estimates, scaled up from {percent:.1}% of the instructions"
    ));
    Ok((Box::new(job), sampling))
}

/// Turns the jobs' final states into tables, several at once.
fn write(
    subject: &Subject,
    source: &dyn Source,
    jobs: Vec<Box<dyn Job>>,
    (contexts, catalog): (Contexts, Catalog),
    mut tables: ResultWriter,
    info: RunInfo,
) -> Result<RunInfo, AnalyzeError> {
    let trace = subject.trace;
    let names = Names::new(trace);
    let contexts = &contexts.finish(&names, &mut tables)?;
    let objects = &ObjectNames::new(&catalog, trace, &names, contexts);
    let write = |(job, mut own): (&dyn Job, ResultWriter)| {
        let names = &names;
        job.write(&mut Output { subject, source, names, contexts, objects, tables: &mut own })?;
        Ok::<_, TableError>(own)
    };
    let tasks = Vec::from_iter(jobs.iter().map(|job| (&**job, tables.branch())));
    let branches: Vec<_> = match subject.options.jobs.get().min(tasks.len()) {
        ..=1 => tasks.into_iter().map(write).collect(),
        threads => {
            pool(threads)?.install(|| tasks.into_par_iter().with_max_len(1).map(write).collect())
        }
    };
    branches.into_iter().try_for_each(|branch| tables.absorb(branch?))?;
    Ok(tables.finish(info)?)
}

fn pool(threads: usize) -> Result<ThreadPool, AnalyzeError> {
    let pool = ThreadPoolBuilder::new().num_threads(threads).build();
    pool.map_err(|error| AnalyzeError::Threads(error.to_string()))
}

/// Replays the trace once for all jobs, and again for those that ask. Returns what the jobs' keys of
/// contexts and objects belong to.
pub fn run<'a>(
    subject: &'a Subject,
    source: &'a dyn Source,
    mut jobs: Vec<&mut dyn Job>,
    warnings: &mut Vec<String>,
    progress: Progress,
) -> Result<(Contexts<'a>, Catalog), AnalyzeError> {
    let mut wants = Wants::default();
    jobs.iter().for_each(|job| job.want(&mut wants));
    let whole = Subject { cut: Cut::default(), sampling: None, ..*subject };
    // A heap block is named by its context.
    let regions = match (wants.contexts || wants.objects) && subject.options.contexts {
        true => find_regions(&whole, source, progress)?,
        false => Regions::default(),
    };
    let contexts = Contexts::new(subject, source, regions);
    let mut catalog = Catalog::default();
    while !jobs.is_empty() {
        for (order, jobs) in
            order::passes(subject, jobs.iter().map(|job| &**job as &dyn Consumer).collect())
        {
            let mut new =
                schedule::replay(subject, &contexts, &mut catalog, &jobs, order, progress)?;
            new.retain(|warning| !warnings.contains(warning));
            warnings.extend(new);
        }
        jobs.retain_mut(|job| job.replay_again());
    }
    Ok((contexts, catalog))
}

/// Replays an OpenMP program to see where it opens its regions, and again if they are nested.
fn find_regions(
    subject: &Subject,
    source: &dyn Source,
    progress: Progress,
) -> Result<Regions, AnalyzeError> {
    let openings = Openings::new(subject, &[]);
    if !openings.are_possible(subject.trace) {
        return Ok(Regions::default());
    }
    let mut job = Running::new(openings);
    let mut replay = |known| {
        let contexts = Contexts::new(subject, source, known);
        schedule::replay(
            subject,
            &contexts,
            &mut Catalog::default(),
            &[&job],
            Interleave::Recorded,
            progress,
        )?;
        Ok(Regions::new(job.take_state(), &contexts))
    };
    let regions = replay(Regions::default())?;
    if regions.are_nested(subject.trace) { replay(regions) } else { Ok(regions) }
}

/// Starts the analyses that were asked for and can run, and notes which those are.
fn choose(subject: &Subject, info: &mut RunInfo) -> Vec<Box<dyn Job>> {
    let mut jobs: Vec<Box<dyn Job>> = vec![Box::new(Running::new(Totals))];
    let is_estimate = subject.options.representatives;
    // An estimate has its phases already.
    for listing in ALL.iter().filter(|listing| !is_estimate || listing.name != Phases::NAME) {
        let mut kinds = Vec::new();
        for &kind in listing.kinds.iter().filter(|kind| listing.is_chosen(kind, subject.options)) {
            let needs_all = (is_estimate && !listing.estimated.contains(&kind))
                .then_some("it needs the whole run, not only the representatives");
            match (listing.obstacle)(subject, kind)
                .or(missing_part(subject.trace, kind))
                .or(needs_all)
            {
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

/// Why a kind would find what is not there in an imported trace or a slice.
fn missing_part(trace: &Trace, kind: &str) -> Option<&'static str> {
    let derivation = trace.derivation();
    match kind {
        "dead_store" if derivation.addresses_only => {
            Some("the trace holds addresses, but not what system calls read")
        }
        "dead_store" | "sharing" if derivation.lacks_threads => {
            Some("the slice lacks some of the program's threads")
        }
        _ => None,
    }
}

fn spelled(all: &[impl ToString]) -> String {
    all.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ")
}

fn describe(trace: &Trace, options: &Options) -> RunInfo {
    let command = trace.header().command.iter().map(|word| String::from_utf8_lossy(word).into());
    let coverage = Coverage::of(trace);
    let estimated = options.representatives;
    let options = [
        ("interleave", options.interleave.name().to_string()),
        ("line-size", options.line_size.to_string()),
        ("cache", spelled(&hierarchies(trace, options).0)),
        ("tlb", spelled(&options.tlbs)),
        ("abs-tolerance", options.abs_tolerance.to_string()),
        ("rel-tolerance", options.rel_tolerance.to_string()),
        ("costs", options.costs.to_string()),
        ("intervals", options.intervals.to_string()),
    ];
    RunInfo {
        trace: trace.identity(),
        command: command.collect(),
        options: options.into_iter().map(|(name, value)| (name.into(), value)).collect(),
        partial: coverage.is_partial(),
        coverage,
        estimated,
        warnings: Vec::from_iter(trace.derivation().lacks_threads.then(|| {
            "the slice lacks some of the program's threads, and so their use of the caches".into()
        })),
        ..RunInfo::default()
    }
}
