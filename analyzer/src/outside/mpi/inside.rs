//! Which accesses are made within a call of MPI.
//!
//! Other ranks read the library's own buffers too, and no argument says where those are.

use std::ops::Range;

use rewake_formats::trace::ThreadId;
use rustc_hash::FxHashMap;

use crate::events::{Batch, Call, CallKind, Clue, Event};

#[derive(Clone, Default)]
struct Thread {
    /// Where the return address of its outermost open call lies.
    slot: Option<u64>,
    /// Ranges of its latest batch's accesses, ascending.
    accesses: Vec<Range<usize>>,
}

#[derive(Clone, Default)]
pub struct Inside(FxHashMap<ThreadId, Thread>);

impl Inside {
    /// Takes in a thread's next batch, which must have its calls.
    pub fn join(&mut self, batch: &Batch) {
        let Thread { slot, accesses } = self.0.entry(batch.thread).or_default();
        accesses.clear();
        let (mut start, mut calls) = (0, &batch.calls[..]);
        for mark in batch.marks.iter().map(Some).chain([None]) {
            let next = match mark.map(|mark| &mark.event) {
                Some(Event::Clue(clue)) => match &**clue {
                    Clue::Mpi(call) => Some(call.slot),
                    _ => continue,
                },
                Some(Event::Gap) | None => None,
                Some(_) => continue,
            };
            let due =
                calls.partition_point(|call| mark.is_none_or(|mark| call.block <= mark.block));
            let earlier = calls.split_off(..due).unwrap_or_default();
            let now = mark.map_or(batch.accesses.len(), |mark| mark.access as usize);
            if let Some(open) = *slot {
                let end = earlier.iter().find(|call| leaves(call, open));
                accesses.push(start..end.map_or(now, |call| call.access as usize));
                let is_gap = mark.is_some() && next.is_none();
                slot.take_if(|_| end.is_some() || is_gap);
            }
            *slot = slot.or(next);
            start = now;
        }
    }

    pub fn end_thread(&mut self, thread: ThreadId) {
        self.0.remove(&thread);
    }

    /// Whether an access of a thread's latest batch is inside, and the first later one that may differ.
    pub fn at(&self, thread: ThreadId, access: usize) -> (bool, usize) {
        let ranges = self.0.get(&thread).map_or(&[][..], |thread| &thread.accesses);
        match ranges.get(ranges.partition_point(|range| range.end <= access)) {
            Some(range) if range.start <= access => (true, range.end),
            next => (false, next.map_or(usize::MAX, |range| range.start)),
        }
    }
}

fn leaves(call: &Call, slot: u64) -> bool {
    matches!(call.kind, CallKind::Return | CallKind::LongJump) && call.slot >= slot
}
