//! What the workers count.

use std::{hash::Hash, ops::AddAssign};

use rewake_formats::trace::{SiteId, ThreadId};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use super::rule::Held;
use crate::{
    engine::{self, Keys},
    events::{Block, ContextKey},
    origin::Writes,
};

/// Where something ran.
pub type Scope = (ContextKey, ThreadId);

/// What held at each checked operation of a block, in one execution.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Set {
    /// A byte for each of the first operations, lowest first. Nothing held at any others.
    Short(u64),
    Long(Box<[Held]>),
}

impl Set {
    /// The most operations in a short set.
    pub const SHORT: usize = 8;

    /// What held at the operation with this index.
    pub fn held(&self, index: usize) -> Held {
        match self {
            Self::Short(word) => word.to_le_bytes().get(index).copied().unwrap_or(0),
            Self::Long(bytes) => bytes[index],
        }
    }
}

/// A block that ran with one set.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Variant {
    pub first: SiteId,
    pub length: u32,
    pub set: Set,
}

impl Variant {
    pub fn new(Block { first, length }: Block, set: Set) -> Self {
        Self { first, length, set }
    }

    pub fn block(&self) -> Block {
        Block { first: self.first, length: self.length }
    }
}

/// One condition of one operation: what a guard would test.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Cause {
    pub site: SiteId,
    /// If the operation is a call, the first site of the function.
    pub entry: Option<SiteId>,
    /// The condition's number in the rule.
    pub number: u8,
}

/// How often a cause was a root, and what that saved.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub trivial: u64,
    /// The lanes in which it held while others were not trivial.
    pub stray_lanes: u64,
    pub expected: u64,
    pub heavy: u64,
    pub chained: u64,
    pub sliced: u64,
    pub combined: u64,
    /// What the trivial executions still pay: accesses that stay, and tests of other conditions.
    pub overhead: u64,
}

impl Tally {
    pub fn add(&mut self, other: &Self, times: u64) {
        self.trivial += other.trivial * times;
        self.stray_lanes += other.stray_lanes * times;
        self.expected += other.expected * times;
        self.heavy += other.heavy * times;
        self.chained += other.chained * times;
        self.sliced += other.sliced * times;
        self.combined += other.combined * times;
        self.overhead += other.overhead * times;
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.add(&other, 1);
    }
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Findings {
    /// The executions of blocks with checked operations, whose worth is not known yet.
    pub variants: FxHashMap<(Variant, Scope), u64>,
    /// The calls of math functions, by the call and the function's first site.
    pub calls: FxHashMap<(SiteId, SiteId, Scope), u64>,
    pub tallies: FxHashMap<(Cause, Scope), Tally>,
    /// How often a cause made each other site dead.
    pub dead: FxHashMap<(Cause, SiteId), u64>,
    /// The trivial executions that `tallies` accounts for, roots or not.
    pub trivial: u64,
    /// Each block's last site with every site that ran next.
    pub transfers: FxHashSet<(SiteId, SiteId)>,
    /// The cost of all that each thread ran.
    pub costs: FxHashMap<ThreadId, u64>,
    /// For the origin search.
    pub stores: Writes,
}

impl engine::Counts for Findings {
    fn merge(&mut self, other: Self) {
        add_all(&mut self.variants, other.variants);
        add_all(&mut self.calls, other.calls);
        add_all(&mut self.tallies, other.tallies);
        add_all(&mut self.dead, other.dead);
        add_all(&mut self.costs, other.costs);
        self.trivial += other.trivial;
        self.transfers.extend(other.transfers);
        self.stores.merge(other.stores);
    }

    fn scale(&mut self, factor: u64) {
        let counts = self
            .variants
            .values_mut()
            .chain(self.calls.values_mut())
            .chain(self.dead.values_mut())
            .chain(self.costs.values_mut());
        counts.chain([&mut self.trivial]).for_each(|count| *count *= factor);
        for tally in self.tallies.values_mut() {
            let once = std::mem::take(tally);
            tally.add(&once, factor);
        }
    }

    fn translate(&mut self, keys: &Keys) {
        replace(&mut self.variants, |key| &mut key.1.0, keys);
        replace(&mut self.calls, |key| &mut key.2.0, keys);
        replace(&mut self.tallies, |key| &mut key.1.0, keys);
    }
}

pub fn add_all<K: Eq + Hash, V: Default + AddAssign>(
    sums: &mut FxHashMap<K, V>,
    terms: impl IntoIterator<Item = (K, V)>,
) {
    terms.into_iter().for_each(|(key, term)| *sums.entry(key).or_default() += term);
}

fn replace<K: Eq + Hash, V: Default + AddAssign>(
    sums: &mut FxHashMap<K, V>,
    context: fn(&mut K) -> &mut ContextKey,
    keys: &Keys,
) {
    for (mut key, term) in std::mem::take(sums) {
        *context(&mut key) = keys.context(*context(&mut key));
        *sums.entry(key).or_default() += term;
    }
}
