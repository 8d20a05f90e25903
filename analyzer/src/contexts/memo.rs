//! Remembers the tree's answers for one segment.

use rustc_hash::FxHashMap;

use crate::events::ContextKey;

const RECENT_BITS: u32 = 13;

/// A number for each pair of a context and a site. Every access asks, so a direct-mapped cache stands
/// before the hash table.
pub struct Memo {
    recent: Box<[(u64, u32); 1 << RECENT_BITS]>,
    all: FxHashMap<u64, u32>,
}

impl Default for Memo {
    fn default() -> Self {
        Self { recent: Box::new([(u64::MAX, 0); _]), all: FxHashMap::default() }
    }
}

impl Memo {
    #[inline(always)]
    pub fn get(&mut self, context: ContextKey, site: u32, ask: impl FnOnce() -> u32) -> u32 {
        // The sites of one loop are neighbours, and stay so here.
        let slot = (context.0.wrapping_mul(0x9e37_79b9) >> (32 - RECENT_BITS)).wrapping_add(site);
        let (slot, key) =
            (slot as usize % (1 << RECENT_BITS), u64::from(context.0) << 32 | u64::from(site));
        if self.recent[slot].0 != key {
            self.replace(slot, key, ask);
        }
        self.recent[slot].1
    }

    #[inline(never)]
    fn replace(&mut self, slot: usize, key: u64, ask: impl FnOnce() -> u32) {
        self.recent[slot] = (key, *self.all.entry(key).or_insert_with(ask));
    }
}
