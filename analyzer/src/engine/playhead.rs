//! A place in the merged order that can move on, and be copied.
//!
//! It replays each thread, and follows calls, objects and regions once for all computations. The scout
//! and the slice tasks use the same code, so that they agree at every cut.

use std::{
    collections::{BTreeMap, VecDeque, hash_map::Entry},
    sync::Arc,
};

use rewake_formats::trace::ThreadId;
use rustc_hash::FxHashMap;

use super::{order::Order, plan::LEAD_IN, reader::Filled, stage::Stage, stream::Stream};
use crate::{
    calls, contexts,
    events::{Batch, Carried, Interval, ProbeFinder, Role, SourceError, Step, Steps},
    objects::Tracker,
    regions::{self, Habits},
};

/// How many batches are looked at for one that nothing holds any more.
const SPARE_BATCHES: usize = 16;

pub struct Playhead<'a> {
    stage: &'a Stage<'a>,
    is_scout: bool,
    /// The slice that it is in, and the work of all batches so far.
    slice: usize,
    work: u64,
    order: Order<'a>,
    /// By their index among the segments.
    streams: FxHashMap<usize, Stream<'a>>,
    threads: BTreeMap<ThreadId, Thread>,
    calls: Option<calls::Follower<'a>>,
    probes: Option<ProbeFinder<'a>>,
    contexts: Option<contexts::Tracker<'a>>,
    objects: Option<Tracker<'a>>,
    habits: Habits,
    /// Its last batches, oldest first, to be filled again.
    spare: VecDeque<Arc<Batch>>,
}

/// One that is alive.
#[derive(Clone, Default)]
struct Thread {
    /// As in [`Carried`].
    recent: VecDeque<Arc<Batch>>,
    open: Option<Interval>,
    /// The instructions in `recent`.
    instructions: u64,
    regions: Option<regions::Follower>,
}

impl Thread {
    fn remember(&mut self, batch: Arc<Batch>, stage: &Stage) {
        if batch.starts_segment || self.recent.back().is_some_and(|last| last.is_skimmed) {
            self.recent.clear();
            self.instructions = 0;
        }
        // Hundreds of threads may sleep, and a whole batch for each would take a megabyte.
        if let Some(block) =
            batch.is_lone_syscall().then(|| self.last_block(&batch, stage)).flatten()
        {
            self.instructions = block.instructions;
            self.recent = VecDeque::from([Arc::new(block)]);
        }
        self.instructions += batch.instructions;
        self.recent.push_back(batch);
        // The second bound is for string instructions, whose batches retire nothing.
        while self.instructions - self.recent[0].instructions >= LEAD_IN
            || self.recent.len() > 1 && self.recent[0].is_full()
        {
            self.instructions -= self.recent.pop_front().map_or(0, |first| first.instructions);
        }
    }

    fn last_block(&self, next: &Batch, stage: &Stage) -> Option<Batch> {
        let batch = self.recent.back()?;
        let sites = stage.subject().program.sites(*batch.blocks.last()?);
        batch.last_block(sites.map(|site| stage.wants.probe(site).words()).sum(), next)
    }
}

impl<'a> Playhead<'a> {
    /// One at the start of the run that skims where it can.
    pub fn scout(stage: &'a Stage<'a>) -> Self {
        let shared = stage.shared;
        let wants = &stage.wants;
        let tracker = |allocators| {
            Tracker::new(shared.subject, &shared.contexts, (allocators, wants), &shared.catalog)
        };
        Self {
            stage,
            is_scout: true,
            slice: 0,
            work: 0,
            order: Order::new(stage.order, shared.subject.trace, &stage.segments, wants.runs),
            streams: FxHashMap::default(),
            threads: BTreeMap::new(),
            calls: wants.calls.then(|| calls::Follower::new(shared.subject.trace, &stage.forks)),
            probes: ProbeFinder::new(shared.subject.program, wants),
            contexts: wants.contexts.then(|| contexts::Tracker::new(&shared.contexts, wants)),
            objects: stage.allocators.as_ref().map(tracker),
            habits: Habits::default(),
            spare: VecDeque::new(),
        }
    }

    /// One that goes on from here with all columns.
    pub fn fork(&mut self) -> Self {
        let streams = self.streams.iter_mut().map(|(&index, stream)| (index, stream.fork()));
        Self {
            is_scout: false,
            order: self.order.clone(),
            streams: streams.collect(),
            threads: self.threads.clone(),
            calls: self.calls.clone(),
            probes: self.probes.clone(),
            contexts: self.contexts.as_ref().map(contexts::Tracker::fork),
            objects: self.objects.clone(),
            spare: VecDeque::new(),
            ..*self
        }
    }

    /// Makes a fork skim as the scout does.
    pub fn into_scout(self) -> Self {
        Self { is_scout: true, ..self }
    }

    /// Keeps only each thread's last batch. It is then of no use to workers that look back.
    pub fn forget_lead_in(&mut self) {
        for thread in self.threads.values_mut() {
            thread.recent.drain(..thread.recent.len().saturating_sub(1));
            thread.instructions = thread.recent.back().map_or(0, |last| last.instructions);
        }
    }

    /// About how many bytes a fork keeps alive. Results depend on that, so at a cut it must depend only
    /// on the trace and the stage.
    pub fn size(&self) -> u64 {
        let batches = self.threads.values().flat_map(|thread| &thread.recent);
        let accesses: usize = batches.map(|batch| size_of_val(&batch.accesses[..])).sum();
        let streams: u64 = self.streams.values().map(Stream::size).sum();
        accesses as u64 + streams + self.objects.as_ref().map_or(0, Tracker::size)
    }

    /// The threads that are under way.
    pub fn carried(&self) -> Arc<[Carried]> {
        let carried = |(&id, thread): (&ThreadId, &Thread)| Carried {
            thread: id,
            recent: thread.recent.iter().cloned().collect(),
            ordered: (self.order.next_access(id))
                .unwrap_or_else(|| thread.recent.back().map_or(0, |last| last.accesses.len())),
            open: thread.open.clone(),
        };
        self.threads.iter().map(carried).collect()
    }

    /// What a user should know of the order, if the run has ended.
    pub fn warnings(&self) -> Vec<String> {
        self.order.warnings(self.habits)
    }

    /// The next steps; none at the start of the slice `end`, or at the end of the run.
    pub fn next(&mut self, end: usize) -> Result<Option<Steps>, SourceError> {
        self.next_with(end, None)
    }

    /// The index of the segment from which those take a batch, if they do.
    pub fn needs(&self, end: usize) -> Option<usize> {
        let slice = self.stage.plan.slices[..end].get(self.slice)?;
        self.order.needs().filter(|_| self.work < slice.end)
    }

    /// The next steps, with the batch that they [need](Self::needs) if that is replayed already.
    pub fn next_with(
        &mut self,
        end: usize,
        filled: Option<Filled<'a>>,
    ) -> Result<Option<Steps>, SourceError> {
        let Some(slice) = self.stage.plan.slices[..end].get(self.slice) else { return Ok(None) };
        let role = slice.role();
        if self.work >= slice.end {
            self.slice += 1;
            return Ok(Some(Steps {
                steps: vec![Step::Cut(self.carried())],
                role,
                ..Steps::default()
            }));
        }
        let Some(index) = self.order.needs() else { return Ok(None) };
        let mut batch = match filled {
            Some(filled) => self.streams.entry(index).or_default().pass(filled),
            None => self.replay(index)?,
        };
        if batch.ends_segment {
            self.streams.remove(&index);
        }
        let is_crowded = self.stage.plan.pauses[index].is_crowded && !batch.is_skimmed;
        let roomy = (is_crowded || batch.is_lone_syscall()).then(|| {
            let compact = batch.take_compact();
            std::mem::replace(&mut batch, compact)
        });
        self.follow(index, &mut batch)?;
        let batch = Arc::new(batch);
        self.work += self.stage.plan.work(&batch);
        self.threads.entry(batch.thread).or_default().remember(batch.clone(), self.stage);
        self.spare.push_back(roomy.map_or_else(|| batch.clone(), Arc::new));
        let has_workers = !self.is_scout || role == Role::Skimmed;
        let mut steps = Steps { role, ..self.order.supply(batch, has_workers)? };
        self.objects.iter_mut().for_each(|objects| objects.follow(&mut steps));
        self.note_intervals(&steps);
        Ok(Some(steps))
    }

    fn replay(&mut self, index: usize) -> Result<Batch, SourceError> {
        let Stage { wants, plan, .. } = self.stage;
        let mut batch = self.free_batch().unwrap_or_default();
        let stream = match self.streams.entry(index) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(place) => place.insert(Stream::new(self.stage.open(index)?)),
        };
        stream.fill(&mut batch, &plan.pauses[index], self.is_scout && !wants.scouts_accesses)?;
        Ok(batch)
    }

    /// Fills the columns that depend on the thread's past.
    fn follow(&mut self, index: usize, batch: &mut Batch) -> Result<(), SourceError> {
        let trace = self.stage.shared.subject.trace;
        let segment = self.stage.segments[index].segment;
        batch.thread = segment.thread;
        batch.space = trace.threads()[segment.thread.index()].start.space;
        if let Some(calls) = &mut self.calls {
            calls.follow(segment, batch);
        }
        if let Some(probes) = &self.probes {
            probes.find(batch);
        }
        if let Some(contexts) = &mut self.contexts {
            contexts.follow(segment, batch)?;
        }
        if let Some(objects) = &mut self.objects {
            batch.placements.reserve(batch.accesses.len(), self.stage.wants.offsets);
            objects.scan(segment, batch)?;
        }
        if let Some(runtimes) = &self.stage.runtimes {
            let follower = &mut self.threads.entry(batch.thread).or_default().regions;
            let follower =
                follower.get_or_insert_with(|| regions::Follower::new(trace, batch.thread));
            follower.follow(runtimes, batch);
            batch.region = batch.region.filter(|_| self.stage.has_regions);
            self.habits.include(follower.habits);
        }
        Ok(())
    }

    /// An empty batch that it has had. That is the latest free one, which is still in the cache.
    pub fn free_batch(&mut self) -> Option<Batch> {
        let free = self.spare.iter().rposition(|batch| Arc::strong_count(batch) == 1);
        let taken = match free {
            Some(index) => self.spare.remove(index),
            None if self.spare.len() >= SPARE_BATCHES => self.spare.pop_front(),
            None => None,
        };
        let mut batch = Arc::into_inner(taken?)?;
        batch.clear();
        Some(batch)
    }

    fn note_intervals(&mut self, steps: &Steps) {
        for step in &steps.steps {
            let (thread, open) = match step {
                Step::Open(interval) => (interval.batch.thread, Some(interval)),
                Step::Close(interval) => (interval.batch.thread, None),
                Step::ThreadEnd(thread) => {
                    self.threads.remove(thread);
                    continue;
                }
                _ => continue,
            };
            self.threads.entry(thread).or_default().open = open.cloned();
        }
    }
}
