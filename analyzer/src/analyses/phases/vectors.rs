//! Basic-block vectors: what each block ran in an interval, projected at random to a few dimensions.

use std::{cmp::Reverse, collections::BTreeMap, ops::Range};

use rewake_formats::trace::{SiteId, ThreadId, Trace};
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
    /// The parts that cuts have divided, until all their pieces are here. Only then is it known which
    /// of their blocks are the busiest.
    pieces: BTreeMap<Part, BTreeMap<SiteId, u64>>,
}

/// The positions that one segment has in an interval.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Part {
    thread: ThreadId,
    start: u64,
    end: u64,
}

impl Summary {
    pub fn add(&mut self, other: Self) {
        self.sums.iter_mut().zip(other.sums).for_each(|(sum, term)| *sum += term);
        other.threads.into_iter().for_each(|(id, n)| *self.threads.entry(id).or_default() += n);
        other.blocks.into_iter().for_each(|(id, n)| *self.blocks.entry(id).or_default() += n);
        other.pieces.into_iter().for_each(|(part, blocks)| self.add_piece(part, blocks));
    }

    fn add_piece(&mut self, part: Part, mut blocks: BTreeMap<SiteId, u64>) {
        for (block, count) in self.pieces.remove(&part).unwrap_or_default() {
            *blocks.entry(block).or_default() += count;
        }
        if blocks.values().sum::<u64>() < part.end.saturating_sub(part.start) {
            self.pieces.insert(part, blocks);
            return;
        }
        let mut blocks = Vec::from_iter(blocks);
        blocks.sort_by_key(|&(_, count)| Reverse(count));
        for (block, count) in blocks.into_iter().take(BUSIEST) {
            *self.blocks.entry(block).or_default() += count;
        }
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

/// Counts the blocks that one segment has in a slice.
pub struct Counter<'a> {
    phases: &'a Phases,
    /// The segment's positions.
    segment: Range<u64>,
    /// The current interval, and the segment's part of it.
    interval: usize,
    part: Part,
    /// The position at which the thread leaves that interval, and the instructions left until then.
    end: u64,
    left: u64,
    /// The instructions in it, by the first site of their block.
    counts: DenseMap<u64>,
    found: Findings,
}

impl<'a> Counter<'a> {
    pub fn new(phases: &'a Phases, trace: &Trace, first: &Batch) -> Self {
        let segments = &trace.threads()[first.thread.index()].segments;
        let index = segments.partition_point(|segment| segment.end <= first.position);
        Self {
            phases,
            segment: segments.get(index).map_or(0..0, |segment| segment.start..segment.end),
            interval: 0,
            part: Part { thread: first.thread, ..Part::default() },
            end: first.position,
            left: 0,
            counts: DenseMap::default(),
            found: Findings::default(),
        }
    }

    #[cold]
    fn next_interval(&mut self) {
        self.summarize();
        let (interval, positions) = self.phases.timeline.at_position(self.part.thread, self.end);
        self.interval = interval;
        self.part.start = positions.start.max(self.segment.start);
        self.part.end = positions.end.min(self.segment.end);
        self.left = positions.end - self.end;
        self.end = positions.end;
    }

    fn summarize(&mut self) {
        let mut blocks = BTreeMap::<_, u64>::new();
        for (first, count) in std::mem::take(&mut self.counts).into_entries() {
            if count > 0 {
                *blocks.entry(self.phases.block_ends[first as usize]).or_default() += count;
            }
        }
        if blocks.is_empty() {
            return;
        }
        let summary = self.found.intervals.entry(self.interval).or_default();
        *summary.threads.entry(self.part.thread).or_default() += blocks.values().sum::<u64>();
        for (&block, &count) in &blocks {
            for (dimension, sum) in (0..).zip(&mut summary.sums) {
                let coordinate = mix(dimension, block.0.into()) as i64 / (i64::MAX / UNIT);
                *sum += i128::from(coordinate) * i128::from(count);
            }
        }
        summary.add_piece(self.part, blocks);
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
