//! Merges the threads' batches by time.
//!
//! Stamps are ordered by time, and then by thread. The `n` accesses between two stamps divide the
//! time between them into `n + 1` equal parts, rounded down, and are ordered in the same way.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, binary_heap::PeekMut},
    sync::Arc,
};

use rewake_formats::trace::{Segment, ThreadId, Trace, TraceError};

use super::spaces::Spaces;
use crate::events::{Batch, Event, Interval, Run, Step, Steps};

/// A segment with the times that bound it in the merged order.
#[derive(Clone, Copy)]
pub struct Timed<'t> {
    pub segment: &'t Segment,
    pub start: u64,
    /// The time of the key frame that follows at once, which serves as a last stamp.
    pub end: Option<u64>,
    pub ends_thread: bool,
}

impl Timed<'_> {
    /// When an interval closes that opens at `time`. A damaged trace may have stamps that run backwards,
    /// or into the thread's next segment.
    pub fn clamp(&self, stamp: u64, time: u64) -> u64 {
        stamp.min(self.end.unwrap_or(u64::MAX)).max(time)
    }
}

/// A trace's segments in the order in which they start.
pub fn by_start(trace: &Trace) -> Vec<Timed<'_>> {
    let mut all = Vec::new();
    for thread in trace.threads() {
        let mut time = 0;
        for (index, segment) in thread.segments.iter().enumerate() {
            let start = time.max(segment.start_time);
            time = start.max(segment.end_time);
            let next = thread.segments.get(index + 1);
            let end = next.map(|next| time.max(next.start_time));
            all.push(Timed { segment, start, end, ends_thread: next.is_none() });
        }
    }
    all.sort_by_key(|timed| (timed.start, timed.segment.thread));
    all
}

/// A time and the thread that it is for.
type Moment = (u64, ThreadId);

/// Where a thread is in its current segment.
#[derive(Clone, Default)]
struct Cursor {
    /// The segment's index in [`Merger::segments`].
    segment: usize,
    /// The batch being merged, if any.
    batch: Option<Arc<Batch>>,
    /// The number of the slice that last listed the batch, and its index there.
    listed: Option<(u64, u32)>,
    /// The first access and mark after the open interval.
    access: usize,
    mark: usize,
    open: Option<Interval>,
    /// Whether the last interval was a piece that continues.
    continued: bool,
    clock: Clock,
}

/// Steps through the times of an interval's accesses without dividing.
#[derive(Clone, Default)]
struct Clock {
    /// The next access and its time.
    access: u32,
    time: u64,
    end_access: u32,
    end_time: u64,
    parts: u64,
    step: u64,
    remainder: u64,
    carried: u64,
}

impl Clock {
    fn new(interval: &Interval, time: u64, end_time: u64) -> Self {
        let access = interval.accesses.start as u32;
        let end_access = interval.accesses.end as u32;
        let span = end_time - time;
        let parts = interval.accesses.len() as u64 + 1;
        let step = span / parts;
        let remainder = span % parts;
        let time = time + step;
        Self { access, time, end_access, end_time, parts, step, remainder, carried: remainder }
    }

    /// Passes the accesses up to and including `limit`.
    #[inline]
    fn pass(&mut self, thread: ThreadId, limit: Moment) {
        if (self.end_time, thread) <= limit {
            self.access = self.end_access;
        }
        while self.access < self.end_access && (self.time, thread) <= limit {
            self.access += 1;
            self.carried += self.remainder;
            let carry = self.carried >= self.parts;
            self.carried -= if carry { self.parts } else { 0 };
            self.time += self.step + u64::from(carry);
        }
    }
}

/// Turns batches into steps. It says which segment's batch it needs next.
#[derive(Clone)]
pub struct Merger<'t> {
    segments: &'t [Timed<'t>],
    with_runs: bool,
    /// How many segments have started.
    started: usize,
    /// By thread.
    cursors: Vec<Cursor>,
    spaces: Spaces<'t>,
    /// The next stamp of each thread that is within a segment.
    stamps: BinaryHeap<Reverse<Moment>>,
    /// The next access of each open interval that has one left.
    accesses: BinaryHeap<Reverse<Moment>>,
    /// The thread that waits for a batch, at the time of its last stamp.
    waiting: Option<Moment>,
    slice: Steps,
    slices: u64,
}

impl<'t> Merger<'t> {
    pub fn new(trace: &'t Trace, segments: &'t [Timed<'t>], with_runs: bool) -> Self {
        let mut merger = Self {
            segments,
            with_runs,
            started: 0,
            cursors: trace.threads().iter().map(|_| Cursor::default()).collect(),
            spaces: Spaces::new(trace),
            stamps: BinaryHeap::new(),
            accesses: BinaryHeap::new(),
            waiting: None,
            slice: Steps::default(),
            slices: 0,
        };
        merger.advance();
        merger
    }

    /// The index of the segment whose next batch is needed; none when all is merged.
    pub fn needs(&self) -> Option<usize> {
        self.waiting.map(|(_, thread)| self.cursors[thread.index()].segment)
    }

    /// Takes the batch that was needed, and merges until it needs another.
    pub fn supply(&mut self, batch: Arc<Batch>) -> Result<Steps, TraceError> {
        let (time, thread) = self.waiting.take().expect("a batch was needed");
        let timed = &self.segments[self.cursors[thread.index()].segment];
        self.slice.steps.extend(self.spaces.open_window(timed)?);
        self.slice.joined = Some(batch.clone());
        let cursor = &mut self.cursors[thread.index()];
        cursor.batch = Some(batch);
        cursor.listed = None;
        cursor.access = 0;
        cursor.mark = 0;
        self.open_interval((time, thread));
        self.advance();
        self.slices += 1;
        Ok(std::mem::take(&mut self.slice))
    }

    pub fn next_access(&self, thread: ThreadId) -> Option<usize> {
        let cursor = &self.cursors[thread.index()];
        cursor.batch.as_ref()?;
        Some(match &cursor.open {
            Some(open) if self.with_runs && !open.accesses.is_empty() => {
                cursor.clock.access as usize
            }
            Some(open) => open.accesses.start,
            None => cursor.access,
        })
    }

    fn advance(&mut self) {
        while self.waiting.is_none() {
            let stamp = self.stamps.peek().map(|next| next.0);
            let start = self.segments.get(self.started).map(|s| (s.start, s.segment.thread));
            match (stamp, start) {
                (Some(stamp), _) if start.is_none_or(|start| stamp <= start) => {
                    self.stamps.pop();
                    self.interleave(stamp);
                    self.close_interval(stamp);
                }
                (_, Some(start)) => {
                    self.interleave(start);
                    self.cursors[start.1.index()].segment = self.started;
                    self.started += 1;
                    self.waiting = Some(start);
                }
                _ => return,
            }
        }
    }

    /// Opens the interval that follows a stamp in the thread's batch.
    fn open_interval(&mut self, (time, thread): Moment) {
        let cursor = &mut self.cursors[thread.index()];
        let batch = cursor.batch.as_ref().expect("the thread has a batch");
        let timed = &self.segments[cursor.segment];
        let mut marks = batch.marks.iter().enumerate().skip(cursor.mark);
        let mut gap = false;
        let stamp = marks.find_map(|(index, mark)| {
            gap |= mark.event == Event::Gap;
            let Event::Stamp(time) = mark.event else { return None };
            Some((index, mark.access as usize, time))
        });
        if gap {
            self.spaces.note_gap(timed);
        }
        let tail_end = timed.end.filter(|_| batch.ends_segment && !gap).unwrap_or(time);
        let (mark, access, end) =
            stamp.unwrap_or((batch.marks.len(), batch.accesses.len(), tail_end));
        let end = timed.clamp(end, time);
        let accesses = cursor.access..access;
        let marks = cursor.mark..mark;
        cursor.access = access;
        cursor.mark = mark + 1;
        self.stamps.push(Reverse((end, thread)));
        // What was skimmed may still allocate.
        if accesses.is_empty() && marks.is_empty() && !cursor.continued && !batch.is_skimmed {
            return;
        }
        cursor.continued = stamp.is_none() && !batch.ends_segment;
        let interval = Interval {
            batch: batch.clone(),
            accesses,
            marks,
            continues: cursor.continued,
            lives: Arc::default(),
        };
        if self.with_runs && !interval.accesses.is_empty() {
            cursor.clock = Clock::new(&interval, time, end);
            self.accesses.push(Reverse((cursor.clock.time, thread)));
        }
        self.slice.steps.push(Step::Open(interval.clone()));
        cursor.open = Some(interval);
    }

    fn close_interval(&mut self, stamp: Moment) {
        let thread = stamp.1;
        let cursor = &mut self.cursors[thread.index()];
        self.slice.steps.extend(cursor.open.take().map(Step::Close));
        if cursor.batch.as_ref().is_some_and(|batch| cursor.mark <= batch.marks.len()) {
            return self.open_interval(stamp);
        }
        if cursor.batch.take().is_some_and(|batch| !batch.ends_segment) {
            self.waiting = Some(stamp);
            return;
        }
        self.slice.steps.extend(self.spaces.end_segment(&self.segments[cursor.segment]));
    }

    /// Orders the accesses up to and including `limit`.
    fn interleave(&mut self, limit: Moment) {
        let first = self.slice.runs.len();
        let mut turn = self.accesses.peek_mut().filter(|next| next.0 <= limit).map(PeekMut::pop);
        while let Some(Reverse((_, thread))) = turn {
            let cursor = &mut self.cursors[thread.index()];
            let start = cursor.clock.access;
            let rival = self.accesses.peek_mut().filter(|rival| rival.0 <= limit);
            cursor.clock.pass(thread, rival.as_ref().map_or(limit, |rival| rival.0));
            let batch = match cursor.listed {
                Some((slice, index)) if slice == self.slices => index,
                _ => {
                    let index = self.slice.batches.len() as u32;
                    self.slice.batches.extend(cursor.batch.clone());
                    cursor.listed = Some((self.slices, index));
                    index
                }
            };
            self.slice.runs.push(Run { batch, start, end: cursor.clock.access });
            let has_more = cursor.clock.access < cursor.clock.end_access;
            let next = has_more.then_some(Reverse((cursor.clock.time, thread)));
            turn = rival.map(|mut rival| match next {
                Some(next) => std::mem::replace(&mut *rival, next),
                None => PeekMut::pop(rival),
            });
            if turn.is_none() {
                self.accesses.extend(next);
            }
        }
        if self.slice.runs.len() > first {
            self.slice.steps.push(Step::Runs(first..self.slice.runs.len()));
        }
    }
}
