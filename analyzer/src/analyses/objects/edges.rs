//! What a worker tells the owners of the blocks that it does not see from birth to death.
//!
//! A block is named by its start, since live ones never overlap.

use rewake_formats::trace::{SiteId, SpaceId, ThreadId};
use serde::{Deserialize, Serialize};

use super::{
    account::{Account, Upsets},
    blocks::Block,
    contents::Line,
};
use crate::{
    engine::{self, Keys, Outbox},
    events::ObjectKey,
    maps::{capacity_bytes, mix},
};

pub const OWNERS: usize = 16;
/// Blocks that start in one aligned range of this size have one owner, so that they share its pages.
const GRAIN: u64 = 1 << 16;

/// How many of a thread's latest accesses decide whether a step is scattered.
pub const LATEST: usize = 16;

/// Whether a step between two addresses leaves its cache line. Such a step is scattered unless it
/// lands as near as that to one of the thread's latest accesses.
#[inline]
pub fn is_far(from: u64, to: u64) -> bool {
    from.abs_diff(to) >= 64
}

/// For one owner and address space. The fields take effect in their order.
#[derive(Default, Serialize, Deserialize)]
pub struct Edges {
    pub space: SpaceId,
    pub landings: Vec<Landing>,
    /// By address. They hold only bytes of the owner's blocks.
    pub lines: Vec<(u64, Line)>,
    pub accounts: Vec<(u64, Account)>,
    /// Each with the upsets that the worker had seen by then.
    pub deaths: Vec<(Block, Upsets)>,
    pub trails: Vec<Trail>,
    pub ended_threads: Vec<ThreadId>,
    pub upsets: Upsets,
    pub ends_space: bool,
}

/// An access whose step depends on what its thread did before the slice.
#[derive(Serialize, Deserialize)]
pub struct Landing {
    pub thread: ThreadId,
    /// Its site, if it is that one's first in the slice. If not, its step is far, and is counted.
    pub first_of: Option<SiteId>,
    pub block: u64,
    pub object: ObjectKey,
    pub address: u64,
    /// Whether it is far from those of the thread's latest accesses that the worker saw, and how many
    /// others there are.
    pub is_apart: bool,
    pub unseen: usize,
}

/// Where a slice leaves a thread.
#[derive(Clone, Serialize, Deserialize)]
pub struct Trail {
    pub thread: ThreadId,
    /// The sites that accessed any block.
    pub moved: Vec<SiteId>,
    /// Those that were last in one of the owner's live blocks.
    pub stops: Vec<Stop>,
    /// The addresses of its latest accesses outside stacks, oldest first.
    pub latest: Vec<u64>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Stop {
    pub site: SiteId,
    pub block: u64,
    pub address: u64,
}

impl Edges {
    fn is_empty(&self) -> bool {
        engine::Edges::size(self) == 0 && self.upsets == Upsets::default() && !self.ends_space
    }
}

impl engine::Edges for Edges {
    fn size(&self) -> usize {
        let of_trail = |trail: &Trail| {
            capacity_bytes(&trail.moved)
                + capacity_bytes(&trail.stops)
                + capacity_bytes(&trail.latest)
        };
        capacity_bytes(&self.landings)
            + capacity_bytes(&self.lines)
            + capacity_bytes(&self.accounts)
            + capacity_bytes(&self.deaths)
            + capacity_bytes(&self.trails)
            + self.trails.iter().map(of_trail).sum::<usize>()
            + capacity_bytes(&self.ended_threads)
    }

    fn translate(&mut self, keys: &Keys) {
        let landings = self.landings.iter_mut().map(|landing| &mut landing.object);
        let deaths = self.deaths.iter_mut().map(|(block, _)| &mut block.object);
        landings.chain(deaths).for_each(|object| *object = keys.object(*object));
    }
}

/// An address space's edges that have not gone out yet, by owner.
#[derive(Default)]
pub struct Mail(pub [Edges; OWNERS]);

pub fn owner_of(block: u64) -> usize {
    mix(0, block / GRAIN) as usize % OWNERS
}

impl Mail {
    pub fn about(&mut self, block: &Block) -> &mut Edges {
        &mut self.0[owner_of(block.start)]
    }

    pub fn size(&self) -> usize {
        self.0.iter().map(engine::Edges::size).sum()
    }

    pub fn send(&mut self, space: SpaceId, outbox: &mut Outbox<Edges>) {
        for (owner, edges) in self.0.iter_mut().enumerate().filter(|(_, it)| !it.is_empty()) {
            edges.lines.shrink_to_fit();
            edges.accounts.shrink_to_fit();
            outbox.push((owner, Edges { space, ..std::mem::take(edges) }));
        }
    }
}
