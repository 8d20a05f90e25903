//! What workers send to owners, and which owner has an address.

use std::{mem::take, ops::Range};

use serde::{Deserialize, Serialize};

use super::{
    findings::{Amount, Pair},
    loads, stores,
};
use crate::{
    engine::{self, Keys},
    maps::capacity_bytes,
};

pub const OWNERS: usize = if cfg!(test) { 3 } else { 32 };

/// Memory is dealt out to the owners in zones of this size. In tests, every page is one.
const ZONE: u64 = if cfg!(test) { 1 << 12 } else { 1 << 17 };

#[inline(always)]
pub fn owner_of(address: u64) -> usize {
    (address / ZONE) as usize % OWNERS
}

/// The owners of a range of bytes, each once.
pub fn owners_of(range: &Range<u64>) -> impl Iterator<Item = usize> + use<> {
    let zones = range.start / ZONE..range.end.div_ceil(ZONE);
    zones.take(OWNERS).map(|zone| zone as usize % OWNERS)
}

/// The next part of what one worker has for one owner.
#[derive(Serialize, Deserialize)]
pub struct Edges {
    pub stores: Vec<stores::Op>,
    pub loads: loads::Log,
    /// What the worker found by itself. Adding these up is too much for one core.
    pub pairs: Vec<(Pair, Amount)>,
}

impl engine::Edges for Edges {
    fn size(&self) -> usize {
        capacity_bytes(&self.stores) + self.loads.size() + capacity_bytes(&self.pairs)
    }

    fn translate(&mut self, keys: &Keys) {
        self.stores.iter_mut().for_each(|op| op.translate(keys));
        self.loads.translate(keys);
        self.pairs.iter_mut().for_each(|(pair, _)| *pair = pair.translated(keys));
    }
}

/// Empties a log into a vector without spare room. A short log keeps its memory, so it need not grow again.
pub fn take_log<T>(log: &mut Vec<T>) -> Vec<T> {
    const KEPT_SIZE: usize = 64 << 10;
    let mut taken = Vec::new();
    if capacity_bytes(log) <= KEPT_SIZE {
        taken.reserve_exact(log.len());
        taken.append(log);
    } else {
        taken = take(log);
        taken.shrink_to_fit();
    }
    taken
}
