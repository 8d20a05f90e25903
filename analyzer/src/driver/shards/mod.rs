//! Spreads the slices of a run over separate processes, and joins what they found.
//!
//! A shard is a range of slices, saved: their counts, and the edges that would have gone to owners.
//! Its scout skims what comes before. Merging runs the owners.

mod file;
mod join;
mod sets;

use std::{fmt, io, ops::Range, path::Path, str::FromStr};

use file::{Contents, Manifest, Writer};
pub use file::{ShardError, ShardFile};
pub use join::{MergeOptions, merge_shards};
use rewake_formats::trace::Trace;
use serde::{Deserialize, Serialize};
pub use sets::shard_sets;

use super::{
    AnalyzeError, Watchers, choose, describe,
    passes::{Portion, Run, by_order},
};
use crate::{
    Options,
    engine::{Activity, Cuts, EdgeStore, Job},
    events::{Program, Source},
};

/// The most slices that one worker takes, so that its counts of time stay within 32 bits.
const MOST_SLICES: usize = 64;

/// One of several parts of an analysis run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard {
    index: u32,
    count: u32,
}

impl Shard {
    /// The most shards of one trace.
    pub const MAX_COUNT: u32 = 4096;

    /// All shards of a run in `count` parts.
    pub fn all(count: u32) -> impl Iterator<Item = Self> {
        (0..count).map(move |index| Self { index, count })
    }

    /// The name of its file in an output directory.
    pub fn file_name(self) -> String {
        format!("{}-of-{}.{}", self.index, self.count, file::EXTENSION)
    }

    /// Its part of `count` slices, divided among `jobs` threads. Longer tasks leave fewer edges.
    fn tasks(self, count: usize, jobs: usize) -> Vec<Range<usize>> {
        let bound = |index: u32| count * index as usize / self.count as usize;
        let own = bound(self.index)..bound(self.index + 1);
        let length = own.len().div_ceil(jobs).clamp(1, MOST_SLICES);
        own.clone().step_by(length).map(|first| first..own.end.min(first + length)).collect()
    }
}

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let numbers = text.split_once('/').map(|(i, n)| (i.trim().parse(), n.trim().parse()));
        match numbers {
            Some((Ok(index), Ok(count))) if index < count && count <= Self::MAX_COUNT => {
                Ok(Self { index, count })
            }
            _ => Err(format!(
                "write I/N with I from 0 to N - 1 and N up to {}, such as 0/8",
                Self::MAX_COUNT
            )),
        }
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}/{}", self.index, self.count)
    }
}

/// Saves the edges of one pass, whose jobs have these indices among all.
struct Store<'a> {
    writer: &'a Writer,
    jobs: &'a [usize],
}

impl EdgeStore for Store<'_> {
    fn save(&self, first: usize, job: usize, owner: usize, edges: &[u8]) -> io::Result<()> {
        self.writer.edges(first, self.jobs[job], owner, edges)
    }
}

/// Analyzes one shard of a trace, and saves its state in the directory `output`. The state names
/// `path` as the place where [`merge_shards`] can find the trace.
pub fn analyze_shard(
    (trace, path): (&Trace, &Path),
    source: &dyn Source,
    options: &Options,
    shard: Shard,
    output: &Path,
    watchers: Watchers,
) -> Result<(), AnalyzeError> {
    options.check().map_err(AnalyzeError::Options)?;
    options.check_shards().map_err(AnalyzeError::Options)?;
    let timings = watchers.timings;
    let manifest = Manifest::new(trace, path, options, shard);
    let writer = Writer::create(&output.join(shard.file_name()), &manifest, options.force)?;
    let program = timings.serial("prepare", || Program::new(trace.code().sites()));
    let subject = super::subject(trace, &program, options, source, timings);
    let chosen = choose(&subject, &mut describe(trace, options), timings);
    let jobs = Vec::from_iter(chosen.iter().map(|job| &**job as &dyn Job));

    let run = Run::new(&subject, source, &jobs, Activity::Analyzing, watchers)?;
    let cuts = Cuts::Even(options.slice_length);
    let tasks = &|count| shard.tasks(count, options.jobs.get());
    let mut warnings = Vec::new();
    for (order, indices) in by_order(&subject, &jobs) {
        let own = Vec::from_iter(indices.iter().map(|&index| jobs[index]));
        let store = Store { writer: &writer, jobs: &indices };
        warnings.extend(
            match run.pass(&own, order, cuts, Portion { tasks, store: Some(&store) }) {
                Err(AnalyzeError::Spill(error)) => Err(writer.failure(error).into()),
                outcome => outcome,
            }?,
        );
    }
    timings.serial("finish", || {
        Ok(writer.finish(&Contents {
            counts: jobs.iter().map(|job| job.save_counts()).collect(),
            paths: run.shared.contexts.into_paths(),
            objects: run.shared.catalog.into_inner().into_descriptions(),
            warnings,
        })?)
    })
}
