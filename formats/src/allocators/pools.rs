//! Which blocks end together: those of one of mimalloc's heaps, or of one of TBB's pools.

use std::{collections::BTreeSet, num::NonZeroU64};

use rustc_hash::FxHashMap;

/// A pool, by the address that the program knows it by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pool(NonZeroU64);

impl Pool {
    pub(super) fn at(address: u64) -> Option<Self> {
        NonZeroU64::new(address).map(Self)
    }
}

/// The pool of the last block at each address, in one address space.
#[derive(Clone, Default)]
pub struct Pools {
    by_block: FxHashMap<u64, Pool>,
    blocks: FxHashMap<Pool, BTreeSet<u64>>,
}

impl Pools {
    /// Notes the pool of a new block, or that it has none.
    pub fn set(&mut self, block: u64, pool: Option<Pool>) {
        if let Some(old) = self.by_block.remove(&block) {
            self.blocks.entry(old).or_default().remove(&block);
        }
        if let Some(pool) = pool {
            self.by_block.insert(block, pool);
            self.blocks.entry(pool).or_default().insert(block);
        }
    }

    /// Forgets a pool, and gives the addresses of its blocks. Some may have been freed.
    pub fn take(&mut self, pool: Pool) -> BTreeSet<u64> {
        let blocks = self.blocks.remove(&pool).unwrap_or_default();
        for block in &blocks {
            self.by_block.remove(block);
        }
        blocks
    }
}
