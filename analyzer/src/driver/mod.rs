//! Runs the chosen analyses over a trace, and writes their tables.

mod choice;
mod custom;
mod pacer;
mod passes;
mod representatives;
mod rings;
mod sampling;
mod shards;

use std::{io, path::Path, time::Instant};

pub use choice::analysis_names;
use choice::{choose, describe};
pub use custom::{fold, visit_in_order};
use pacer::Clock;
pub(crate) use pacer::Reading;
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
    engine::{
        Activity, Crew, Cuts, Failure, Meter, Progress, Running, Sampler, Shared, Spent, Timings,
    },
    estimates::Samples,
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
    /// When they began to wait, if that was before the call. A budget counts from then.
    pub since: Option<Instant>,
}

impl Watchers<'_> {
    /// Nobody.
    pub const NONE: Watchers<'static> =
        Watchers { progress: &|_, _, _| {}, timings: Timings::NONE, since: None };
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
    let since = watchers.since.unwrap_or_else(Instant::now);
    let clock = &|spent| Reading { seconds: since.elapsed().as_secs_f64(), spent };
    analyze_by(clock, trace, source, options, output, watchers)
}

/// The same, with the clock that a budget is kept by.
pub(crate) fn analyze_by(
    clock: Clock,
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
    check_estimate(&subject)?;
    let typical =
        options.representatives.then(|| find_phases(&subject, source, &mut info, watchers));
    let (phases, sampling) = typical.transpose()?.unzip();
    let sampling = sampling.or_else(|| Some(pacer::sampling(&subject, options.budget?, clock)));
    let even = Cuts::Even(options.slice_length);
    let cuts = sampling.as_ref().map_or(even, |sampling| sampling.cuts());
    let (remembered, others) = passes::split_for_history(&subject, &chosen);
    let jobs = [&remembered[..], &others].concat();
    let mut run = Run::new(&subject, source, &jobs, Activity::Analyzing, watchers)?;
    run.sampler = sampling.as_ref().map(|sampling| sampling as &dyn Sampler);
    let names = &timings.serial("names", || Names::new(trace));
    let stage =
        (!remembered.is_empty()).then(|| run.stage(&remembered, Interleave::Recorded, cuts));
    let pass = stage.as_ref().map(|stage| run.pass_over(stage, &remembered, Portion::WHOLE));
    let mut history = passes::history(pass.as_ref(), names, &mut info.warnings)?;
    info.warnings.extend(run.whole(&others, cuts)?);

    let samples = sampling.as_ref().map(|sampling| {
        let mut crew = timings.serial("prepare", || Crew::new(timings, options.jobs));
        sampling.settle(&jobs, &run.shared.contexts, &mut crew)
    });
    let analyzed = samples.as_ref().map_or(0, |samples| samples.analyzed);
    let samples =
        samples.as_ref().filter(|samples| options.representatives || !samples.are_exact());
    if samples.is_some() {
        let percent = 100.0 * analyzed as f64 / trace.instructions().max(1) as f64;
        info.estimated = true;
        info.warnings.push(format!(
            "all counts are estimates, scaled up from {percent:.1}% of the instructions"
        ));
    }
    if let Some(budget) = options.budget {
        let spent = Spent { scouted: trace.instructions(), analyzed, ..Spent::default() };
        let overrun = pacer::overrun(budget, clock(spent).seconds);
        if info.estimated || overrun.is_some() {
            history.iter_mut().for_each(History::hurry);
        }
        info.warnings.extend(overrun);
    }
    let chosen = chosen.iter().chain(&phases).map(|job| &**job).collect();
    write(&run.shared, names, Found { chosen, history, samples }, tables, info, watchers)
}

/// Samples are counted in instructions, which an imported trace may lack.
fn check_estimate(subject: &Subject) -> Result<(), AnalyzeError> {
    match Phases::obstacle(subject, Phases::NAME).zip(subject.options.estimate_flag()) {
        Some((reason, flag)) => Err(AnalyzeError::Options(format!(
            "{reason}, and so no phases or samples; leave out {flag}"
        ))),
        None => Ok(()),
    }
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
fn find_phases<'s>(
    subject: &Subject,
    source: &dyn Source,
    info: &mut RunInfo,
    watchers: Watchers,
) -> Result<(Box<dyn Chosen>, Sampling<'s>), AnalyzeError> {
    let timings = watchers.timings;
    let job = timings.serial("prepare", || Running::new(Phases::new(subject, Phases::KINDS)));
    let cuts = Cuts::Even(subject.options.slice_length);
    Run::new(subject, source, &[&job], Activity::FindingPhases, watchers)?.whole(&[&job], cuts)?;
    let phases = &job.computation;
    let clusters = timings.serial("cluster", || job.with_total(|found| phases.clusters(found)));
    let sampling = representatives::sampling(&phases.timeline, &clusters);
    info.analyses.push(Phases::NAME.into());
    Ok((Box::new(job), sampling))
}

/// What the passes have left.
struct Found<'f, 'h> {
    chosen: Vec<&'f dyn Chosen>,
    history: Option<History<'h>>,
    /// None if the counts are exact.
    samples: Option<&'f Samples>,
}

/// Turns the totals into tables, several at once.
fn write(
    shared: &Shared,
    names: &Names,
    Found { chosen, history, samples }: Found,
    mut tables: ResultWriter,
    info: RunInfo,
    Watchers { progress, timings, .. }: Watchers,
) -> Result<RunInfo, AnalyzeError> {
    let Shared { subject, contexts, catalog, .. } = shared;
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
            let mut output = Output {
                subject,
                origins,
                samples,
                names,
                contexts,
                objects,
                tables,
                timings,
                meter,
            };
            job.write(&mut output).inspect(|()| meter.advance(1)).map(|()| own)
        });
    timings.serial("finish", || {
        drop(history);
        branches.into_iter().try_for_each(|branch| tables.absorb(branch?))?;
        Ok(tables.finish(info).inspect(|_| meter.advance(1))?)
    })
}
