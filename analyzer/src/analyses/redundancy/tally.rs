//! Counts findings by pair of points.

use rustc_hash::FxHashMap;

use super::{Amount, Findings, Kind, Match, Pair, bytes::Owner};
use crate::events::PointKey;

const RECENT_BITS: u32 = 12;

/// The counts of one kind and match. Half of all loads can be findings, so a direct-mapped cache
/// stands before the hash table.
pub struct Tally {
    recent: Box<[(u64, Amount); 1 << RECENT_BITS]>,
    all: FxHashMap<u64, Amount>,
}

impl Default for Tally {
    fn default() -> Self {
        Self { recent: Box::new([Default::default(); _]), all: FxHashMap::default() }
    }
}

impl Tally {
    #[inline]
    pub fn add(&mut self, point: PointKey, other: Owner, count: u64, bytes: u64) {
        let key = u64::from(point.0) << 32 | u64::from(other.0);
        let slot = (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - RECENT_BITS)) as usize;
        if self.recent[slot].0 != key {
            self.replace(slot, key);
        }
        self.recent[slot].1 += Amount { count, bytes };
    }

    #[inline(never)]
    fn replace(&mut self, slot: usize, key: u64) {
        let (old, amount) = std::mem::replace(&mut self.recent[slot], (key, Amount::default()));
        *self.all.entry(old).or_default() += amount;
    }

    pub fn drain_into(self, findings: &mut Findings, kind: Kind, matched: Match) {
        let entries = self.recent.iter().copied().chain(self.all);
        for (key, amount) in entries.filter(|(_, amount)| amount.bytes > 0) {
            let (point, other) = (PointKey((key >> 32) as u32), Owner(key as u32).point());
            *findings.0.entry(Pair { kind, point, other, matched }).or_default() += amount;
        }
    }
}
