//! Feeds a caller's own workers, for the library's API.

use std::num::NonZeroUsize;

use rewake_formats::trace::{Segment, Trace};

use super::{AnalyzeError, job::Consumer, schedule};
use crate::{
    Interleave, Options,
    analyses::{Subject, Worker, Workers},
    contexts::{Contexts, Regions},
    events::{Batch, Program, Slice, Source, Wants},
    objects::Catalog,
};

/// Makes a worker for each segment.
type ForSegment<'w> = &'w (dyn Fn() -> Box<dyn Worker<Batch, ()> + 'w> + Sync);
/// Makes the one worker of the recorded order.
type ForOrder<'w> = &'w (dyn Fn() -> Box<dyn Worker<Slice, ()> + 'w> + Sync);

/// The workers of one replay.
#[derive(Clone, Copy)]
pub enum Custom<'w> {
    /// They see blocks, and accesses with their values.
    BySegment(ForSegment<'w>),
    /// It sees runs of accesses with their values.
    InOrder(ForOrder<'w>),
}

impl Consumer for Custom<'_> {
    fn want(&self, wants: &mut Wants) {
        (wants.accesses, wants.values) = (true, true);
        match self {
            Self::BySegment(_) => wants.blocks = true,
            Self::InOrder(_) => wants.runs = true,
        }
    }

    fn for_segment<'a>(&'a self, _: &Subject, _: &Wants, _: &Segment) -> Workers<'a, Batch, ()> {
        if let Self::BySegment(start) = self { vec![start()] } else { Vec::new() }
    }

    fn for_order<'a>(&'a self, _: &Subject) -> Workers<'a, Slice, ()> {
        if let Self::InOrder(start) = self { vec![start()] } else { Vec::new() }
    }
}

impl Custom<'_> {
    /// Replays a trace on up to `jobs` threads.
    pub fn replay(
        self,
        trace: &Trace,
        program: &Program,
        source: &dyn Source,
        jobs: NonZeroUsize,
    ) -> Result<(), AnalyzeError> {
        let options = Options { jobs, ..Options::default() };
        let subject = Subject::new(trace, program, &options, source.has_values());
        let (contexts, order) =
            (Contexts::new(&subject, source, Regions::default()), Interleave::Recorded);
        schedule::replay(&subject, &contexts, &mut Catalog::default(), &[&self], order, &|_, _| {})
            .map(drop)
    }
}
