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
    /// How many pairs it knows.
    pub fn len(&self) -> usize {
        self.all.len()
    }

    /// The number of a pair, which `ask` gives the first time.
    #[inline(always)]
    pub fn get(&mut self, key: u32, site: SiteId, ask: impl FnOnce() -> u32) -> u32 {
        self.recall(key, site).unwrap_or_else(|| self.replace(self.place(key, site), ask))
    }

    /// The number of a pair, if it is at hand. A loop that needs nothing else has no call in it.
    #[inline(always)]
    pub fn recall(&self, key: u32, site: SiteId) -> Option<u32> {
        let (slot, pair) = self.place(key, site);
        let &Entry(known, number) = self.recent.get(slot)?;
        (known == pair).then_some(number)
    }

    /// A pair's slot, and the pair as one word. The sites of one loop stay neighbours.
    #[inline(always)]
    fn place(&self, key: u32, site: SiteId) -> (usize, u64) {
        let slot = (key.wrapping_mul(0x9e37_79b9) >> 15).wrapping_add(site.0) as usize;
        (slot & (self.recent.len() - 1), u64::from(key) << 32 | u64::from(site.0))
    }

    #[cold]
    #[inline(never)]
    fn replace(&mut self, (slot, pair): (usize, u64), ask: impl FnOnce() -> u32) -> u32 {
        let number = *self.all.entry(pair).or_insert_with(ask);
        self.recent[slot] = Entry(pair, number);
        self.misses += 1;
        if self.misses > PATIENCE * self.recent.len() && self.recent.len() < RECENT.1 {
            self.recent = vec![FREE; 2 * self.recent.len()];
            self.misses = 0;
        }
        number
    }
}
