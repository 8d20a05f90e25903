//! Runs the chosen analyses over a trace, and writes their tables.

mod choice;
mod custom;
mod passes;
mod rings;
mod sampling;
mod shards;

use std::{io, path::Path};

pub use choice::analysis_names;
use choice::{choose, describe};
pub use custom::{fold, visit_in_order};
use passes::{Portion, Run};
use rewake_formats::{
    tables::{ResultWriter, RunInfo, TableError},
    trace::Trace,
};
use sampling::Sampling;
pub use shards::{
    MergeOptions, Shard, ShardError, ShardFile, analyze_shard, merge_shards, shard_sets,
};

use crate::{
    Interleave, Options,
    analyses::{Analysis, Chosen, Output, Phases},
    engine::{Activity, Crew, Cuts, Failure, Meter, Progress, Running, Shared, Timings},
    events::{Program, Source, SourceError},
    names::Names,
    objects::ObjectNames,
    origin::{Finder, History},
    subject::Subject,
};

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
    /// What did not fit in memory could not be put on disk.
    #[error("cannot keep state on disk: {0}; set TMPDIR to a place with room, or raise --memory")]
    Spill(io::Error),
}

impl From<Failure> for AnalyzeError {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Replay(error) => Self::Replay(error),
            Failure::Disk(error) => Self::Spill(error),
            Failure::Threads(error) => Self::Threads(error.to_string()),
        }
    }
}

/// Who is told how a run goes.
#[derive(Clone, Copy)]
pub struct Watchers<'a> {
    /// Of how far it has come.
    pub progress: Progress<'a>,
    /// Of each task.
    pub timings: &'a Timings,
}

impl Watchers<'_> {
    /// Nobody.
    pub const NONE: Watchers<'static> =
        Watchers { progress: &|_, _, _| {}, timings: Timings::NONE };
}

/// Analyzes the events that `source` gives for a trace, and writes the tables into the directory
/// `output`.
pub fn analyze(
    trace: &Trace,
    source: &dyn Source,
    options: &Options,
    output: &Path,
    watchers: Watchers,
) -> Result<RunInfo, AnalyzeError> {
    options.check().map_err(AnalyzeError::Options)?;
    let timings = watchers.timings;
    let mut info = describe(trace, options);
    let tables = ResultWriter::create(output, &info.trace, options.force)?;
    let program = timings.serial("prepare", || Program::new(trace.code().sites()));
    let subject = subject(trace, &program, options, source, timings);

    let chosen = choose(&subject, &mut info, timings);
    let sampled = options.representatives.then(|| sample(&subject, source, &mut info, watchers));
    let (phases, sampling) = sampled.transpose()?.unzip();
    let sampled_instructions = sampling.as_ref().map(Sampling::instructions);
    let subject = Subject { sampled_instructions, ..subject };
    let slices = sampling.as_ref().map(Sampling::slices);
    let cuts = slices.as_deref().map_or(Cuts::Even(options.slice_length), Cuts::Chosen);
    let (remembered, others) = passes::split_for_history(&subject, &chosen);
    let jobs = [&remembered[..], &others].concat();
    let run = Run::new(&subject, source, &jobs, Activity::Analyzing, watchers)?;
    let names = &timings.serial("names", || Names::new(trace));
    let stage =
        (!remembered.is_empty()).then(|| run.stage(&remembered, Interleave::Recorded, cuts));
    let pass = stage.as_ref().map(|stage| run.pass_over(stage, &remembered, Portion::WHOLE));
    let history = passes::history(pass.as_ref(), names, &mut info.warnings)?;
    info.warnings.extend(run.whole(&others, cuts)?);
    let chosen = chosen.iter().chain(&phases).map(|job| &**job);
    write(&run.shared, names, history, chosen, tables, info, watchers)
}

/// A whole trace, as the analyses must know it.
pub(crate) fn subject<'a>(
    trace: &'a Trace,
    program: &'a Program,
    options: &'a Options,
    source: &dyn Source,
    timings: &Timings,
) -> Subject<'a> {
    let subject = Subject::new(trace, program, options, source.has_values());
    Subject { has_rings: rings::has_rings(&subject, source, timings), ..subject }
}

/// Finds the phases in a pass of their own, and from them the intervals to analyze.
fn sample(
    subject: &Subject,
    source: &dyn Source,
    info: &mut RunInfo,
    watchers: Watchers,
) -> Result<(Box<dyn Chosen>, Sampling), AnalyzeError> {
    if let Some(reason) = Phases::obstacle(subject, Phases::NAME) {
        return Err(AnalyzeError::Options(format!(
            "{reason}, and so no phases; leave out --representatives"
        )));
    }
    let timings = watchers.timings;
    let job = timings.serial("prepare", || Running::new(Phases::new(subject, Phases::KINDS)));
    let cuts = Cuts::Even(subject.options.slice_length);
    Run::new(subject, source, &[&job], Activity::FindingPhases, watchers)?.whole(&[&job], cuts)?;
    let phases = &job.computation;
    let clusters = timings.serial("cluster", || job.with_total(|found| phases.clusters(found)));
    let sampling = Sampling::new(phases.timeline.clone(), &clusters);
    let percent =
        100.0 * sampling.instructions() as f64 / subject.trace.instructions().max(1) as f64;
    info.analyses.push(Phases::NAME.into());
    info.warnings.push(format!(
        "all counts are estimates, scaled up from {percent:.1}% of the instructions"
    ));
    Ok((Box::new(job), sampling))
}

/// Turns the totals into tables, several at once.
fn write<'c>(
    shared: &Shared,
    names: &Names,
    history: Option<History>,
    chosen: impl Iterator<Item = &'c dyn Chosen>,
    mut tables: ResultWriter,
    info: RunInfo,
    Watchers { progress, timings }: Watchers,
) -> Result<RunInfo, AnalyzeError> {
    let Shared { subject, contexts, catalog, .. } = shared;
    let chosen = Vec::from_iter(chosen);
    let meter = &Meter::new(progress, Activity::Writing);
    // The last task puts the files in their places.
    meter.expect(chosen.len() as u64 + 1);
    let trace = subject.trace;
    let contexts = &timings.serial("names", || contexts.finish(names, &mut tables))?;
    let objects =
        &timings.serial("names", || ObjectNames::new(&catalog.lock(), trace, names, contexts));
    let tasks = Vec::from_iter(chosen.into_iter().map(|job| (job, tables.branch())));
    let origins = history.as_ref().map(|history| history as &dyn Finder);
    let branches =
        Crew::new(timings, subject.options.jobs).map("write", tasks, |(job, mut own)| {
            let tables = &mut own;
            let mut output =
                Output { subject, origins, names, contexts, objects, tables, timings, meter };
            job.write(&mut output).inspect(|()| meter.advance(1)).map(|()| own)
        });
    timings.serial("finish", || {
        drop(history);
        branches.into_iter().try_for_each(|branch| tables.absorb(branch?))?;
        Ok(tables.finish(info).inspect(|_| meter.advance(1))?)
    })
}
