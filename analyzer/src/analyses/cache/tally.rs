//! Counters for each pair of a site and an object.

use rewake_formats::trace::SiteId;
use rustc_hash::FxHashMap;

use super::Counts;
use crate::{
    analyses::Worker,
    events::{ObjectKey, Slice},
};

const RECENT: usize = 1 << 13;

/// A pair as one word, and its slot among the recent ones. Neighbouring sites run together, so they
/// get neighbouring slots.
#[inline(always)]
fn place(site: SiteId, object: ObjectKey) -> (u64, usize) {
    let pair = u64::from(site.0) + u64::from(object.0) * (1 << 33 | 2531);
    (pair, pair as usize % RECENT)
}

pub struct Tally {
    /// How many counters a pair has.
    width: usize,
    /// A pair as one word, and where its counters start.
    recent: Box<[(u64, usize); RECENT]>,
    starts: FxHashMap<(SiteId, ObjectKey), usize>,
    counters: Vec<u64>,
}

impl Tally {
    pub fn new(width: usize) -> Self {
        let recent = Box::new([(u64::MAX, 0); RECENT]);
        Self { width, recent, starts: FxHashMap::default(), counters: Vec::new() }
    }

    /// The counters of a pair, followed by those of others.
    #[inline(always)]
    pub fn row(&mut self, site: SiteId, object: ObjectKey) -> &mut [u64] {
        let (pair, slot) = place(site, object);
        if self.recent[slot].0 != pair {
            self.recent[slot] = (pair, self.find(site, object));
        }
        &mut self.counters[self.recent[slot].1..]
    }

    pub fn rows(&self) -> impl Iterator<Item = ((SiteId, ObjectKey), &[u64])> {
        self.starts.iter().map(|(&pair, &start)| (pair, &self.counters[start..][..self.width]))
    }

    #[inline(never)]
    fn find(&mut self, site: SiteId, object: ObjectKey) -> usize {
        *self.starts.entry((site, object)).or_insert_with(|| {
            self.counters.resize(self.counters.len() + self.width, 0);
            self.counters.len() - self.width
        })
    }
}

/// Counts the accesses that are in the merged order. It is a faster [`Tally`] with one counter.
pub struct Counter {
    /// A pair as one word, and its count that is not yet in the tally.
    recent: [(u64, u64); RECENT],
    owners: Box<[(SiteId, ObjectKey); RECENT]>,
    tally: Tally,
}

impl Default for Counter {
    fn default() -> Self {
        let owners = Box::new([(SiteId(0), ObjectKey(0)); RECENT]);
        Self { recent: [(0, 0); RECENT], owners, tally: Tally::new(1) }
    }
}

impl Counter {
    #[cold]
    fn hand_over(&mut self, slot: usize, new: (SiteId, ObjectKey)) {
        let (site, object) = std::mem::replace(&mut self.owners[slot], new);
        if let (_, count @ 1..) =
            std::mem::replace(&mut self.recent[slot], (place(new.0, new.1).0, 0))
        {
            let start = self.tally.find(site, object);
            self.tally.counters[start] += count;
        }
    }
}

impl Worker<Slice, Counts> for Counter {
    fn feed(&mut self, slice: &Slice) {
        for run in slice.by_thread(0..slice.runs.len()) {
            let (batch, accesses) = slice.accesses(run);
            for (access, object) in
                accesses.iter().zip(batch.objects(run.start as usize..run.end as usize))
            {
                let (pair, slot) = place(access.site, object);
                if self.recent[slot].0 != pair {
                    self.hand_over(slot, (access.site, object));
                }
                self.recent[slot].1 += 1;
            }
        }
    }

    fn finish(mut self: Box<Self>) -> Counts {
        (0..RECENT).for_each(|slot| self.hand_over(slot, <_>::default()));
        Counts::of(None, self.tally)
    }
}
