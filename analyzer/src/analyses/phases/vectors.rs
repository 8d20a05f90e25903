//! Basic-block vectors: what each block ran in an interval, projected at random to a few dimensions.

use std::{cmp::Reverse, collections::BTreeMap};

use rewake_formats::trace::{SiteId, ThreadId};
use serde::{Deserialize, Serialize};

use super::{
    Findings, Phases,
    clusters::{DIMENSIONS, Point},
};
use crate::{
    engine::SegmentObserver,
    events::{Batch, Program},
    maps::{DenseMap, mix},
};

/// A block's coordinates are integers of this size, so that sums do not depend on their order.
const UNIT: i64 = 1 << 15;
/// How many blocks of a segment's part of an interval are kept, to name it by.
const BUSIEST: usize = 32;

/// What is known of an interval.
#[derive(Default, Serialize, Deserialize)]
pub struct Summary {
    sums: [i128; DIMENSIONS],
    /// The instructions of each thread, and of the busiest blocks.
    pub threads: BTreeMap<ThreadId, u64>,
    pub blocks: BTreeMap<SiteId, u64>,
}

impl Summary {
    pub fn add(&mut self, other: Self) {
        self.sums.iter_mut().zip(other.sums).for_each(|(sum, term)| *sum += term);
        other.threads.into_iter().for_each(|(id, n)| *self.threads.entry(id).or_default() += n);
        other.blocks.into_iter().for_each(|(id, n)| *self.blocks.entry(id).or_default() += n);
    }

    /// The mean of its instructions' coordinates, each from -1 to 1.
    pub fn point(&self) -> Point {
        let instructions = self.threads.values().sum::<u64>().max(1);
        self.sums.map(|sum| sum as f64 / UNIT as f64 / instructions as f64)
    }
}

/// By site: the last of its block. That names a block, since a batch may start within one.
pub fn block_ends(program: &Program) -> Vec<SiteId> {
    let mut ends = vec![None; program.site_count()];
    for (first, _) in program.instructions() {
        let chain = || std::iter::successors(Some(first), |&site| program.next(site));
        let new = chain().take_while(|site| ends[site.index()].is_none()).count();
        let end = chain().nth(new).map_or_else(|| chain().last(), |known| ends[known.index()]);
        chain().take(new).for_each(|site| ends[site.index()] = end);
    }
    ends.into_iter().flatten().collect()
}

/// Counts one segment's blocks.
pub struct Counter<'a> {
    phases: &'a Phases,
    thread: ThreadId,
    /// The current interval, the position at which it ends, and the instructions left until then.
    interval: usize,
    end: u64,
    left: u64,
    /// The instructions in it, by the first site of their block.
    counts: DenseMap<u64>,
    found: Findings,
}

impl<'a> Counter<'a> {
    pub fn new(phases: &'a Phases, first: &Batch) -> Self {
        let (thread, end, (counts, found)) = (first.thread, first.position, Default::default());
        Self { phases, thread, interval: 0, end, left: 0, counts, found }
    }

    #[cold]
    fn next_interval(&mut self) {
        self.summarize();
        (self.interval, self.left) = self.phases.timeline.at_position(self.thread, self.end);
        self.end = self.end.saturating_add(self.left);
    }

    fn summarize(&mut self) {
        let (counts, mut blocks) = (std::mem::take(&mut self.counts), BTreeMap::<_, u64>::new());
        for (first, &count) in counts.iter().filter(|(_, count)| **count > 0) {
            *blocks.entry(self.phases.block_ends[first as usize]).or_default() += count;
        }
        let (mut blocks, mut summary) = (Vec::from_iter(blocks), Summary::default());
        for &(block, count) in &blocks {
            *summary.threads.entry(self.thread).or_default() += count;
            for (dimension, sum) in (0..).zip(&mut summary.sums) {
                let coordinate = mix(dimension, block.0.into()) as i64 / (i64::MAX / UNIT);
                *sum += i128::from(coordinate) * i128::from(count);
            }
        }
        blocks.sort_by_key(|&(_, count)| Reverse(count));
        summary.blocks.extend(blocks.into_iter().take(BUSIEST));
        self.found.intervals.entry(self.interval).or_default().add(summary);
    }
}

impl SegmentObserver<Findings> for Counter<'_> {
    fn feed(&mut self, batch: &Batch) {
        for block in &batch.blocks {
            let mut length = u64::from(block.length);
            while length > self.left {
                *self.counts.entry(block.first.0) += self.left;
                length -= self.left;
                self.next_interval();
            }
            *self.counts.entry(block.first.0) += length;
            self.left -= length;
        }
    }

    fn finish(mut self, _: bool) -> Findings {
        self.summarize();
        self.found
    }
}
