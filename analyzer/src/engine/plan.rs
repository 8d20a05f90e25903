//! Cuts a run into slices of time. It reads only the trace's stamps, so the cuts never depend on the
//! number of cores or shards, nor on key frames.
//!
//! A cut is given as an amount of *work*: it lies where the batches that have joined the order reach
//! that amount. The plan makes each thread's batches end so that they reach it exactly, at the same
//! moment for the scout and for a slice task.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap, VecDeque},
    ops::Range,
    sync::OnceLock,
};

use rewake_formats::trace::{ThreadId, Trace};

use super::order::{Timed, by_start};
use crate::{
    events::{Batch, Event, Role},
    marks::{Mappings, Mark, Marks},
};

/// A slice is this part of what is left of the run. Its task takes about as many times as long as
/// the scout does, so on a large machine all end together.
const PART: u64 = 16;
/// It is also at most this part of what came before it.
const START_PART: u64 = 4;
/// Shorter slices cost too much for their edges, and longer ones too much memory.
const LEAST_LENGTH: u64 = 4 << 20;
pub const MOST_LENGTH: u64 = 16 << 20;

/// A worker can look back at so many of each thread's instructions: enough for a call of libm.
pub const LEAD_IN: u64 = 1 << 14;

/// More threads at a cut are a crowd.
const CROWD: usize = if cfg!(test) { 2 } else { 64 };
/// What a segment counts for in a trace that lists no instructions. Its writer bounds their size.
const SEGMENT_OF_ACCESSES: u64 = 1 << 20;

/// Where to cut.
#[derive(Clone, Copy)]
pub enum Cuts<'c> {
    /// At the first stamp after each so many instructions. Without a length, the trace decides.
    Even(Option<u64>),
    /// Exactly at these counts of instructions.
    Chosen(&'c [u64]),
    /// Nowhere.
    None,
}

/// A place between two events of a segment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    /// How many of the segment's stamps come before it.
    pub stamps: u64,
    /// How many of the thread's instructions do.
    pub position: u64,
}

/// One stretch of time of all threads.
#[derive(Clone)]
pub struct Slice {
    /// The work from the start of the run to its end.
    pub end: u64,
    pub instructions: u64,
    /// A sampler sets it before the scout enters the slice.
    pub role: OnceLock<Role>,
    /// The only thread that is alive in it, if there is only one.
    pub lone_thread: Option<ThreadId>,
}

impl Slice {
    pub fn role(&self) -> Role {
        self.role.get().copied().unwrap_or_default()
    }
}

/// How one segment is divided.
#[derive(Clone, Default)]
pub struct Pauses {
    /// Where batches must end, ascending.
    stops: Vec<Place>,
    /// What the scout must replay with all columns, for the slice after it. Starts and ends ascend.
    detailed: Vec<Range<Place>>,
    /// Whether its thread is one of so many that it must take little memory while it waits.
    pub is_crowded: bool,
}

impl Pauses {
    pub fn next_stop(&self, place: Place) -> Option<Place> {
        self.stops.get(self.stops.partition_point(|&stop| stop <= place)).copied()
    }

    /// Whether the reader of a batch that ends at a place is put away as a snapshot. That is where the
    /// recorded order stands at some cut, and where a thread in a crowd may sleep.
    pub fn parks_after(&self, batch: &Batch, end: Place) -> bool {
        let is_at_cut = self.detailed.binary_search_by_key(&end, |zone| zone.end).is_ok();
        is_at_cut || self.is_crowded && batch.has_syscall()
    }

    pub fn is_detailed(&self, place: Place) -> bool {
        let next = self.detailed.get(self.detailed.partition_point(|zone| zone.end <= place));
        next.is_some_and(|zone| zone.start <= place)
    }
}

/// The slices of a run.
pub struct Plan {
    pub(super) slices: Vec<Slice>,
    /// By segment, in the order in which they start.
    pub(super) pauses: Vec<Pauses>,
    segment_work: u64,
}

impl Plan {
    pub(super) fn new(trace: &Trace, segments: &[Timed], cuts: Cuts) -> Self {
        let total = trace.instructions();
        let segment_work = if total == 0 { SEGMENT_OF_ACCESSES } else { 1 };
        let pauses = vec![Pauses::default(); segments.len()];
        let length = match cuts {
            Cuts::Even(length) => length,
            Cuts::Chosen(_) | Cuts::None => Some(u64::MAX),
        };
        let mut planner = Planner {
            trace,
            segments,
            plan: Self { slices: Vec::new(), pauses, segment_work },
            total,
            length,
            chosen: if let Cuts::Chosen(chosen) = cuts { chosen } else { &[] },
            lanes: BTreeMap::new(),
            closings: BinaryHeap::new(),
            work: 0,
            instructions: 0,
            cut_at: 0,
            alive: Vec::new(),
        };
        if !matches!(cuts, Cuts::None) {
            planner.walk();
        }
        planner.finish()
    }

    /// How many slices there are; at least one.
    pub fn count(&self) -> usize {
        self.slices.len()
    }

    /// How many instructions come before each slice, and at last how many all have.
    pub fn starts(&self) -> Vec<u64> {
        let mut starts = vec![0];
        for (index, slice) in self.slices.iter().enumerate() {
            starts.push(starts[index] + slice.instructions);
        }
        starts
    }

    pub(super) fn work(&self, batch: &Batch) -> u64 {
        let stamps = batch.marks.iter().filter(|mark| matches!(mark.event, Event::Stamp(_)));
        batch.instructions
            + stamps.count() as u64
            + self.segment_work * u64::from(batch.ends_segment)
    }
}

/// Where each slice of [`Cuts::Even`] with a length ends among all instructions.
pub fn even_ends(trace: &Trace, length: u64) -> Vec<u64> {
    Plan::new(trace, &by_start(trace), Cuts::Even(Some(length))).starts().split_off(1)
}

/// A thread that is alive.
struct Lane<'t> {
    /// An index into the segments.
    segment: usize,
    /// None after the segment's end, or if it cannot be read. Replay then says why.
    marks: Option<Marks<'t>>,
    /// Its open interval.
    from: Place,
    to: Place,
    /// The starts of its last intervals, back to one that is [`LEAD_IN`] before the open one.
    starts: VecDeque<Place>,
}

/// Goes through the intervals in the order in which the recorded order opens them.
struct Planner<'t> {
    trace: &'t Trace,
    segments: &'t [Timed<'t>],
    plan: Plan,
    total: u64,
    /// None if it follows what is left of the run.
    length: Option<u64>,
    chosen: &'t [u64],
    lanes: BTreeMap<ThreadId, Lane<'t>>,
    /// When each open interval closes.
    closings: BinaryHeap<Reverse<(u64, ThreadId)>>,
    /// Of all intervals that have opened.
    work: u64,
    instructions: u64,
    /// The instructions before the last cut.
    cut_at: u64,
    /// The first two threads that have been alive since then.
    alive: Vec<ThreadId>,
}

impl Planner<'_> {
    fn walk(&mut self) {
        for (index, timed) in self.segments.iter().enumerate() {
            let segment = timed.segment;
            let thread = timed.segment.thread;
            self.close_until((timed.start, thread));
            let start = Place { stamps: 0, position: segment.start };
            let marks = Marks::new(self.trace, segment).ok();
            let lane =
                Lane { segment: index, marks, from: start, to: start, starts: VecDeque::new() };
            self.lanes.insert(thread, lane);
            if self.alive.len() < 2 && !self.alive.contains(&thread) {
                self.alive.push(thread);
            }
            self.open(timed.start, thread);
        }
        self.close_until((u64::MAX, ThreadId(u32::MAX)));
    }

    fn close_until(&mut self, limit: (u64, ThreadId)) {
        while let Some(&Reverse((time, thread))) =
            self.closings.peek().filter(|next| next.0 <= limit)
        {
            self.closings.pop();
            let lane = &self.lanes[&thread];
            if lane.marks.is_some() {
                self.open(time, thread);
            } else if self.segments[lane.segment].ends_thread {
                self.lanes.remove(&thread);
            }
        }
    }

    fn open(&mut self, time: u64, thread: ThreadId) {
        let lane = self.lanes.get_mut(&thread).expect("the thread is alive");
        let timed = &self.segments[lane.segment];
        let from = lane.to;
        lane.from = from;
        lane.starts.push_back(from);
        while lane.starts.get(1).is_some_and(|next| next.position + LEAD_IN <= from.position) {
            lane.starts.pop_front();
        }
        let mark = lane.marks.as_mut().map(|marks| marks.advance(&mut Mappings::default()));
        let (closing, extra_work) = match mark {
            Some(Ok(Mark::Stamp(position, stamp))) => {
                let position = position.clamp(from.position, timed.segment.end);
                lane.to = Place { stamps: from.stamps + 1, position };
                (stamp, 1)
            }
            end => {
                lane.marks = None;
                lane.to = Place { stamps: u64::MAX, position: timed.segment.end };
                let has_gap = matches!(end, Some(Ok(Mark::End(true))));
                (timed.end.filter(|_| !has_gap).unwrap_or(time), self.plan.segment_work)
            }
        };
        self.closings.push(Reverse((timed.clamp(closing, time), thread)));
        let to = lane.to;
        let length = to.position - from.position;
        while let [end, later @ ..] = self.chosen
            && *end < self.instructions + length
        {
            let within = end.saturating_sub(self.instructions);
            let place = Place { position: from.position + within, ..from };
            self.cut(thread, place, self.work + within, *end);
            self.chosen = later;
        }
        self.instructions += length;
        self.work += length + extra_work;
        let last_end = self.plan.slices.last().map_or(0, |slice| slice.end);
        let left = self.total.saturating_sub(self.cut_at);
        // Start-up code takes long for its few instructions, since all of it is new.
        let fitting = (left / PART).min(self.cut_at / START_PART);
        let length = self.length.unwrap_or(fitting.clamp(LEAST_LENGTH, MOST_LENGTH));
        if self.work - last_end >= length {
            self.cut(thread, to, self.work, self.instructions);
        }
    }

    /// Ends a slice when a thread's batch up to `place` has joined.
    fn cut(&mut self, thread: ThreadId, place: Place, end: u64, instructions: u64) {
        for (&id, lane) in &self.lanes {
            let pauses = &mut self.plan.pauses[lane.segment];
            pauses.is_crowded |= self.lanes.len() > CROWD;
            let end = if id == thread { place } else { lane.to };
            let start = lane.starts.iter().rfind(|start| start.position + LEAD_IN <= end.position);
            let zone = *start.unwrap_or(&lane.starts[0])..end;
            if pauses.detailed.last() != Some(&zone) {
                // No batch may bring the work to the cut before the last interval opens. And a thread
                // that sleeps has a small last batch.
                pauses.stops.extend([zone.start, lane.from, zone.end]);
                pauses.detailed.push(zone);
            }
        }
        self.end_slice(end, instructions);
        self.alive = self.lanes.keys().copied().take(2).collect();
    }

    fn end_slice(&mut self, end: u64, instructions: u64) {
        let lone_thread = if let [thread] = self.alive[..] { Some(thread) } else { None };
        let own = instructions.saturating_sub(self.cut_at);
        self.plan.slices.push(Slice { end, instructions: own, role: OnceLock::new(), lone_thread });
        self.cut_at = instructions;
    }

    fn finish(mut self) -> Plan {
        match self.plan.slices.last_mut() {
            Some(last) if last.end == self.work => last.end = u64::MAX,
            _ => self.end_slice(u64::MAX, self.trace.instructions()),
        }
        for pauses in &mut self.plan.pauses {
            pauses.stops.sort_unstable();
            pauses.stops.dedup();
        }
        self.plan
    }
}
