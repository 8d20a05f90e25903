//! The two merged orders.

mod recorded;
mod spaces;
#[cfg(test)]
mod tests;
mod uniform;

use std::sync::Arc;

use recorded::Merger;
pub use recorded::{Timed, by_start};
use rewake_formats::trace::{ThreadId, Trace, TraceError};
use uniform::RoundRobin;

use crate::{
    Interleave,
    events::{Batch, Steps},
    regions::Habits,
};

/// What turns batches into steps.
#[derive(Clone)]
pub enum Order<'t> {
    Recorded(Merger<'t>),
    Uniform(RoundRobin<'t>),
}

impl<'t> Order<'t> {
    pub fn new(
        order: Interleave,
        trace: &'t Trace,
        segments: &'t [Timed<'t>],
        with_runs: bool,
    ) -> Self {
        match order {
            Interleave::Recorded => Self::Recorded(Merger::new(trace, segments, with_runs)),
            Interleave::Uniform => Self::Uniform(RoundRobin::new(trace, segments)),
        }
    }

    /// The index of the segment whose next batch is needed; none when all is merged.
    pub fn needs(&self) -> Option<usize> {
        match self {
            Self::Recorded(merger) => merger.needs(),
            Self::Uniform(merger) => merger.needs(),
        }
    }

    /// Takes the batch that was needed, and merges until it needs another. The steps may lack their runs
    /// unless those are `wanted`.
    pub fn supply(&mut self, batch: Arc<Batch>, wanted: bool) -> Result<Steps, TraceError> {
        match self {
            Self::Recorded(merger) => merger.supply(batch),
            Self::Uniform(merger) => merger.supply(batch, wanted),
        }
    }

    /// The first access of a thread's last batch that the order has not passed; none if it is done
    /// with that batch.
    pub fn next_access(&self, thread: ThreadId) -> Option<usize> {
        match self {
            Self::Recorded(merger) => merger.next_access(thread),
            Self::Uniform(merger) => merger.next_access(thread),
        }
    }

    /// What a user should know of the order, given what the threads did.
    pub fn warnings(&self, habits: Habits) -> Vec<String> {
        match self {
            Self::Recorded(_) => Vec::new(),
            Self::Uniform(_) => uniform::warnings(habits),
        }
    }
}
