//! Estimates from samples of each phase.
//!
//! Replay skims most intervals, without their accesses. Those just before a *sample* warm the
//! analyses' state up, and what is found in the sample counts once for each interval that it stands
//! for. State is kept across what is skimmed, where it is stale but better than none.

use std::ops::Range;

use rewake_formats::trace::{Segment, ThreadId};

use crate::{
    analyses::{Clusters, State, Timeline, Worker, Workers},
    events::{Batch, Batches, Role, Slice, SourceError},
};

/// Warm-ups are as long as they can be with one in this many intervals analyzed.
const BUDGET: usize = 10;
/// Phases get further samples while each can have this many intervals, with its warm-up.
const SAMPLE_COST: usize = 4;

/// What each interval is for.
pub struct Sampling {
    timeline: Timeline,
    roles: Vec<Role>,
}

impl Sampling {
    pub fn new(timeline: Timeline, clusters: &Clusters) -> Self {
        let count = timeline.len();
        let samples = clusters.samples(count / BUDGET / SAMPLE_COST);
        let with_warm_up = |length: usize| {
            let mut roles = vec![Role::Skimmed; count];
            for &(interval, _) in &samples {
                roles[interval.saturating_sub(length)..interval].fill(Role::WarmUp);
            }
            for &(interval, size) in &samples {
                roles[interval] = Role::StandsFor(size as u64);
            }
            roles
        };
        let fits = |roles: &Vec<Role>| analyzed(roles).count() <= count / BUDGET;
        let longest = (1..count / BUDGET).map(with_warm_up).take_while(fits).last();
        Self { timeline, roles: longest.unwrap_or_else(|| with_warm_up(1)) }
    }

    /// How many instructions are analyzed, warm-ups included.
    pub fn instructions(&self) -> u64 {
        let ranges = analyzed(&self.roles).map(|interval| self.timeline.range(interval));
        ranges.map(|Range { start, end }| end - start).sum()
    }

    /// Gives a segment's batches their roles, and ends each where the role may change.
    pub fn reader<'a>(
        &'a self,
        segment: &Segment,
        batches: Box<dyn Batches + 'a>,
    ) -> Box<dyn Batches + 'a> {
        let (thread, position) = (segment.thread, segment.start);
        Box::new(Reader { sampling: self, batches, thread, position })
    }

    /// Weighs what a worker of the merged order finds.
    pub fn weigh<'a, S: State + 'a>(
        &'a self,
        worker: Box<dyn Worker<Slice, S> + 'a>,
    ) -> Box<dyn Worker<Slice, S> + 'a> {
        let (role, found) = (self.roles[0], S::default());
        Box::new(InOrder { sampling: self, worker, instructions: 0, role, found })
    }
}

fn analyzed(roles: &[Role]) -> impl Iterator<Item = usize> {
    (0..roles.len()).filter(|&interval| roles[interval] != Role::Skimmed)
}

fn add_weighted<S: State>(sum: &mut S, mut found: S, role: Role) {
    if let Role::StandsFor(intervals) = role {
        found.scale(intervals);
        sum.merge(found);
    }
}

struct Reader<'a> {
    sampling: &'a Sampling,
    batches: Box<dyn Batches + 'a>,
    thread: ThreadId,
    position: u64,
}

impl Batches for Reader<'_> {
    fn fill(&mut self, batch: &mut Batch) -> Result<bool, SourceError> {
        let (interval, left) = self.sampling.timeline.at_position(self.thread, self.position);
        batch.role = self.sampling.roles[interval];
        self.batches.steer(left, batch.role == Role::Skimmed);
        let more = self.batches.fill(batch)?;
        self.position += batch.instructions;
        Ok(more)
    }
}

struct InOrder<'a, S> {
    sampling: &'a Sampling,
    worker: Box<dyn Worker<Slice, S> + 'a>,
    /// Of all batches so far. Threads' batches overlap, so this decides the role, and not theirs.
    instructions: u64,
    role: Role,
    found: S,
}

impl<S: State> Worker<Slice, S> for InOrder<'_, S> {
    fn feed(&mut self, slice: &Slice) {
        let role = self.sampling.roles[self.sampling.timeline.at_count(self.instructions).0];
        if role != self.role {
            add_weighted(&mut self.found, self.worker.harvest(), self.role);
            self.role = role;
        }
        self.instructions += slice.joined.as_ref().map_or(0, |batch| batch.instructions);
        self.worker.feed(slice);
    }

    fn finish(mut self: Box<Self>) -> S {
        add_weighted(&mut self.found, self.worker.harvest(), self.role);
        self.found.merge(self.worker.finish());
        self.found
    }
}

/// Starts a segment's workers anew for each representative in it, and weighs what they find.
pub struct BySegment<'a, S> {
    start: Box<dyn Fn() -> Workers<'a, Batch, S> + Send + 'a>,
    workers: Workers<'a, Batch, S>,
    role: Role,
    found: S,
}

impl<'a, S: State> BySegment<'a, S> {
    pub fn new(start: impl Fn() -> Workers<'a, Batch, S> + Send + 'a) -> Self {
        Self {
            start: Box::new(start),
            workers: Vec::new(),
            role: Role::Skimmed,
            found: S::default(),
        }
    }

    fn turn_to(&mut self, role: Role) {
        for worker in self.workers.drain(..) {
            add_weighted(&mut self.found, worker.finish(), self.role);
        }
        self.role = role;
        if matches!(role, Role::StandsFor(_)) {
            self.workers = (self.start)();
        }
    }
}

impl<S: State> Worker<Batch, S> for BySegment<'_, S> {
    fn feed(&mut self, batch: &Batch) {
        if batch.role != self.role {
            self.turn_to(batch.role);
        }
        self.workers.iter_mut().for_each(|worker| worker.feed(batch));
    }

    fn finish(mut self: Box<Self>) -> S {
        self.turn_to(Role::Skimmed);
        self.found
    }
}
