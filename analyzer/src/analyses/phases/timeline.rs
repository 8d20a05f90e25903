//! Divides a run into intervals of equal length, counted over all threads in the order of time.
//!
//! So an interval holds what the threads did together, and its use of shared caches is whole.

use std::{cmp::Reverse, collections::BinaryHeap, ops::Range};

use rewake_formats::trace::{Segment, Thread, ThreadId, Trace};

use crate::marks::{Mappings, Mark, Marks};

/// A shorter interval would hold only a few blocks.
const LEAST_LENGTH: u64 = 100;

#[derive(Clone)]
pub struct Timeline {
    /// Where each interval starts among all instructions, and then where the last one ends.
    bounds: Vec<u64>,
    /// By thread: each position at which it enters another interval, with that one's number.
    cuts: Vec<Vec<(u64, usize)>>,
}

impl Timeline {
    /// It has `wanted` intervals, unless the trace is too short. Nothing is replayed.
    pub fn new(trace: &Trace, wanted: u32) -> Self {
        let total = trace.instructions();
        let count = (total / LEAST_LENGTH).clamp(1, wanted.into());
        let bound = |number| (u128::from(total) * u128::from(number) / u128::from(count)) as u64;
        let threads = trace.threads();
        let bounds = (0..=count).map(bound).collect();
        let mut timeline = Self { bounds, cuts: vec![Vec::new(); threads.len()] };

        let mut lanes: Vec<_> = threads.iter().map(|thread| stretches(trace, thread)).collect();
        let mut turn = |thread: usize| {
            lanes[thread]
                .next()
                .map(|(time, Range { start, end })| Reverse((time, thread, start, end)))
        };
        let mut turns: BinaryHeap<_> = (0..threads.len()).filter_map(&mut turn).collect();
        let mut done = 0;
        while let Some(Reverse((_, thread, mut position, end))) = turns.pop() {
            while position < end {
                let (number, left) = timeline.at_count(done);
                let cuts = &mut timeline.cuts[thread];
                if cuts.last().is_none_or(|cut| cut.1 != number) {
                    cuts.push((position, number));
                }
                let length = left.min(end - position);
                position += length;
                done += length;
            }
            turns.extend(turn(thread));
        }
        timeline
    }

    /// How many intervals there are.
    pub fn len(&self) -> usize {
        self.bounds.len() - 1
    }

    /// An interval's place among all instructions.
    pub fn range(&self, number: usize) -> Range<u64> {
        self.bounds[number]..self.bounds[number + 1]
    }

    /// The interval that follows so many of all instructions, and how many it has left.
    pub fn at_count(&self, count: u64) -> (usize, u64) {
        match self.bounds.partition_point(|&bound| bound <= count) {
            next if next < self.bounds.len() => (next - 1, self.bounds[next] - count),
            _ => (self.len() - 1, u64::MAX),
        }
    }

    /// The interval that a thread's position is in, with all of that thread's positions in it.
    pub fn at_position(&self, thread: ThreadId, position: u64) -> (usize, Range<u64>) {
        let cuts = &self.cuts[thread.index()];
        let next = cuts.partition_point(|cut| cut.0 <= position).max(1);
        let (start, number) = cuts.get(next - 1).copied().unwrap_or_default();
        (number, start..cuts.get(next).map_or(u64::MAX, |cut| cut.0))
    }
}

/// A thread's positions from stamp to stamp, each with the time at which they start.
fn stretches<'t>(trace: &'t Trace, thread: &'t Thread) -> impl Iterator<Item = (u64, Range<u64>)> {
    let has_company = trace.threads().len() > 1;
    thread.segments.iter().flat_map(move |segment: &Segment| {
        // Replay will report a segment that cannot be read.
        let mut marks = has_company.then(|| Marks::new(trace, segment).ok()).flatten();
        let mut position = segment.start;
        let mut time = segment.start_time;
        std::iter::from_fn(move || {
            if position == segment.end {
                return None;
            }
            let start = (time, position);
            (position, time) = match marks.as_mut().map(|m| m.advance(&mut Mappings::default())) {
                Some(Ok(Mark::Stamp(at, now))) => (at.clamp(position, segment.end), now.max(time)),
                _ => (segment.end, time),
            };
            Some((start.0, start.1..position))
        })
    })
}
