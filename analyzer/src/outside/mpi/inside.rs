//! Which accesses are made within a call of MPI.
//!
//! Other ranks read the library's own buffers too, and no argument says where those are.

use std::ops::Range;

use rewake_formats::trace::ThreadId;
use rustc_hash::FxHashMap;

use crate::events::{Batch, Clue, Event, Mark};

#[derive(Clone, Default)]
struct Thread {
    /// That of the frame of its outermost open call.
    depth: Option<u32>,
    /// Ranges of its latest batch's accesses, ascending.
    accesses: Vec<Range<usize>>,
}

#[derive(Clone, Default)]
pub struct Inside(FxHashMap<ThreadId, Thread>);

impl Inside {
    /// Takes in a thread's next batch, which must have its calls.
    pub fn join(&mut self, batch: &Batch) {
        let Thread { depth, accesses } = self.0.entry(batch.thread).or_default();
        accesses.clear();
        let is_call = |mark: &&Mark| matches!(&mark.event, Event::Clue(clue) if matches!(**clue, Clue::Mpi(_)));
        let mut calls = batch.marks.iter().filter(is_call);
        // The last change of the stack that is done, and the first access of the open call.
        let mut change = 0;
        let mut start = 0;
        loop {
            if let Some(open) = *depth {
                let Some(end) = batch.end_of_frame(change, open) else {
                    return accesses.push(start..batch.accesses.len());
                };
                accesses.push(start..batch.stack[end].access as usize);
                change = end;
            }
            *depth = None;
            let Some(call) = calls.find(|call| call.block >= batch.stack[change].block) else {
                return;
            };
            change = batch.change_at(change, call.block);
            start = call.access as usize;
            *depth = Some(batch.stack[change].depth);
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
