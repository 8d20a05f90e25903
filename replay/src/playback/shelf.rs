//! Keeps the blocks that readers are done with, so that the next readers of the same code need not
//! lower them again.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rewake_formats::trace::SpaceId;

use super::blocks::Lowered;
use crate::events::Wants;

/// What the readers of one shelf have in common.
#[derive(PartialEq)]
pub struct Purpose {
    pub space: SpaceId,
    pub mirror_bits: u8,
    pub wants: Wants,
}

/// Each lasts as long as a reader or a snapshot has it.
#[derive(Default)]
pub struct Shelves(Mutex<Vec<(Purpose, Weak<Shelf>)>>);

impl Shelves {
    pub fn get(&self, purpose: Purpose) -> Arc<Shelf> {
        let mut all = self.0.lock();
        let known = all.iter().rfind(|known| known.0 == purpose);
        known.and_then(|known| known.1.upgrade()).unwrap_or_else(|| {
            let shelf = Arc::<Shelf>::default();
            all.retain(|known| known.1.strong_count() > 0);
            all.push((purpose, Arc::downgrade(&shelf)));
            shelf
        })
    }
}

/// Those for all columns, and those for skimming.
#[derive(Default)]
pub struct Shelf([Mutex<Vec<Lowered>>; 2]);

impl Shelf {
    /// Compiled blocks count on code that lasts from their version on, so they cannot go back.
    pub fn take(&self, skims: bool, version: u32) -> Option<Lowered> {
        let mut spare = self.0[usize::from(skims)].lock();
        let index = spare.iter().rposition(|lowered| lowered.version <= version)?;
        Some(spare.remove(index))
    }

    pub fn put(&self, skims: bool, lowered: Lowered) {
        self.0[usize::from(skims)].lock().push(lowered);
    }
}
