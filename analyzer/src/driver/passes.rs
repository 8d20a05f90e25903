//! The passes over a trace that some jobs need: one for each order, and first a look for regions.

use std::{ops::Range, sync::Once};

use parking_lot::Mutex;

use super::{AnalyzeError, Watchers};
use crate::{
    Interleave,
    analyses::Chosen,
    contexts::{Contexts, Openings, Regions},
    engine::{
        Activity, Budget, Cuts, EdgeStore, Job, Meter, Pass, Sampler, Shared, Stage, Timings,
    },
    events::{Source, Steps, Wants},
    names::Names,
    origin::{History, Scale},
    subject::Subject,
};

/// What the passes of one run have in common.
pub struct Run<'a> {
    pub shared: Shared<'a>,
    /// It has one pass, if it has a sampler.
    pub sampler: Option<&'a dyn Sampler>,
    timings: &'a Timings,
    meter: Meter<'a>,
    /// How many passes there are. The first tells how long each is.
    passes: u64,
    measured: Once,
}

/// Which slices a pass analyzes, and where their edges go.
#[derive(Clone, Copy)]
pub struct Portion<'a> {
    /// From the number of slices to those of each task.
    pub tasks: &'a dyn Fn(usize) -> Vec<Range<usize>>,
    pub store: Option<&'a dyn EdgeStore>,
}

impl Portion<'_> {
    pub const WHOLE: Portion<'static> =
        Portion { tasks: &|count| (0..count).map(|slice| slice..slice + 1).collect(), store: None };
    /// A pass over this is hardly more than its scout.
    pub const LAST: Portion<'static> =
        Portion { tasks: &|count| std::iter::once(count - 1..count).collect(), store: None };
}

fn wants_of(jobs: &[&dyn Job]) -> Wants {
    let mut wants = Wants::default();
    jobs.iter().for_each(|job| job.want(&mut wants));
    wants
}

fn shared<'a>(subject: &'a Subject, source: &'a dyn Source, regions: Regions) -> Shared<'a> {
    Shared { subject, source, contexts: Contexts::new(subject, regions), catalog: Mutex::default() }
}

impl<'a> Run<'a> {
    pub fn new(
        subject: &'a Subject,
        source: &'a dyn Source,
        jobs: &[&dyn Job],
        activity: Activity,
        Watchers { progress, timings, .. }: Watchers<'a>,
    ) -> Result<Self, AnalyzeError> {
        timings.serial("regions", || {
            let wants = wants_of(jobs);
            // A heap block is named by its context.
            let regions = match (wants.contexts || wants.objects) && subject.options.contexts {
                true => find_regions(subject, source)?,
                false => Regions::default(),
            };
            Ok(Self {
                shared: shared(subject, source, regions),
                sampler: None,
                timings,
                meter: Meter::new(progress, activity),
                passes: by_order(subject, jobs).len() as u64,
                measured: Once::new(),
            })
        })
    }

    /// Adds what the jobs find in all slices to their totals. Returns the warnings.
    pub fn whole(&self, jobs: &[&dyn Job], cuts: Cuts) -> Result<Vec<String>, AnalyzeError> {
        let mut warnings = Vec::new();
        for (order, indices) in by_order(self.shared.subject, jobs) {
            let jobs = Vec::from_iter(indices.into_iter().map(|index| jobs[index]));
            warnings.extend(self.pass(&jobs, order, cuts, Portion::WHOLE)?);
        }
        Ok(warnings)
    }

    pub fn pass(
        &self,
        jobs: &[&dyn Job],
        order: Interleave,
        cuts: Cuts,
        portion: Portion,
    ) -> Result<Vec<String>, AnalyzeError> {
        let stage = &self.stage(jobs, order, cuts);
        Ok(self.pass_over(stage, jobs, portion).run(None)?)
    }

    pub fn stage(&self, jobs: &[&dyn Job], order: Interleave, cuts: Cuts) -> Stage<'_> {
        let stage = || Stage::new(&self.shared, wants_of(jobs), order, cuts);
        self.timings.serial("plan", stage)
    }

    pub fn pass_over<'p>(
        &'p self,
        stage: &'p Stage<'p>,
        jobs: &'p [&'p dyn Job],
        Portion { tasks, store }: Portion<'p>,
    ) -> Pass<'p> {
        let Self { timings, meter, sampler, .. } = self;
        let options = self.shared.subject.options;
        let budget = if store.is_some() { Budget::without_owners } else { Budget::new };
        let budget = budget(options);
        let tasks = tasks(stage.plan.count());
        let pass = Pass { stage, jobs, tasks, store, sampler: *sampler, budget, timings, meter };
        self.measured.call_once(|| meter.expect(pass.instructions().saturating_mul(self.passes)));
        pass
    }
}

/// Runs a pass, if there is one, and keeps its history. It adds to the `warnings`.
pub fn history<'a>(
    pass: Option<&'a Pass<'a>>,
    names: &'a Names<'a>,
    warnings: &mut Vec<String>,
) -> Result<Option<History<'a>>, AnalyzeError> {
    let Some(pass) = pass else { return Ok(None) };
    let (history, own_warnings) = History::of(pass, names, Scale::DEFAULT)?;
    warnings.extend(own_warnings);
    Ok(Some(history))
}

/// The jobs of the pass that leaves a history, if one is needed, and the others.
pub fn split_for_history<'j>(
    subject: &Subject,
    chosen: &'j [Box<dyn Chosen>],
) -> (Vec<&'j dyn Job>, Vec<&'j dyn Job>) {
    let jobs = Vec::from_iter(chosen.iter().map(|job| &**job as &dyn Job));
    let mut own = Vec::new();
    let mut others = Vec::new();
    for (_, indices) in by_order(subject, &jobs) {
        let finds_origins = indices.iter().any(|&index| chosen[index].finds_origins());
        let part = if finds_origins { &mut own } else { &mut others };
        part.extend(indices.into_iter().map(|index| jobs[index]));
    }
    (own, others)
}

/// The indices of the jobs in each pass, with its order.
pub fn by_order(subject: &Subject, jobs: &[&dyn Job]) -> Vec<(Interleave, Vec<usize>)> {
    let is_uniform = subject.options.interleave == Interleave::Uniform;
    let needs_uniform = |job: &dyn Job| is_uniform && job.is_interleaved();
    let needs_recorded = |job: &dyn Job| job.is_ordered() && !needs_uniform(job);
    let has_recorded = jobs.iter().any(|&job| needs_recorded(job));
    let is_all_uniform = !has_recorded && jobs.iter().any(|&job| needs_uniform(job));
    let (uniform, recorded) =
        (0..jobs.len()).partition(|&index| is_all_uniform || needs_uniform(jobs[index]));
    let mut passes: Vec<(_, Vec<_>)> =
        vec![(Interleave::Recorded, recorded), (Interleave::Uniform, uniform)];
    passes.retain(|(_, jobs)| !jobs.is_empty());
    passes
}

/// Skims an OpenMP program to see where it opens its regions, and again if they are nested.
fn find_regions(subject: &Subject, source: &dyn Source) -> Result<Regions, AnalyzeError> {
    let threads = Openings::new(subject).threads();
    if threads.is_empty() {
        return Ok(Regions::default());
    }
    let skim = |known| {
        let shared = shared(subject, source, known);
        let mut openings = Openings::new(subject);
        let wants = openings.wants();
        let watch = |steps: &Steps| steps.joined.iter().for_each(|batch| openings.feed(batch));
        Stage::skim(&shared, wants, |thread| threads.contains(&thread), watch)
            .map_err(AnalyzeError::Replay)?;
        Ok(Regions::new(openings, &shared.contexts))
    };
    let regions = skim(Regions::default())?;
    if regions.are_nested(subject.trace) { skim(regions) } else { Ok(regions) }
}
