//! The site of each point, for those that ask while points are still being added.

use std::sync::{
    OnceLock,
    atomic::{AtomicU32, Ordering::Relaxed},
};

use rewake_formats::trace::SiteId;

use crate::events::PointKey;

const CHUNK: usize = 1 << 14;

pub struct PointSites {
    /// The keys below this are the root's, and equal their sites' ids.
    root_keys: u32,
    chunks: Box<[OnceLock<Box<[AtomicU32]>>]>,
}

impl PointSites {
    pub(super) fn new(root_keys: u32) -> Self {
        let chunks = (0..(PointKey::LIMIT as usize).div_ceil(CHUNK)).map(|_| OnceLock::new());
        Self { root_keys, chunks: chunks.collect() }
    }

    /// Notes a new point, before anyone has its key. One past the limit ends the run anyway.
    pub(super) fn set(&self, key: PointKey, site: SiteId) {
        let new = || (0..CHUNK).map(|_| AtomicU32::new(0)).collect();
        if let Some(chunk) = self.chunks.get(key.0 as usize / CHUNK) {
            chunk.get_or_init(new)[key.0 as usize % CHUNK].store(site.0, Relaxed);
        }
    }

    #[inline]
    pub fn site(&self, key: PointKey) -> SiteId {
        if key.0 < self.root_keys {
            return SiteId(key.0);
        }
        let chunk = self.chunks[key.0 as usize / CHUNK].get().expect("the key was given out");
        SiteId(chunk[key.0 as usize % CHUNK].load(Relaxed))
    }

    /// The point of the same site in the root's context.
    #[inline]
    pub fn at_root(&self, key: PointKey) -> PointKey {
        PointKey(self.site(key).0)
    }
}
