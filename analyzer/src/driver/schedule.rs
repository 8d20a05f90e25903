//! One replay, as a pipeline that any number of threads can work on.
//!
//! ```text
//! segment ─▶ batches ─┬▶ the segment's workers
//! segment ─▶ batches ─┴▶ merger ─▶ objects ─▶ slices ─▶ each worker of the merged order
//! ```
//!
//! A free thread takes a stage that has input, and gives it back after one batch or slice. No stage
//! ever waits for another, so one thread is enough. It takes the latest stage first, while the batch is
//! in cache. Several take the earliest, so that none lacks input. Each segment has only a few batches
//! to fill, and each queue of slices is short, which bounds memory.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    ops::Range,
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use super::{
    AnalyzeError, Progress,
    job::Consumer,
    merge::{self, Timed},
    order::Order,
    timings::Stage,
};
use crate::{
    Interleave,
    analyses::{Subject, Workers},
    contexts::Contexts,
    events::{Batch, Batches, Slice, Source, SourceError, Wants},
    objects::{Allocators, Catalog, Tracker},
};

/// How many batches the open segments share. Each may always have two.
const BATCHES: usize = 8;
const QUEUED_SLICES: usize = 16;

/// Replays the trace once, and feeds every job's workers. Returns the warnings about the order.
pub fn replay(
    subject: &Subject,
    source: &Contexts,
    catalog: &mut Catalog,
    jobs: &[&dyn Consumer],
    order: Interleave,
    progress: Progress,
) -> Result<Vec<String>, AnalyzeError> {
    let (started, mut wants) = (Instant::now(), Wants::default());
    jobs.iter().for_each(|job| job.want(&mut wants));
    let allocators = wants.objects.then(|| Allocators::new(subject));
    allocators.iter().for_each(|allocators| allocators.want(&mut wants));
    wants.accesses |= wants.objects;
    wants.calls |= wants.contexts && subject.options.contexts;
    Order::want(order, &mut wants);
    let segments = merge::by_start(subject.trace);
    let (own, skimming) = (subject.cut.segments(segments.len()), wants.for_skimming());
    let workers = jobs.iter().flat_map(|job| job.for_order(subject));
    let ordered: Vec<_> = workers.map(|worker| Station::new(vec![worker])).collect();
    let merger = (!ordered.is_empty()).then(|| Order::new(order, subject, &segments, wants.runs));
    let threads = subject.options.jobs.get().min(2 * segments.len() + ordered.len() + 1);
    let has_order = merger.is_some();
    let board = Board {
        merging: merger.as_ref().is_some_and(|merger| merger.needs().is_some()),
        merger: merger.map(Box::new),
        ordered,
        unopened: (0..own.end).collect(),
        ..Board::default()
    };
    let (board, changed) = (Mutex::new(board), Condvar::new());
    let (wants, segments) = (&wants, &segments[..]);
    let objects = allocators
        .as_ref()
        .map(|found| Tracker::new(subject, source, (found, wants), catalog).into());
    let pipeline = Pipeline {
        subject,
        source,
        objects,
        jobs,
        wants,
        skimming: &skimming,
        segments,
        instructions: segments[..own.end].iter().map(Timed::instructions).sum(),
        own,
        has_order,
        progress,
        threads,
        board,
        changed,
    };
    if threads == 1 {
        pipeline.work();
    } else {
        super::pool(threads)?.broadcast(|_| pipeline.work());
    }
    let mut board = pipeline.lock();
    subject.timings.iter().for_each(|timings| timings.add(started.elapsed(), &board.times));
    let warnings = board.merger.take().map(|merger| merger.warnings()).unwrap_or_default();
    board.failure.take().map_or(Ok(warnings), |error| Err(AnalyzeError::Replay(error)))
}

/// Workers and their input.
struct Station<'a, I> {
    /// None while a thread runs them, and once they have finished.
    workers: Option<Workers<'a, I, ()>>,
    queue: VecDeque<Arc<I>>,
}

impl<'a, I> Station<'a, I> {
    fn new(workers: Workers<'a, I, ()>) -> Self {
        Self { workers: Some(workers), queue: VecDeque::new() }
    }

    /// Takes the workers with their next input, or with none if `ended` and they have had all.
    fn take(&mut self, ended: bool) -> Option<Turn<'a, I>> {
        let workers = self.workers.take_if(|_| ended || !self.queue.is_empty())?;
        Some(Turn { workers, input: self.queue.pop_front() })
    }
}

struct Turn<'a, I> {
    workers: Workers<'a, I, ()>,
    input: Option<Arc<I>>,
}

impl<'a, I> Turn<'a, I> {
    /// Returns the workers unless they have finished.
    fn run(mut self) -> Option<Workers<'a, I, ()>> {
        let Some(input) = self.input else {
            self.workers.into_iter().for_each(|worker| worker.finish());
            return None;
        };
        self.workers.iter_mut().for_each(|worker| worker.feed(&input));
        Some(self.workers)
    }
}

/// An open segment.
struct Stream<'a> {
    /// None while a thread runs it, and once it has ended.
    reader: Option<Box<dyn Batches + 'a>>,
    ended: bool,
    /// Its batches, oldest first. One that no stage holds any more is filled again.
    batches: VecDeque<Arc<Batch>>,
    station: Station<'a, Batch>,
    /// Batches for the merger, each with whether it is the last.
    unmerged: VecDeque<(Arc<Batch>, bool)>,
}

enum Task<'a> {
    Order(usize, Turn<'a, Slice>),
    Segment(usize, Turn<'a, Batch>),
    Merge(Box<Order<'a>>, Arc<Batch>, bool),
    Fill(usize, Box<dyn Batches + 'a>, Box<Batch>),
    Open(usize),
}

/// All that the threads share.
#[derive(Default)]
struct Board<'a> {
    /// By index in [`Pipeline::segments`].
    streams: BTreeMap<usize, Stream<'a>>,
    /// The segments that are yet to open, and those opened that the merger has yet to begin.
    unopened: BTreeSet<usize>,
    ahead: BTreeSet<usize>,
    /// None while a thread runs it.
    merger: Option<Box<Order<'a>>>,
    merging: bool,
    ordered: Vec<Station<'a, Slice>>,
    busy: usize,
    idle: usize,
    instructions: u64,
    times: BTreeMap<Stage, Duration>,
    stopped: bool,
    failure: Option<SourceError>,
}

impl<'a> Board<'a> {
    fn next_task(&mut self, threads: usize) -> Option<Task<'a>> {
        self.streams.retain(|index, stream| {
            let has_workers = stream.station.workers.is_some() || !stream.batches.is_empty();
            let stays = !stream.ended || has_workers || !stream.unmerged.is_empty();
            if !stays {
                self.ahead.remove(index);
            }
            stays
        });
        if threads == 1 {
            let later = self.order().or_else(|| self.segment()).or_else(|| self.merge());
            return later.or_else(|| self.fill()).or_else(|| self.open(threads));
        }
        let earlier = self.fill().or_else(|| self.merge()).or_else(|| self.segment());
        earlier.or_else(|| self.order()).or_else(|| self.open(threads))
    }

    /// A turn of the worker of the merged order that is furthest behind.
    fn order(&mut self) -> Option<Task<'a>> {
        let free = self.ordered.iter_mut().enumerate().filter(|(_, s)| s.workers.is_some());
        let (index, station) = free.max_by_key(|(_, station)| station.queue.len())?;
        Some(Task::Order(index, station.take(!self.merging)?))
    }

    fn segment(&mut self) -> Option<Task<'a>> {
        let mut streams = self.streams.iter_mut();
        streams.find_map(|(&index, s)| Some(Task::Segment(index, s.station.take(s.ended)?)))
    }

    fn needed(&self) -> Option<usize> {
        self.merger.as_ref()?.needs()
    }

    fn merge(&mut self) -> Option<Task<'a>> {
        if self.ordered.iter().any(|stage| stage.queue.len() >= QUEUED_SLICES) {
            return None;
        }
        let needed = self.needed()?;
        let (batch, last) = self.streams.get_mut(&needed)?.unmerged.pop_front()?;
        self.ahead.remove(&needed);
        Some(Task::Merge(self.merger.take()?, batch, last))
    }

    fn fill(&mut self) -> Option<Task<'a>> {
        let most = (BATCHES / self.streams.len().max(1)).max(2);
        let is_free = |batch: &mut Arc<Batch>| Arc::strong_count(batch) == 1;
        let can_fill = |stream: &mut Stream| {
            stream.reader.is_some()
                && (stream.batches.len() < most || stream.batches.front_mut().is_some_and(is_free))
        };
        let needed = self.needed();
        let ready = self.streams.iter_mut().filter_map(|(&i, s)| can_fill(s).then_some((i, s)));
        let (index, stream) = ready.min_by_key(|(i, s)| (Some(*i) != needed, s.unmerged.len()))?;
        let used = stream.batches.pop_front_if(is_free).and_then(Arc::into_inner);
        Some(Task::Fill(index, stream.reader.take()?, used.unwrap_or_default().into()))
    }

    /// Each open segment costs a mirror, so only a few are opened before the merger needs them.
    fn open(&mut self, threads: usize) -> Option<Task<'a>> {
        let needed = self.needed().and_then(|index| self.unopened.take(&index));
        let index = needed
            .or_else(|| (self.ahead.len() < threads).then(|| self.unopened.pop_first())?)?;
        self.ahead.insert(index);
        Some(Task::Open(index))
    }

    fn stream(&mut self, index: usize) -> &mut Stream<'a> {
        self.streams.get_mut(&index).expect("a stream stays while a thread works on it")
    }
}

struct Pipeline<'a> {
    subject: &'a Subject<'a>,
    source: &'a Contexts<'a>,
    /// Only the thread that merges uses it.
    objects: Option<Mutex<Tracker<'a>>>,
    jobs: &'a [&'a dyn Consumer],
    wants: &'a Wants,
    /// For the segments that end before a shard's own.
    skimming: &'a Wants,
    segments: &'a [Timed<'a>],
    own: Range<usize>,
    has_order: bool,
    instructions: u64,
    progress: Progress<'a>,
    threads: usize,
    board: Mutex<Board<'a>>,
    changed: Condvar,
}

impl<'a> Pipeline<'a> {
    fn lock(&self) -> MutexGuard<'_, Board<'a>> {
        self.board.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Does tasks until there are none and none can come.
    fn work(&self) {
        let _stop = StopOthers(self);
        let mut board = self.lock();
        while !board.stopped {
            let Some(task) = board.next_task(self.threads) else {
                if board.busy == 0 {
                    assert!(board.streams.is_empty() && !board.merging, "the pipeline is stuck");
                    return;
                }
                board.idle += 1;
                board = self.changed.wait(board).unwrap_or_else(PoisonError::into_inner);
                board.idle -= 1;
                continue;
            };
            board.busy += 1;
            // There may be more to do; the thread that wakes passes the word on in turn.
            if board.idle > 0 {
                self.changed.notify_one();
            }
            drop(board);
            let (stage, started) = (self.stage(&task), Instant::now());
            board = match self.run(task) {
                Ok(board) => board,
                Err(error) => {
                    self.lock().failure.get_or_insert(error);
                    return;
                }
            };
            board.busy -= 1;
            *board.times.entry(stage).or_default() += started.elapsed();
        }
    }

    fn stage(&self, task: &Task) -> Stage {
        let lane = |index: usize| match self.has_order {
            true => self.segments[index].segment.thread.index(),
            false => index,
        };
        match *task {
            Task::Order(index, _) => Stage::Order(index),
            Task::Segment(index, _) => Stage::Segment(lane(index)),
            Task::Merge(..) => Stage::Merge,
            Task::Fill(index, ..) | Task::Open(index) => Stage::Replay(lane(index)),
        }
    }

    /// Gives the merger the batch that it needs, and finds the objects of what follows from that.
    fn merge(
        &self,
        merger: &mut Order,
        batch: Arc<Batch>,
        last: bool,
    ) -> Result<Slice, SourceError> {
        let (Some(objects), Some(needed)) = (&self.objects, merger.needs()) else {
            return Ok(merger.supply(batch, last)?);
        };
        let mut objects = objects.lock().unwrap_or_else(PoisonError::into_inner);
        objects.scan(self.segments[needed].segment, &batch)?;
        let mut slice = merger.supply(batch, last)?;
        objects.follow(&mut slice);
        Ok(slice)
    }

    /// Does a task without the lock, and takes the lock to hand in the result.
    fn run(&self, task: Task<'a>) -> Result<MutexGuard<'_, Board<'a>>, SourceError> {
        let mut board;
        match task {
            Task::Order(index, turn) => {
                let workers = turn.run();
                board = self.lock();
                board.ordered[index].workers = workers;
            }
            Task::Segment(index, turn) => {
                let workers = turn.run();
                if workers.is_none()
                    && let Some(replacement) = self.source.tidy()
                {
                    self.jobs.iter().for_each(|job| job.replace_keys(&replacement));
                }
                board = self.lock();
                let stream = board.stream(index);
                if workers.is_none() {
                    stream.batches.clear();
                }
                stream.station.workers = workers;
            }
            Task::Merge(mut merger, batch, last) => {
                let slice = Arc::new(self.merge(&mut merger, batch, last)?);
                board = self.lock();
                board.ordered.iter_mut().for_each(|stage| stage.queue.push_back(slice.clone()));
                board.merging = merger.needs().is_some();
                board.merger = Some(merger);
                if !board.merging {
                    // A shard's order ends before its last segments do.
                    board.streams.values_mut().for_each(|stream| stream.unmerged.clear());
                }
            }
            Task::Fill(index, mut reader, mut batch) => {
                batch.clear();
                batch.thread = self.segments[index].segment.thread;
                batch.space = self.subject.trace.threads()[batch.thread.index()].start.space;
                let reader = reader.fill(&mut batch)?.then_some(reader);
                if self.wants.objects {
                    batch.placements.reserve(batch.accesses.len());
                }
                let batch = Arc::new(*batch);
                board = self.lock();
                board.instructions += batch.instructions;
                (self.progress)(board.instructions, self.instructions);
                let merging = board.merging;
                let stream = board.stream(index);
                (stream.ended, stream.reader) = (reader.is_none(), reader);
                stream.unmerged.extend(merging.then(|| (batch.clone(), stream.ended)));
                stream.station.queue.push_back(batch.clone());
                stream.batches.push_back(batch);
            }
            Task::Open(index) => {
                let Self { subject, wants, .. } = *self;
                let segment = self.segments[index].segment;
                let jobs = if self.own.contains(&index) { self.jobs } else { &[] };
                let workers = jobs.iter().flat_map(|job| job.for_segment(subject, wants, segment));
                let is_skimmed = index < self.own.start
                    && (!self.has_order
                        || self.segments[index].ends_before(&self.segments[self.own.start]));
                let wants = if is_skimmed { self.skimming } else { wants };
                let mut reader = self.source.open(segment, subject.program, wants)?;
                if let Some(sampling) = subject.sampling {
                    reader = sampling.reader(segment, reader);
                }
                let stream = Stream {
                    reader: Some(reader),
                    ended: false,
                    batches: VecDeque::new(),
                    station: Station::new(workers.collect()),
                    unmerged: VecDeque::new(),
                };
                board = self.lock();
                board.streams.insert(index, stream);
            }
        }
        Ok(board)
    }
}

/// Ends the replay when a thread leaves it, be it done, failed or panicking.
struct StopOthers<'p, 'a>(&'p Pipeline<'a>);

impl Drop for StopOthers<'_, '_> {
    fn drop(&mut self) {
        self.0.lock().stopped = true;
        self.0.changed.notify_all();
    }
}
