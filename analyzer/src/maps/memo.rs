//! Remembers a number for each site under each key, such as a context or an object.

use rewake_formats::trace::SiteId;
use rustc_hash::FxHashMap;

/// The cache starts small, since each thread may have one.
const ENTRIES: (usize, usize) = (1 << 11, 1 << 17);
/// It doubles when it has missed this often for each of its entries.
const PATIENCE: usize = 8;

/// A direct-mapped cache, which every access can ask.
pub struct RecentNumbers {
    entries: Vec<Entry>,
    misses: usize,
}

/// A key and a site as one word, and their number.
#[derive(Clone, Copy)]
#[repr(C, packed(4))]
struct Entry(u64, u32);

/// No site has the greatest id.
const FREE: Entry = Entry(u64::MAX, 0);

impl Default for RecentNumbers {
    fn default() -> Self {
        Self { entries: vec![FREE; ENTRIES.0], misses: 0 }
    }
}

impl RecentNumbers {
    /// The number of a pair, if it is at hand. A loop that needs nothing else has no call in it.
    #[inline(always)]
    pub fn recall(&self, key: u32, site: SiteId) -> Option<u32> {
        let (slot, pair) = self.place(key, site);
        let &Entry(known, number) = self.entries.get(slot)?;
        (known == pair).then_some(number)
    }

    /// Keeps a number that it lacked.
    #[inline]
    pub fn put(&mut self, key: u32, site: SiteId, number: u32) {
        self.misses += 1;
        if self.misses > PATIENCE * self.entries.len() && self.entries.len() < ENTRIES.1 {
            self.entries = vec![FREE; 2 * self.entries.len()];
            self.misses = 0;
        }
        let (slot, pair) = self.place(key, site);
        self.entries[slot] = Entry(pair, number);
    }

    /// A pair's slot, and the pair as one word. The sites of one loop stay neighbours.
    #[inline(always)]
    fn place(&self, key: u32, site: SiteId) -> (usize, u64) {
        let slot = (key.wrapping_mul(0x9e37_79b9) >> 15).wrapping_add(site.0) as usize;
        (slot & (self.entries.len() - 1), u64::from(key) << 32 | u64::from(site.0))
    }
}

/// A hash table with such a cache before it.
#[derive(Default)]
pub struct Memo {
    recent: RecentNumbers,
    all: FxHashMap<(u32, SiteId), u32>,
}

impl Memo {
    /// The bytes of what it knows.
    pub fn size(&self) -> usize {
        self.all.len() * size_of::<Entry>()
    }

    /// The number of a pair, which `ask` gives the first time.
    #[inline(always)]
    pub fn get(&mut self, key: u32, site: SiteId, ask: impl FnOnce() -> u32) -> u32 {
        self.recall(key, site).unwrap_or_else(|| self.fetch(key, site, ask))
    }

    /// The same, if it is at hand.
    #[inline(always)]
    pub fn recall(&self, key: u32, site: SiteId) -> Option<u32> {
        self.recent.recall(key, site)
    }

    #[cold]
    #[inline(never)]
    fn fetch(&mut self, key: u32, site: SiteId, ask: impl FnOnce() -> u32) -> u32 {
        let number = *self.all.entry((key, site)).or_insert_with(ask);
        self.recent.put(key, site, number);
        number
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_pair_keeps_its_number_and_is_asked_for_once() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut numbers = FxHashMap::default();
        let mut memo = Memo::default();
        for next in 0..200_000 {
            let key = random.u32(..40);
            let site = SiteId(random.u32(..500));
            let expected = *numbers.entry((key, site)).or_insert(next);
            assert_eq!(memo.get(key, site, || next), expected);
            assert_eq!(memo.recall(key, site), Some(expected));
        }
    }
}
