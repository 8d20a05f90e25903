//! What is summed up for each object.

use rewake_formats::trace::SiteId;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{elements::Ranges, frequent::Lowest};
use crate::{
    engine::{self, Keys},
    events::ObjectKey,
};

/// How many different values and strides, and how many different contents, an object keeps counts of.
const NUMBERS: usize = 1 << 8;
const CONTENTS: usize = 1 << 14;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub blocks: u64,
    pub bytes: u64,
    pub largest_block: u64,
    /// The blocks that were not seen from birth to death.
    pub incomplete: u64,
    pub accesses: u64,
    pub loads: u64,
    pub stores: u64,
    pub untouched: u64,
    pub zero: u64,
    /// The bytes that something outside may have written, and the total size of all loads.
    pub written_outside: u64,
    pub loaded: u64,
    pub ranges: Ranges,
    /// The elements that typed accesses read or wrote, and the frequent ones by [`rank`].
    pub values: u64,
    pub frequent_values: Lowest<(u32, u64), NUMBERS>,
    /// The steps of each site within a block, by their length and whether they go down.
    pub strides: Lowest<(u64, bool), NUMBERS>,
    /// The long steps that land far from the thread's latest accesses.
    pub scattered: u64,
    /// Blocks by the hash of their last contents, and their size.
    pub contents: Lowest<(u64, u64), CONTENTS>,
    pub sites: FxHashMap<SiteId, Reach>,
}

/// The offsets that one site accesses in an object's blocks.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reach {
    pub accesses: u64,
    pub lowest: u64,
    /// The greatest common divisor of their differences; 0 if there is only one.
    pub period: u64,
    /// The size of the widest access.
    pub size: u64,
}

impl Reach {
    #[inline]
    fn merge(&mut self, other: Self) {
        self.period = gcd(gcd(self.lowest.abs_diff(other.lowest), self.period), other.period);
        self.accesses += other.accesses;
        (self.lowest, self.size) = (self.lowest.min(other.lowest), self.size.max(other.size));
    }
}

impl Usage {
    #[inline]
    pub fn reach(&mut self, site: SiteId, reach: Reach) {
        self.sites.entry(site).and_modify(|known| known.merge(reach)).or_insert(reach);
    }

    pub fn merge(&mut self, other: Self) {
        self.blocks += other.blocks;
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.largest_block = self.largest_block.max(other.largest_block);
        self.incomplete += other.incomplete;
        self.accesses += other.accesses;
        self.loads += other.loads;
        self.stores += other.stores;
        self.untouched = self.untouched.saturating_add(other.untouched);
        self.zero += other.zero;
        self.written_outside = self.written_outside.saturating_add(other.written_outside);
        self.loaded += other.loaded;
        self.ranges.merge(&other.ranges);
        self.values += other.values;
        self.frequent_values.add(other.frequent_values.counts());
        self.strides.add(other.strides.counts());
        self.scattered += other.scattered;
        self.contents.add(other.contents.counts());
        other.sites.into_iter().for_each(|(site, reach)| self.reach(site, reach));
    }
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usages(pub FxHashMap<ObjectKey, Usage>);

impl engine::Counts for Usages {
    fn merge(&mut self, other: Self) {
        other.0.into_iter().for_each(|(key, usage)| self.0.entry(key).or_default().merge(usage));
    }

    fn translate(&mut self, keys: &Keys) {
        for (key, usage) in std::mem::take(&mut self.0) {
            self.0.entry(keys.object(key)).or_default().merge(usage);
        }
    }
}

/// A value's bits, after a measure that is low for round numbers of any type. Those are kept longest.
pub fn rank(bits: u64) -> (u32, u64) {
    ((bits ^ bits << 1).count_ones(), bits)
}

#[inline]
pub fn gcd(mut a: u64, mut b: u64) -> u64 {
    while b != 0 {
        // Most periods are powers of two, and a division would take most of an access's time.
        (a, b) = (b, if b.is_power_of_two() { a & (b - 1) } else { a % b });
    }
    a
}
