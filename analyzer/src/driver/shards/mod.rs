//! Cuts an analysis run into time slices that separate processes can work on, and joins those.
//!
//! A shard owns a range of the segments, in the order in which they start. It first skims the earlier
//! ones, without their accesses, to learn the call stacks and the live objects. An analysis that
//! cannot be cut runs whole in one of the shards.

mod file;
mod join;

use std::{fmt, ops::Range, path::Path, str::FromStr};

use file::{Manifest, Part};
pub use file::{ShardError, ShardFile};
pub use join::{merge_shards, shard_sets};
use rewake_formats::trace::Trace;
use serde::{Deserialize, Serialize};

use super::{AnalyzeError, Progress, choose, describe, job::Job, merge, run};
use crate::{
    Options,
    analyses::Subject,
    events::{Program, Source},
};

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

    /// Gives each segment to the shard that has its middle instruction.
    fn cut(self, trace: &Trace) -> Cut {
        let segments = merge::by_start(trace);
        let lengths = || segments.iter().map(|timed| u128::from(timed.instructions()) + 1);
        let (total, mut before) = (lengths().sum::<u128>() + 1, 0);
        let owner = |length| {
            before += length;
            ((before - length / 2) * u128::from(self.count) / total) as u32
        };
        let owners: Vec<_> = lengths().map(owner).collect();
        let start = owners.partition_point(|&owner| owner < self.index);
        let end = owners.partition_point(|&owner| owner <= self.index);
        Cut { has_earlier: start > 0, has_later: end < owners.len(), segments: Some((start, end)) }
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

/// The part of a trace that workers are to count. By default it is all.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cut {
    /// Whether another shard has the time before, so that first touches must be kept.
    pub has_earlier: bool,
    /// Whether another has the time after, so that last touches must be kept.
    pub has_later: bool,
    segments: Option<(usize, usize)>,
}

impl Cut {
    /// Its own among `count` segments in the order in which they start.
    pub(crate) fn segments(self, count: usize) -> Range<usize> {
        self.segments.map_or(0..count, |(start, end)| start..end)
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
    progress: Progress,
) -> Result<(), AnalyzeError> {
    options.check().map_err(AnalyzeError::Options)?;
    if options.representatives {
        return Err(AnalyzeError::Options(
            "an estimate cannot be cut into shards; leave out --representatives".into(),
        ));
    }
    let writer = file::Writer::create(&output.join(shard.file_name()), options.force)?;
    let program = Program::new(trace.code().sites());
    let whole = Subject::new(trace, &program, options, source.has_values());
    let cut = Subject { cut: shard.cut(trace), ..whole };

    let jobs = choose(&whole, &mut describe(trace, options)).into_iter().enumerate();
    let (mut sliced, others): (Vec<_>, Vec<_>) = jobs.partition(|(_, job)| job.can_be_cut(&whole));
    let cut_jobs = sliced.iter().map(|&(index, _)| index).collect();
    if cut.cut.segments(0).is_empty() {
        sliced.clear();
    }
    // The first shards have the least to skim.
    let own = others.into_iter().skip(shard.index as usize).step_by(shard.count as usize).collect();
    let mut parts = Vec::new();
    for (subject, mut jobs) in [(&cut, sliced), (&whole, own)] {
        if !jobs.is_empty() {
            let running = jobs.iter_mut().map(|(_, job)| &mut **job as &mut dyn Job).collect();
            let mut warnings = Vec::new();
            let (contexts, catalog) = run(subject, source, running, &mut warnings, progress)?;
            let states = jobs.into_iter().map(|(index, job)| (index, job.save())).collect();
            parts.push(Part {
                paths: contexts.into_paths(),
                objects: catalog.into_descriptions(),
                warnings,
                states,
            });
        }
    }
    Ok(writer.finish(&Manifest::new(trace, path, options, shard, cut_jobs), &parts)?)
}
