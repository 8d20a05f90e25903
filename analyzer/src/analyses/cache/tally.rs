//! Counters for each pair of a site and an object.

use rewake_formats::trace::SiteId;
use rustc_hash::FxHashMap;

use crate::events::ObjectKey;

const RECENT: usize = 1 << 13;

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
    #[inline]
    pub fn row(&mut self, site: SiteId, object: ObjectKey) -> &mut [u64] {
        let pair = u64::from(site.0) | (object.index() as u64) << 32;
        // Neighbouring sites run together, so they get neighbouring slots.
        let slot = site.index().wrapping_add(object.index().wrapping_mul(2531)) % RECENT;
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
