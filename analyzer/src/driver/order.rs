//! The two merged orders, and which analyses share a replay.

use std::sync::Arc;

use rewake_formats::trace::TraceError;

use super::{
    job::Consumer,
    merge::{Merger, Timed},
    uniform::RoundRobin,
};
use crate::{
    Interleave,
    analyses::Subject,
    events::{Batch, Slice, Wants},
};

/// Divides jobs among replays. Only a job that needs the other order costs a second one.
pub fn passes<'j>(
    subject: &Subject,
    jobs: Vec<&'j dyn Consumer>,
) -> Vec<(Interleave, Vec<&'j dyn Consumer>)> {
    let chosen = subject.options.interleave;
    if chosen == Interleave::Recorded || !jobs.iter().any(|job| job.is_interleaved()) {
        return vec![(Interleave::Recorded, jobs)];
    }
    if jobs.iter().all(|job| job.is_interleaved() || job.for_order(subject).is_empty()) {
        return vec![(chosen, jobs)];
    }
    let (interleaved, others) = jobs.into_iter().partition(|job| job.is_interleaved());
    vec![(Interleave::Recorded, others), (chosen, interleaved)]
}

/// What turns batches into slices.
pub enum Order<'t> {
    Recorded(Merger<'t>),
    Uniform(RoundRobin<'t>),
}

impl<'t> Order<'t> {
    /// Asks for the columns that an order is made from.
    pub fn want(order: Interleave, wants: &mut Wants) {
        if order == Interleave::Uniform {
            (wants.accesses, wants.blocks, wants.calls) = (true, true, true);
        }
    }

    pub fn new(
        order: Interleave,
        subject: &Subject<'t>,
        segments: &'t [Timed<'t>],
        with_runs: bool,
    ) -> Self {
        match order {
            Interleave::Recorded => {
                Self::Recorded(Merger::new(subject.trace, segments, subject.cut, with_runs))
            }
            Interleave::Uniform => Self::Uniform(RoundRobin::new(subject, segments)),
        }
    }

    /// The index of the segment whose next batch is needed; none when all is merged.
    pub fn needs(&self) -> Option<usize> {
        match self {
            Self::Recorded(merger) => merger.needs(),
            Self::Uniform(merger) => merger.needs(),
        }
    }

    /// Takes the batch that was needed, and merges until it needs another.
    pub fn supply(&mut self, batch: Arc<Batch>, last: bool) -> Result<Slice, TraceError> {
        match self {
            Self::Recorded(merger) => merger.supply(batch, last),
            Self::Uniform(merger) => merger.supply(batch, last),
        }
    }

    /// What a user should know of the order, once all is merged.
    pub fn warnings(&self) -> Vec<String> {
        match self {
            Self::Recorded(_) => Vec::new(),
            Self::Uniform(merger) => merger.warnings(),
        }
    }
}
