//! Counters for each pair of a site and an object.

use std::ops::Range;

use rewake_formats::trace::SiteId;

use super::{Counts, plan::Tree};
use crate::{
    events::{Batch, ObjectKey, Steps},
    maps::Memo,
};

/// Why a reference missed.
#[derive(Clone, Copy)]
pub enum Class {
    Cold,
    /// A cache without bounds would have the line: it is a miss of capacity or of conflict.
    Evicted,
    /// It counts as evicted too, since only a twin can tell, and that comes later.
    Conflict,
    Coherence,
    Unknown,
}

impl Class {
    /// Each miss is in one of these.
    pub const MISSES: [Self; 4] = [Self::Cold, Self::Evicted, Self::Coherence, Self::Unknown];
}

const CLASSES: usize = 5;

/// In a tree, the counters of a pair are the misses of each cache by class.
#[inline(always)]
pub fn counter(cache: usize, class: Class) -> usize {
    (cache - 1) * CLASSES + class as usize
}

pub struct Tally {
    /// How many counters a pair has.
    width: usize,
    numbers: Memo,
    /// By number.
    pairs: Vec<(SiteId, ObjectKey)>,
    counters: Vec<u64>,
}

impl Tally {
    pub fn of_misses(tree: &Tree) -> Self {
        Self::new(tree.caches * CLASSES)
    }

    fn new(width: usize) -> Self {
        Self { width, numbers: Memo::default(), pairs: Vec::new(), counters: Vec::new() }
    }

    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self::new(self.width))
    }

    /// Where the counters of a pair start.
    #[inline(always)]
    pub fn row(&mut self, site: SiteId, object: ObjectKey) -> usize {
        let number = self.numbers.get(object.0, site, || {
            self.pairs.push((site, object));
            self.counters.resize(self.counters.len() + self.width, 0);
            self.pairs.len() as u32 - 1
        });
        number as usize * self.width
    }

    /// Adds one to a counter of a row, if a condition holds.
    #[inline(always)]
    pub fn add(&mut self, row: usize, counter: usize, condition: bool) {
        self.counters[row + counter] += u64::from(condition);
    }

    pub fn rows(&self) -> impl Iterator<Item = ((SiteId, ObjectKey), &[u64])> {
        self.pairs.iter().copied().zip(self.counters.chunks(self.width))
    }
}

/// Counts the references of the merged order: the accesses, and for each tree the further lines that
/// they touch.
pub struct Counter {
    tally: Tally,
    /// By tree, and the least of them.
    line_bits: Vec<u32>,
    least_bits: u32,
}

impl Counter {
    pub fn new(trees: &[Tree]) -> Self {
        let line_bits = Vec::from_iter(trees.iter().map(|tree| tree.line_bits));
        let least_bits = line_bits.iter().copied().min().unwrap_or(0);
        Self { tally: Tally::new(1 + trees.len()), line_bits, least_bits }
    }

    /// Counts accesses as long as their pairs are at hand, and says how many.
    #[inline(never)]
    fn count_known(&mut self, batch: &Batch, range: Range<usize>) -> usize {
        let numbers = &self.tally.numbers;
        let counters = &mut self.tally.counters[..];
        let width = self.tally.width;
        let line = 1 << self.least_bits;
        let mut done = 0;
        for (access, object) in batch.accesses[range.clone()].iter().zip(batch.objects(range)) {
            let Some(number) = numbers.recall(object.0, access.site) else { break };
            let row = number as usize * width;
            counters[row] += 1;
            if (access.address & (line - 1)) + u64::from(access.size) > line {
                for (count, &bits) in counters[row + 1..].iter_mut().zip(&self.line_bits) {
                    let (first, last) = access.lines(bits).into_inner();
                    *count += last - first;
                }
            }
            done += 1;
        }
        done
    }

    pub fn feed(&mut self, slice: &Steps) {
        for run in slice.by_thread(0..slice.runs.len()) {
            let batch = &*slice.batches[run.batch as usize];
            let mut next = run.start as usize;
            loop {
                next += self.count_known(batch, next..run.end as usize);
                if next == run.end as usize {
                    break;
                }
                // This brings the pair to hand, unless it makes the memo start afresh.
                self.tally.row(batch.accesses[next].site, batch.object(next));
            }
        }
    }

    pub fn finish(mut self) -> Counts {
        Counts::of(None, &mut self.tally)
    }
}
