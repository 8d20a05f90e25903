//! Finishes a set of shards into tables.

use std::{num::NonZeroUsize, path::Path};

use rewake_formats::{
    tables::{ResultWriter, RunInfo},
    trace::Trace,
};

use super::{
    ShardError, ShardFile,
    file::{Contents, Label},
};
use crate::{
    Options,
    contexts::Regions,
    driver::{AnalyzeError, choose, describe, passes, write},
    engine::{AnyOwner, Budget, Crew, Job, Keys, Shared, Timings},
    events::{Program, Source},
    subject::Subject,
};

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
) -> Result<RunInfo, AnalyzeError> {
    let first = set.first().expect("a set has a shard");
    if first.manifest.identity != trace.identity() {
        return Err(ShardError::OtherTrace(first.path.clone()).into());
    }
    let options = &Options { jobs, memory, force, ..first.manifest.options.clone() };
    let mut info = describe(trace, options);
    let tables = ResultWriter::create(output, &info.trace, force)?;
    let program = Program::new(trace.code().sites());
    let subject = Subject::new(trace, &program, options, source.has_values());
    let chosen = choose(&subject, &mut info);
    let shared = passes::shared(&subject, source, Regions::default());
    let shards = set.iter().map(|file| Opened::new(file, &shared, &mut info.warnings));
    let shards = shards.collect::<Result<Vec<_>, _>>()?;

    // Each owner is dropped when it is done, so the analyses hardly overlap.
    let room = Budget::new(memory, jobs.get()).owners;
    let mut tasks = Vec::new();
    for (index, job) in chosen.iter().enumerate() {
        let owners = job.owners(&subject, room);
        tasks.extend(owners.into_iter().enumerate().map(|owner| (index, Some(owner))));
        tasks.push((index, None));
    }
    let outcomes =
        Crew::new(Timings::NONE, jobs).map("join", tasks, |(index, owner)| match owner {
            Some((number, owner)) => join_edges(&shards, &*chosen[index], (index, number), owner),
            None => shards.iter().try_for_each(|shard| shard.add_counts(&*chosen[index], index)),
        });
    outcomes.into_iter().collect::<Result<(), _>>()?;
    drop(shards);
    write(shared, chosen, tables, info, Timings::NONE)
}

/// Gives an owner its edges. `address` is the index of its job, and its own among that one's owners.
fn join_edges(
    shards: &[Opened],
    job: &dyn Job,
    address: (usize, usize),
    mut owner: Box<dyn AnyOwner + '_>,
) -> Result<(), AnalyzeError> {
    for shard in shards {
        let first = shard.labels.partition_point(|label| (label.job, label.owner) < address);
        let own = shard.labels[first..].iter().take_while(|it| (it.job, it.owner) == address);
        let mut reader = shard.file.reader()?;
        for label in own {
            let edges = job.load_edges(&reader.section_at(label.offset)?, &shard.keys);
            owner.join(edges.map_err(|_| shard.damaged())?).map_err(AnalyzeError::Spill)?;
        }
    }
    job.add(owner.harvest(), 1);
    job.add(owner.finish(), 1);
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

    fn add_counts(&self, job: &dyn Job, index: usize) -> Result<(), AnalyzeError> {
        let saved = self.counts.get(index).ok_or_else(|| self.damaged())?;
        job.add(job.load_counts(saved, &self.keys).map_err(|_| self.damaged())?, 1);
        Ok(())
    }

    fn damaged(&self) -> ShardError {
        ShardError::Damaged(self.file.path.clone())
    }
}
