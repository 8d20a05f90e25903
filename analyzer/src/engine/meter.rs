//! Counts the work that is done, for whoever waits for a run.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The parts of a run, in their order. Some runs lack some.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Activity {
    /// Opening the trace and skimming it. Its work is not counted.
    Preparing,
    /// The pass that an estimate starts with, in instructions.
    FindingPhases,
    /// All passes of the analyses, in instructions.
    Analyzing,
    /// Giving the owners the edges of shards, in sections of those.
    Joining,
    /// Finding origins and writing tables, in tasks. More turn up on the way.
    Writing,
}

/// Is told of an activity's start, and then how much of its work is done, of how much. Threads may
/// tell it out of order.
pub type Progress<'a> = &'a (dyn Fn(Activity, u64, u64) + Sync);

/// The count for one activity.
pub struct Meter<'a> {
    progress: Progress<'a>,
    activity: Activity,
    done: AtomicU64,
    total: AtomicU64,
}

impl<'a> Meter<'a> {
    pub fn new(progress: Progress<'a>, activity: Activity) -> Self {
        Self { progress, activity, done: AtomicU64::new(0), total: AtomicU64::new(0) }
    }

    /// Adds to the work that there is.
    pub fn expect(&self, work: u64) {
        self.total.fetch_add(work, Relaxed);
        self.advance(0);
    }

    /// Adds to the work that is done.
    pub fn advance(&self, work: u64) {
        let done = self.done.fetch_add(work, Relaxed) + work;
        let total = self.total.load(Relaxed);
        (self.progress)(self.activity, done.min(total), total);
    }
}
