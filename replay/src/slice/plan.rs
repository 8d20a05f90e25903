//! Chooses the pieces of segments that a slice keeps.
//!
//! It goes through the threads' intervals between stamps in the order in which they start, and divides
//! those in which a range or a call begins or ends. So the threads of a process enter and leave a window
//! together, as nearly as the stamps tell.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap},
    ops::Range,
};

use rewake_formats::trace::{
    Gap, GapReason, Layout, OpenCall, ProcessId, Segment, SpaceId, Thread, ThreadId, Trace,
};

use crate::marks::{Mappings, Mark, Marks};
use crate::{playback::Part, playback::walk::ConvertError};

/// Each costs a key frame for every thread, and a layout.
pub const MAX_WINDOWS: usize = 1 << 14;

/// A part of a segment that is kept.
pub struct Piece<'t> {
    pub segment: &'t Segment,
    pub positions: Range<u64>,
    /// The number of its window in its process, which the slice takes as its round.
    pub window: u32,
    pub time: u64,
    /// Whether what comes before it, and what comes after, is left out or in another window.
    pub follows_gap: bool,
    ends_with_gap: bool,
    pub open_calls: Option<Vec<OpenCall>>,
}

impl Piece<'_> {
    /// `ids` has the new id of each thread that is kept.
    pub fn part(&self, ids: &[Option<ThreadId>]) -> Part<'_> {
        Part {
            positions: self.positions.clone(),
            thread: ids[self.segment.thread.index()].expect("a thread with a piece is kept"),
            round: self.window,
            time: self.time,
            open_calls: self.open_calls.as_deref(),
            ends_with_gap: self.ends_with_gap,
        }
    }
}

#[derive(Default)]
pub struct SlicePlan<'t> {
    /// By thread, in order.
    pub pieces: Vec<Vec<Piece<'t>>>,
    /// The mappings at the start of each window.
    pub layouts: BTreeMap<(SpaceId, u32), Layout>,
    pub gaps: Vec<Gap>,
}

/// Where a thread is.
#[derive(Default)]
struct Lane<'t> {
    /// The index of its segment.
    index: usize,
    marks: Option<Marks<'t>>,
    position: u64,
    /// The positions and times of the stamps around it.
    last: (u64, u64),
    next: (u64, u64),
    /// Whether `next` is the segment's end.
    is_ending: bool,
    is_in_function: bool,
    /// Whether any of it was left out since its last piece.
    has_skipped: bool,
}

#[derive(Default)]
struct Process {
    window: u32,
    /// The index of the gap that is going on.
    gap: Option<usize>,
    threads_in_function: u32,
}

#[derive(Default)]
struct Space {
    mappings: Mappings,
    /// The trace's round that they started from, and the round that a gap ended.
    round: Option<u32>,
    gap_in: Option<u32>,
}

struct Planner<'t, 'a> {
    trace: &'t Trace,
    chosen: &'a [bool],
    /// Those that are not yet over, by their starts.
    ranges: &'a [Range<u64>],
    /// By thread: the positions at which it is in the function.
    within: Option<&'a [Vec<Range<u64>>]>,
    count: u64,
    processes: Vec<Process>,
    spaces: Vec<Space>,
    plan: SlicePlan<'t>,
}

/// Whether a number is in one of some ranges, and how long that stays so.
fn locate(ranges: &[Range<u64>], at: u64) -> (bool, u64) {
    match ranges.get(ranges.partition_point(|range| range.end <= at)) {
        Some(range) if range.start <= at => (true, range.end - at),
        Some(range) => (false, range.start - at),
        None => (false, u64::MAX),
    }
}

/// In order, and with those that touch made one.
fn united(ranges: &[Range<u64>]) -> Vec<Range<u64>> {
    let mut ranges =
        if ranges.is_empty() { Vec::from_iter(Some(0..u64::MAX)) } else { ranges.to_vec() };
    ranges.retain(|range| !range.is_empty());
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|later, earlier| {
        let touches = later.start <= earlier.end;
        if touches {
            earlier.end = earlier.end.max(later.end);
        }
        touches
    });
    ranges
}

impl<'t> SlicePlan<'t> {
    pub fn new(
        trace: &'t Trace,
        chosen: &[bool],
        ranges: &[Range<u64>],
        within: Option<&[Vec<Range<u64>>]>,
    ) -> Result<Self, ConvertError> {
        let refuse = |why: String| Err(ConvertError::Options(why));
        let threads = trace.threads();
        let total: u64 = (trace.segments())
            .filter(|segment| chosen[segment.thread.index()])
            .map(Segment::instructions)
            .sum();
        if let Some(beyond) = ranges.iter().find(|range| range.start >= total) {
            let start = beyond.start;
            return refuse(format!(
                "a range starts at {start}, but there are {total} instructions to choose from"
            ));
        }
        let mut planner = Planner {
            trace,
            chosen,
            ranges: &united(ranges),
            within,
            count: 0,
            processes: (0..trace.process_count()).map(|_| Process::default()).collect(),
            spaces: (0..trace.space_count()).map(|_| Space::default()).collect(),
            plan: Self { pieces: threads.iter().map(|_| Vec::new()).collect(), ..Self::default() },
        };
        let mut lanes: Vec<_> = threads.iter().map(|_| Lane::default()).collect();
        let first = |(index, thread): (usize, &Thread)| {
            Some(Reverse((thread.segments.first()?.start_time, index)))
        };
        let mut turns: BinaryHeap<_> = threads.iter().enumerate().filter_map(first).collect();
        let end = planner.ranges.last().map_or(0, |range| range.end);
        while let Some(Reverse((time, thread))) = turns.pop()
            && planner.count < end
        {
            let next = planner.take_turn(thread, &mut lanes[thread], time)?;
            turns.extend(next.map(|next| Reverse((next.max(time), thread))));
            if planner.plan.gaps.len() > MAX_WINDOWS {
                return refuse(format!(
                    "the slice would have over {MAX_WINDOWS} windows; narrow it with --range"
                ));
            }
        }
        let mut plan = planner.plan;
        for (pieces, thread) in plan.pieces.iter_mut().zip(threads) {
            let mut goes_on =
                pieces.last().zip(thread.segments.last()).is_some_and(|(piece, last)| {
                    std::ptr::eq(piece.segment, last)
                        && piece.positions.end == last.end
                        && last.whole
                });
            for piece in pieces.iter_mut().rev() {
                piece.ends_with_gap = !std::mem::replace(&mut goes_on, !piece.follows_gap);
            }
        }
        if plan.pieces.iter().all(Vec::is_empty) {
            return refuse("the slice would be empty; choose other threads or ranges".into());
        }
        Ok(plan)
    }
}

impl<'t> Planner<'t, '_> {
    /// Moves a thread on, and gives the time of its next turn.
    fn take_turn(
        &mut self,
        thread: usize,
        lane: &mut Lane<'t>,
        time: u64,
    ) -> Result<Option<u64>, ConvertError> {
        let all = &self.trace.threads()[thread];
        let segment = &all.segments[lane.index];
        let process = all.start.process;
        let space = &mut self.spaces[all.start.space.index()];
        let is_new = lane.marks.is_none();
        let marks = match &mut lane.marks {
            Some(marks) => marks,
            None => {
                if space.round < Some(segment.round)
                    && let Some(layout) = self.trace.layout(all.start.space, segment.round)?
                {
                    space.mappings = Mappings::new(layout.mappings);
                    space.round = Some(segment.round);
                }
                if space.gap_in.take_if(|round| *round < segment.round).is_some() {
                    self.processes[process.index()].window += 1;
                }
                lane.position = segment.start;
                lane.next = (segment.start, time);
                lane.marks.insert(Marks::new(self.trace, segment)?)
            }
        };
        // The first stretch comes before any change of mappings, so that its layout is the trace's.
        if !is_new && lane.position == lane.next.0 {
            lane.last = lane.next;
            let (position, time) = match marks.advance(&mut space.mappings)? {
                Mark::Stamp(position, time) => (position, time),
                Mark::End(has_gap) => {
                    space.gap_in = space.gap_in.max(has_gap.then_some(segment.round));
                    lane.is_ending = true;
                    (segment.end, time)
                }
            };
            lane.next = (position, time.max(lane.last.1));
        }
        if self.chosen[thread] {
            self.take_stretch(segment, process, lane, time);
        } else {
            lane.position = lane.next.0;
        }
        if lane.position < lane.next.0 {
            let share =
                u128::from(lane.next.1 - lane.last.1) * u128::from(lane.position - lane.last.0);
            return Ok(Some(lane.last.1 + (share / u128::from(lane.next.0 - lane.last.0)) as u64));
        } else if !std::mem::take(&mut lane.is_ending) {
            return Ok(Some(lane.next.1));
        }
        lane.marks = None;
        lane.index += 1;
        let next = all.segments.get(lane.index);
        if next.is_none() && lane.is_in_function {
            self.processes[process.index()].threads_in_function -= 1;
        }
        Ok(next.map(|next| next.start_time))
    }

    /// Keeps or leaves out the thread's next instructions, as many as share that fate.
    fn take_stretch(&mut self, segment: &'t Segment, id: ProcessId, lane: &mut Lane, time: u64) {
        let thread = segment.thread.index();
        let start = lane.position;
        let process = &mut self.processes[id.index()];
        let (is_in_range, mut length) = locate(self.ranges, self.count);
        length = length.min(lane.next.0 - start);
        if let Some(within) = self.within {
            let (is_in, lasts) = locate(&within[thread], start);
            process.threads_in_function -= u32::from(lane.is_in_function);
            process.threads_in_function += u32::from(is_in);
            lane.is_in_function = is_in;
            length = length.min(lasts);
        }
        lane.position = start + length;
        self.count += length;
        let is_kept = is_in_range && (self.within.is_none() || process.threads_in_function > 0);
        // Where nothing can be left out, even a segment without instructions is kept.
        let keeps_all = self.within.is_none() && self.ranges.first() == Some(&(0..u64::MAX));
        if length == 0 && !keeps_all {
            return;
        }
        if !is_kept {
            let gap = *process.gap.get_or_insert_with(|| {
                let reason = GapReason::OutsideWindow;
                let instructions = Some(0);
                let start_time = time.saturating_sub(1);
                self.plan.gaps.push(Gap {
                    process: id,
                    reason,
                    start_time,
                    end_time: None,
                    instructions,
                });
                self.plan.gaps.len() - 1
            });
            let gap = &mut self.plan.gaps[gap];
            (gap.end_time, gap.instructions) =
                (Some(time), gap.instructions.map(|sum| sum + length));
            lane.has_skipped = true;
            return;
        }
        if let Some(gap) = process.gap.take() {
            self.plan.gaps[gap].end_time = Some(time);
            process.window += 1;
        }
        let window = process.window;
        let pieces = &mut self.plan.pieces[thread];
        let has_skipped = std::mem::take(&mut lane.has_skipped);
        let follows_gap = has_skipped || pieces.last().is_some_and(|last| last.window != window);
        match pieces.last_mut() {
            Some(last) if !follows_gap && std::ptr::eq(last.segment, segment) => {
                last.positions.end = lane.position;
            }
            _ => pieces.push(Piece {
                segment,
                positions: start..lane.position,
                window,
                time,
                follows_gap,
                ends_with_gap: false,
                open_calls: None,
            }),
        }
        let space = self.trace.threads()[thread].start.space;
        self.plan.layouts.entry((space, window)).or_insert_with(|| Layout {
            space,
            round: window,
            mappings: self.spaces[space.index()].mappings.all(),
        });
    }
}
