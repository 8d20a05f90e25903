//! All that the playheads of one pass over a trace have in common.

use parking_lot::Mutex;
use rewake_formats::trace::ThreadId;

use super::{
    order::{self, Timed},
    plan::{Cuts, Plan},
    playhead::Playhead,
    reader::Reader,
};
use crate::{
    Interleave,
    calls::Forks,
    contexts::Contexts,
    events::{Source, SourceError, Steps, Wants},
    objects::{Allocators, Catalog},
    regions::Runtimes,
    subject::Subject,
};

/// What all passes of a run have in common: the source of events, and what provisional keys mean.
pub struct Shared<'a> {
    pub subject: &'a Subject<'a>,
    pub source: &'a dyn Source,
    pub contexts: Contexts<'a>,
    pub catalog: Mutex<Catalog>,
}

pub struct Stage<'a> {
    pub(super) shared: &'a Shared<'a>,
    pub(super) wants: Wants,
    pub(super) order: Interleave,
    /// In the order in which they start.
    pub(super) segments: Vec<Timed<'a>>,
    pub(super) forks: Forks,
    pub(super) allocators: Option<Allocators>,
    pub(super) runtimes: Option<Runtimes>,
    /// Whether the program uses any of those.
    pub(super) has_regions: bool,
    pub plan: Plan,
}

impl<'a> Stage<'a> {
    /// Prepares a pass over the whole run.
    pub fn new(shared: &'a Shared<'a>, wants: Wants, order: Interleave, cuts: Cuts) -> Self {
        Self::of_segments(shared, wants, order, order::by_start(shared.subject.trace), cuts)
    }

    pub fn subject(&self) -> &'a Subject<'a> {
        self.shared.subject
    }

    /// The columns and probes of its batches, with those that the engine reads.
    pub fn wants(&self) -> &Wants {
        &self.wants
    }

    /// A reader at the start of the segment with an index.
    pub(super) fn open(&'a self, index: usize) -> Result<Reader<'a>, SourceError> {
        let Shared { source, subject, .. } = self.shared;
        let segment = self.segments[index].segment;
        Ok(Reader::new(segment, source.open(segment, subject.program, &self.wants)?))
    }

    /// Shows `watch` the skimmed batches of some threads, in recorded order.
    pub fn skim(
        shared: &'a Shared<'a>,
        wants: Wants,
        is_chosen: impl Fn(ThreadId) -> bool,
        mut watch: impl FnMut(&Steps),
    ) -> Result<(), SourceError> {
        let mut segments = order::by_start(shared.subject.trace);
        segments.retain(|timed| is_chosen(timed.segment.thread));
        let stage = Self::of_segments(shared, wants, Interleave::Recorded, segments, Cuts::None);
        let mut playhead = Playhead::scout(&stage);
        while let Some(steps) = playhead.next(1)? {
            watch(&steps);
        }
        Ok(())
    }

    fn of_segments(
        shared: &'a Shared<'a>,
        mut wants: Wants,
        order: Interleave,
        segments: Vec<Timed<'a>>,
        cuts: Cuts,
    ) -> Self {
        let subject = shared.subject;
        let allocators = wants.objects.then(|| Allocators::new(subject));
        allocators.iter().for_each(|allocators| allocators.want(&mut wants));
        let is_uniform = order == Interleave::Uniform;
        let runtimes = (wants.regions || is_uniform).then(|| Runtimes::new(subject));
        let has_regions = runtimes.as_ref().is_some_and(Runtimes::are_used);
        let runtimes = runtimes.filter(|_| is_uniform || has_regions);
        // Who takes the next turn depends on every access.
        wants.scouts_accesses |= is_uniform;
        wants.accesses |= wants.objects || is_uniform;
        wants.blocks |= runtimes.is_some();
        wants.calls |= runtimes.is_some() || wants.contexts && subject.options.contexts;
        let plan = Plan::new(subject.trace, &segments, cuts);
        let forks = Forks::new(subject.trace);
        Self { shared, wants, order, segments, forks, allocators, runtimes, has_regions, plan }
    }
}
