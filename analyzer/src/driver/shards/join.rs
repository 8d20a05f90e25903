//! Finishes a set of shards into tables.

use std::{mem::take, num::NonZeroUsize, path::Path};

use rewake_formats::{
    tables::{ResultWriter, RunInfo},
    trace::Trace,
};

use super::{
    ShardError, ShardFile,
    file::{Contents, Label},
};
use crate::{
    Interleave, Options,
    driver::{
        AnalyzeError, Found, Watchers, choose, describe,
        passes::{self, Portion, Run},
        write,
    },
    engine::{
        Activity, AnyOwner, Budget, Crew, Cuts, Job, Keys, Letter, Meter, Parcel, Progress, Shared,
        Timings,
    },
    events::{Program, Source},
    names::Names,
};

/// How many sections of edges a job's owners take before the downstream ones catch up.
const STRIDE: usize = if cfg!(test) { 5 } else { 256 };

/// The choices of a merge. No result depends on them.
#[derive(Clone, Copy)]
pub struct MergeOptions {
    /// As [`Options::jobs`].
    pub jobs: NonZeroUsize,
    /// As [`Options::memory`].
    pub memory: Option<u64>,
    /// As [`Options::force`].
    pub force: bool,
}

/// A shard whose keys have been taken in.
struct Opened<'a> {
    file: &'a ShardFile,
    keys: Keys,
    counts: Vec<Vec<u8>>,
    /// By job and owner, and then in the order of the run.
    labels: Vec<Label>,
}

/// Joins one of the [`shard_sets`](super::shard_sets), and writes the tables that an uncut run would have.
pub fn merge_shards(
    trace: &Trace,
    source: &dyn Source,
    set: &[ShardFile],
    output: &Path,
    MergeOptions { jobs, memory, force }: MergeOptions,
    progress: Progress,
) -> Result<RunInfo, AnalyzeError> {
    let first = set.first().expect("a set has a shard");
    if first.manifest.identity != trace.identity() {
        return Err(ShardError::OtherTrace(first.path.clone()).into());
    }
    let options = &Options { jobs, memory, force, ..first.manifest.options.clone() };
    let mut info = describe(trace, options);
    let tables = ResultWriter::create(output, &info.trace, force)?;
    let program = Program::new(trace.code().sites());
    let subject = crate::driver::subject(trace, &program, options, source, Timings::NONE);
    let chosen = choose(&subject, &mut info, Timings::NONE);
    // Shards keep no snapshots, so a scout makes them again.
    let (remembered, _) = passes::split_for_history(&subject, &chosen);
    let run = Run::new(&subject, source, &remembered, Activity::Preparing, Watchers::NONE)?;
    let names = &Names::new(trace);
    let cuts = Cuts::Even(options.slice_length);
    let stage =
        (!remembered.is_empty()).then(|| run.stage(&remembered, Interleave::Recorded, cuts));
    let pass = stage.as_ref().map(|stage| run.pass_over(stage, &[], Portion::LAST));
    let history = passes::history(pass.as_ref(), names, &mut info.warnings)?;
    let shards = set.iter().map(|file| Opened::new(file, &run.shared, &mut info.warnings));
    let shards = shards.collect::<Result<Vec<_>, _>>()?;

    let meter = &Meter::new(progress, Activity::Joining);
    meter.expect(shards.iter().map(|shard| shard.labels.len() as u64).sum());
    // Each owner is dropped when it is done, so the analyses hardly overlap.
    let room = Budget::new(options).owners;
    let mut crew = Crew::new(Timings::NONE, jobs);
    let mut tasks = Vec::new();
    for (index, job) in chosen.iter().enumerate() {
        let owners = job.owners(&subject, room);
        if owners.iter().any(|owner| owner.is_downstream()) {
            join_in_step(&mut crew, &shards, (&**job, index), owners, meter)?;
        } else {
            tasks.extend(owners.into_iter().enumerate().map(|owner| (index, Some(owner))));
        }
        tasks.push((index, None));
    }
    let outcomes = crew.map("join", tasks, |(index, owner)| match owner {
        Some((number, owner)) => {
            join_edges(&shards, &*chosen[index], (index, number), owner, meter)
        }
        None => shards.iter().try_for_each(|shard| shard.add_counts(&*chosen[index], index)),
    });
    outcomes.into_iter().collect::<Result<(), _>>()?;
    drop(shards);
    let watchers = Watchers { progress, ..Watchers::NONE };
    let chosen = Vec::from_iter(chosen.iter().map(|job| &**job));
    write(&run.shared, names, Found { chosen, history, samples: None }, tables, info, watchers)
}

/// Gives an owner its edges. `address` is the index of its job, and its own among that one's owners.
fn join_edges(
    shards: &[Opened],
    job: &dyn Job,
    address: (usize, usize),
    mut owner: Box<dyn AnyOwner + '_>,
    meter: &Meter,
) -> Result<(), AnalyzeError> {
    for shard in shards {
        let first = shard.labels.partition_point(|label| (label.job, label.owner) < address);
        let own = shard.labels[first..].iter().take_while(|it| (it.job, it.owner) == address);
        shard.deliver(job, own.inspect(|_| meter.advance(1)), &mut *owner)?;
    }
    finish(job, owner)
}

/// Runs all owners of a job side by side, so that few of the edges that they forward wait at a time.
fn join_in_step(
    crew: &mut Crew,
    shards: &[Opened],
    (job, index): (&dyn Job, usize),
    mut owners: Vec<Box<dyn AnyOwner + '_>>,
    meter: &Meter,
) -> Result<(), AnalyzeError> {
    let mut forwarded = Vec::from_iter(owners.iter().map(|_| Vec::<Parcel>::new()));
    for shard in shards {
        let mut labels = Vec::from_iter(shard.labels.iter().filter(|label| label.job == index));
        labels.sort_unstable_by_key(|label| (label.first_slice, label.offset));
        let tasks = labels.chunk_by(|a, b| a.first_slice == b.first_slice);
        // Downstream owners are one step behind, so an empty one ends each task.
        for step in tasks.flat_map(|task| task.chunks(STRIDE).chain([&[][..]])) {
            let turns = owners.iter_mut().zip(forwarded.iter_mut().map(take)).enumerate();
            let made = crew.map("join", turns, |(number, (owner, parcels))| {
                for edges in parcels {
                    owner.join(edges, &mut Vec::new()).map_err(AnalyzeError::Spill)?;
                }
                let own = step.iter().copied().filter(|label| label.owner == number);
                shard.deliver(job, own, &mut **owner)
            });
            meter.advance(step.len() as u64);
            for letters in made {
                letters?.into_iter().for_each(|it| forwarded[it.owner].push(it.edges));
            }
        }
    }
    owners.into_iter().try_for_each(|owner| finish(job, owner))
}

fn finish(job: &dyn Job, mut owner: Box<dyn AnyOwner + '_>) -> Result<(), AnalyzeError> {
    job.add(owner.harvest(), 1);
    job.add(owner.finish().map_err(AnalyzeError::Spill)?, 1);
    Ok(())
}

impl<'a> Opened<'a> {
    fn new(
        file: &'a ShardFile,
        shared: &Shared,
        all_warnings: &mut Vec<String>,
    ) -> Result<Self, ShardError> {
        let damaged = || ShardError::Damaged(file.path.clone());
        let (Contents { paths, objects, mut warnings, counts }, mut labels) = file.contents()?;
        warnings.retain(|warning| !all_warnings.contains(warning));
        all_warnings.extend(warnings);
        let (contexts, points) = shared.contexts.absorb(paths).ok_or_else(damaged)?;
        let objects = shared.catalog.lock().absorb(objects, &contexts).ok_or_else(damaged)?;
        labels.sort_unstable();
        Ok(Self { file, keys: Keys { contexts, points, objects }, counts, labels })
    }

    /// Gives an owner some of its sections, and returns what it forwards.
    fn deliver<'l>(
        &self,
        job: &dyn Job,
        labels: impl Iterator<Item = &'l Label>,
        owner: &mut dyn AnyOwner,
    ) -> Result<Vec<Letter>, AnalyzeError> {
        let mut labels = labels.peekable();
        let mut letters = Vec::new();
        if labels.peek().is_none() {
            return Ok(letters);
        }
        let mut reader = self.file.reader()?;
        for label in labels {
            let edges = job.load_edges(&reader.section_at(label.offset)?, &self.keys);
            let edges = edges.map_err(|_| self.damaged())?;
            owner.join(edges, &mut letters).map_err(AnalyzeError::Spill)?;
        }
        Ok(letters)
    }

    fn add_counts(&self, job: &dyn Job, index: usize) -> Result<(), AnalyzeError> {
        let saved = self.counts.get(index).ok_or_else(|| self.damaged())?;
        job.add(job.load_counts(saved, &self.keys).map_err(|_| self.damaged())?, 1);
        Ok(())
    }

    fn damaged(&self) -> ShardError {
        ShardError::Damaged(self.file.path.clone())
    }
}
