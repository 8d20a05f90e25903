//! Remembers a number for each site under each key, such as a context or an object.

use rewake_formats::trace::SiteId;
use rustc_hash::FxHashMap;

/// The cache starts small, since each thread may have one.
const RECENT: (usize, usize) = (1 << 11, 1 << 17);
/// It doubles when it has missed this often for each of its entries.
const PATIENCE: usize = 16;

/// Every access asks, so a direct-mapped cache stands before the hash table.
pub struct Memo {
    /// A key and a site as one word, and their number.
    recent: Vec<Entry>,
    misses: usize,
    all: FxHashMap<u64, u32>,
}

#[derive(Clone, Copy)]
#[repr(C, packed(4))]
struct Entry(u64, u32);

/// No site has the greatest id.
const FREE: Entry = Entry(u64::MAX, 0);

impl Default for Memo {
    fn default() -> Self {
        Self { recent: vec![FREE; RECENT.0], misses: 0, all: FxHashMap::default() }
    }
}

impl Memo {
    /// The number of a pair, which `ask` gives the first time.
    #[inline(always)]
    pub fn get(&mut self, key: u32, site: SiteId, ask: impl FnOnce() -> u32) -> u32 {
        // The sites of one loop are neighbours, and stay so here.
        let slot = (key.wrapping_mul(0x9e37_79b9) >> 15).wrapping_add(site.0) as usize;
        let (slot, pair) =
            (slot & (self.recent.len() - 1), u64::from(key) << 32 | u64::from(site.0));
        let Entry(known, number) = self.recent[slot];
        if known == pair { number } else { self.replace(slot, pair, ask) }
    }

    #[cold]
    #[inline(never)]
    fn replace(&mut self, slot: usize, pair: u64, ask: impl FnOnce() -> u32) -> u32 {
        let number = *self.all.entry(pair).or_insert_with(ask);
        self.recent[slot] = Entry(pair, number);
        self.misses += 1;
        if self.misses > PATIENCE * self.recent.len() && self.recent.len() < RECENT.1 {
            (self.recent, self.misses) = (vec![FREE; 2 * self.recent.len()], 0);
        }
        number
    }
}
