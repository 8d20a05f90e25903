//! What a shard leaves for `merge`, so that pairs across its edges are found.
//!
//! A shard starts with an empty shadow. So it logs the first touch of each byte, and whatever else
//! could change the shadow of earlier shards. At its end it saves what its own shadow holds. Joining
//! plays that log on the past, which finds the missing pairs, and then lays the saved shadow over it.

use std::ops::Range;

use rewake_formats::trace::{SpaceId, ThreadId};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use super::{findings::Findings, loads, pages, stores};
use crate::engine::Keys;

#[derive(Default, Serialize, Deserialize)]
pub struct Edges {
    pub stores: stores::Edges,
    /// A thread that is here twice has the earlier part first.
    pub loads: Vec<(ThreadId, loads::Edge)>,
    /// The shadows of all shards that have been joined.
    #[serde(skip)]
    pub past_stores: (stores::Writers, FxHashMap<SpaceId, stores::Writes>),
    #[serde(skip)]
    pub past_loads: FxHashMap<ThreadId, loads::Past>,
}

impl Edges {
    /// Each of the two workers has only its own.
    pub fn merge(&mut self, other: Self) {
        self.loads.extend(other.loads);
        if !other.stores.spaces.is_empty() {
            self.stores = other.stores;
        }
    }

    pub fn translate(&mut self, keys: &Keys) {
        self.stores.translate(keys);
        self.loads.iter_mut().for_each(|(_, edge)| edge.translate(keys));
    }

    /// Goes on with the next shard, and adds the pairs that end in it.
    pub fn join(&mut self, later: Self, findings: &mut Findings) {
        later.stores.join(&mut self.past_stores.0, &mut self.past_stores.1, findings);
        for (thread, edge) in later.loads {
            edge.join(self.past_loads.entry(thread).or_default(), findings);
        }
    }
}

/// Something that happens to all bytes of a range. Doing it to the past again changes nothing.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Sweep {
    Retire(Range<u64>),
    /// A range of pages.
    Unmap(Range<u64>),
    KernelRead(Range<u64>),
}

impl Sweep {
    pub const FORGET: Self = Self::Unmap(pages::ALL);
}

/// The sweeps that are in a log, so that it does not grow with their repeats.
#[derive(Default)]
pub struct Swept(FxHashSet<Sweep>);

impl Swept {
    pub fn if_new(&mut self, sweep: Sweep) -> Option<Sweep> {
        self.0.insert(sweep.clone()).then_some(sweep)
    }
}
