//! Batches that the scout is done with, for the readers to fill again.

use parking_lot::Mutex;

use crate::events::Batch;

/// Skimmed batches are many and small, and the others few and large. A batch keeps its memory, so in one
/// list all would come to be large.
#[derive(Default)]
pub struct Pool {
    skimmed: Mutex<Vec<Batch>>,
    detailed: Mutex<Vec<Batch>>,
}

impl Pool {
    /// An empty batch.
    pub fn take(&self, is_skimmed: bool) -> Batch {
        self.list(is_skimmed).lock().pop().unwrap_or_default()
    }

    /// Takes one that has been emptied.
    pub fn put(&self, batch: Batch) {
        self.list(batch.is_skimmed).lock().push(batch);
    }

    fn list(&self, is_skimmed: bool) -> &Mutex<Vec<Batch>> {
        if is_skimmed { &self.skimmed } else { &self.detailed }
    }
}
