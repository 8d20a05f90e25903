//! Counters for each pair of a site and an object.

use std::ops::Range;

use rewake_formats::trace::SiteId;

use super::Counts;
use crate::{
    analyses::Worker,
    events::{Batch, ObjectKey, Slice},
    maps::Memo,
};

pub struct Tally {
    /// How many counters a pair has.
    width: usize,
    numbers: Memo,
    /// By number.
    pairs: Vec<(SiteId, ObjectKey)>,
    counters: Vec<u64>,
}

impl Tally {
    pub fn new(width: usize) -> Self {
        Self { width, numbers: Memo::default(), pairs: Vec::new(), counters: Vec::new() }
    }

    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self::new(self.width))
    }

    /// The counters of a pair, followed by those of others.
    #[inline(always)]
    pub fn row(&mut self, site: SiteId, object: ObjectKey) -> &mut [u64] {
        let number = self.numbers.get(object.0, site, || {
            self.pairs.push((site, object));
            self.counters.resize(self.counters.len() + self.width, 0);
            self.pairs.len() as u32 - 1
        });
        &mut self.counters[number as usize * self.width..]
    }

    pub fn rows(&self) -> impl Iterator<Item = ((SiteId, ObjectKey), &[u64])> {
        self.pairs.iter().copied().zip(self.counters.chunks(self.width))
    }
}

/// Counts the accesses that are in the merged order.
pub struct Counter(Tally);

impl Default for Counter {
    fn default() -> Self {
        Self(Tally::new(1))
    }
}

/// Counts accesses as long as their pairs are at hand, and says how many.
#[inline(never)]
fn count_known(numbers: &Memo, counters: &mut [u64], batch: &Batch, range: &Range<usize>) -> usize {
    let accesses = batch.accesses[range.clone()].iter().zip(batch.objects(range.clone()));
    let known = accesses.map_while(|(access, object)| numbers.recall(object.0, access.site));
    known.inspect(|&number| counters[number as usize] += 1).count()
}

impl Worker<Slice, Counts> for Counter {
    fn feed(&mut self, slice: &Slice) {
        for run in slice.by_thread(0..slice.runs.len()) {
            let (batch, mut rest) =
                (&*slice.batches[run.batch as usize], run.start as usize..run.end as usize);
            while let known = count_known(&self.0.numbers, &mut self.0.counters, batch, &rest)
                && let Some(index) = rest.nth(known)
            {
                self.0.row(batch.accesses[index].site, batch.object(index))[0] += 1;
            }
        }
    }

    fn harvest(&mut self) -> Counts {
        Counts::of(None, &mut self.0)
    }

    fn finish(mut self: Box<Self>) -> Counts {
        self.harvest()
    }
}
