//! Which data objects the trivial values were loaded from.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use crate::{
    events::{Batch, ObjectKey},
    objects::Tracker,
};

/// A vote whose operand came from memory.
pub struct Sighting {
    pub query: usize,
    /// How many of the batch's accesses come before it.
    pub access: u32,
    pub address: u64,
}

/// Follows the objects beside the walk. It places only the addresses of sightings.
pub struct Holders<'a> {
    pub tracker: Tracker<'a>,
    /// By query.
    votes: Vec<FxHashMap<ObjectKey, u64>>,
}

impl<'a> Holders<'a> {
    pub fn new(tracker: Tracker<'a>, queries: usize) -> Self {
        Self { tracker, votes: vec![FxHashMap::default(); queries] }
    }

    /// Counts the sightings before one of the batch's marks, and goes on to that mark.
    pub fn count(&mut self, batch: &Batch, mark: usize, sightings: &mut Vec<Sighting>) {
        for Sighting { query, access, address } in sightings.drain(..) {
            self.tracker.advance(batch, mark, access);
            *self.votes[query].entry(self.tracker.object_at(batch.space, address)).or_default() +=
                1;
        }
        self.tracker.advance(batch, mark, u32::MAX);
    }

    /// By query: the object with most sightings, if it has at least half of the `executions`.
    pub fn winners(self, executions: impl Fn(usize) -> u64) -> Vec<ObjectKey> {
        let winner = |(query, votes): (usize, FxHashMap<ObjectKey, u64>)| {
            let best = votes.into_iter().max_by_key(|&(key, count)| (count, Reverse(key)));
            best.filter(|&(_, count)| 2 * count >= executions(query)).unwrap_or_default().0
        };
        self.votes.into_iter().enumerate().map(winner).collect()
    }
}
