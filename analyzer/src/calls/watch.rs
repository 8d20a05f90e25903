//! Tells an analysis that walks blocks where one call of a function came from, and when it ends.

use rewake_formats::trace::SiteId;

use crate::events::{Batch, ContextKey};

/// It watches one call at a time, through the batches of one segment. They must not be skimmed.
pub struct Watch {
    /// That of the call's frame.
    depth: Option<u32>,
    /// How many of the batch's blocks have run when it ends, if it does so in the batch.
    end: usize,
    /// A change of the batch's stack that has been passed.
    change: usize,
}

const NEVER: usize = usize::MAX;

impl Default for Watch {
    fn default() -> Self {
        Self { depth: None, end: NEVER, change: 0 }
    }
}

impl Watch {
    pub fn is_running(&self) -> bool {
        self.depth.is_some()
    }

    /// Starts on the next batch. The call may end before its first block.
    pub fn begin(&mut self, batch: &Batch) {
        self.change = 0;
        self.find_end(batch);
    }

    /// Watches the function that a block starts. Returns the call or tail call that led there, with its
    /// context, if that was recorded.
    pub fn enter(&mut self, batch: &Batch, block: usize) -> Option<(SiteId, ContextKey)> {
        self.change = batch.change_at(self.change, block as u32);
        self.depth = Some(batch.stack[self.change].depth);
        self.find_end(batch);
        Some((batch.last_call(self.change)?, batch.caller_context(self.change)))
    }

    /// Whether the call ends once so many of the batch's blocks have run. It is then forgotten.
    #[inline(always)]
    pub fn ends_after(&mut self, blocks: usize) -> bool {
        let ends = blocks >= self.end;
        if ends {
            self.depth = None;
            self.end = NEVER;
        }
        ends
    }

    fn find_end(&mut self, batch: &Batch) {
        let end = self.depth.and_then(|depth| batch.end_of_frame(self.change, depth));
        self.end = end.map_or(NEVER, |end| batch.stack[end].block as usize);
    }
}
