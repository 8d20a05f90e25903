//! The moments in a batch at which a thread's open loops and calls change.

use super::loops::{Loops, Place};
use crate::events::{Batch, CallKind, Event};

#[derive(Clone, Copy)]
pub enum Turn {
    Reach(Place),
    Call(u64),
    /// Ends the frames whose slots are at or below an address.
    Leave(u64),
    /// The same, for a return to code that is in no loop. That saves most returns a second turn.
    LeaveLoops(u64),
    Signal(u64),
    SignalReturn,
    Gap,
}

/// Lists a batch's turns, each with the accesses before it. `last` is the place at which its first
/// block would be no turn; it returns the same for the next batch.
pub fn list(loops: &Loops, batch: &Batch, last: Place, turns: &mut Vec<(u32, Turn)>) -> Place {
    turns.clear();
    let mut scan = Scan { loops, batch, turns, block: 0, last };
    let mut calls = &batch.calls[..];
    for mark in batch.marks.iter().map(Some).chain([None]) {
        while let [call, later @ ..] = calls
            && mark.is_none_or(|mark| call.block <= mark.block)
        {
            calls = later;
            let (turn, then) = match call.kind {
                CallKind::Call | CallKind::TailCall => (Turn::Call(call.slot), Place::default()),
                CallKind::Return if scan.is_in_no_loop(call.block) => {
                    (Turn::LeaveLoops(call.slot), Place::default())
                }
                CallKind::Return => (Turn::Leave(call.slot), Place::UNKNOWN),
                CallKind::LongJump => (Turn::Leave(call.slot.saturating_sub(1)), Place::UNKNOWN),
            };
            scan.until(call.block as usize);
            scan.turns.push((call.access, turn));
            scan.last = then;
        }
        let Some(mark) = mark else { break };
        let turn = match mark.event {
            // The frame outlasts the handler's `ret`, and the `rt_sigreturn` above that.
            Event::SignalEntry { stack_pointer, .. } => {
                Turn::Signal(stack_pointer.saturating_add(16))
            }
            Event::SignalReturn { .. } => Turn::SignalReturn,
            Event::Gap => Turn::Gap,
            _ => continue,
        };
        scan.until(mark.block as usize);
        scan.turns.push((mark.access, turn));
        scan.last = Place::UNKNOWN;
    }
    scan.until(batch.blocks.len());
    scan.last
}

/// Finds where a batch's blocks reach a head, or go from one loop to another.
struct Scan<'s> {
    loops: &'s Loops,
    batch: &'s Batch,
    turns: &'s mut Vec<(u32, Turn)>,
    /// The next block, and the place at which it would be no turn.
    block: usize,
    last: Place,
}

impl Scan<'_> {
    #[inline(always)]
    fn is_in_no_loop(&self, block: u32) -> bool {
        let block = self.batch.blocks.get(block as usize);
        block.is_some_and(|block| self.loops.places[block.first.index()] == Place::default())
    }

    #[inline(always)]
    fn until(&mut self, end: usize) {
        let Batch { blocks, block_ends, .. } = self.batch;
        // Without accesses it only matters which loops are open, and the last block decides that.
        if self.batch.is_skimmed {
            self.block = self.block.max(end.saturating_sub(1));
        }
        for (index, block) in (self.block..).zip(blocks.get(self.block..end).unwrap_or_default()) {
            let place = self.loops.places[block.first.index()];
            if place != self.last {
                let start = block_ends.get(index.wrapping_sub(1)).copied().unwrap_or(0);
                self.turns.push((start, Turn::Reach(place)));
                self.last = place.plain();
                if place.turns_later() {
                    self.within(index, start);
                }
            }
        }
        self.block = self.block.max(end);
    }

    /// Follows a block that runs on into a loop, such as its first iteration.
    fn within(&mut self, index: usize, mut access: u32) {
        let (block, end) = (self.batch.blocks[index], self.batch.block_ends[index]);
        let (mut site, mut left, turns) = (block.first, block.length, &self.loops.turns);
        while let Some((turn, steps)) = turns[site.index()].filter(|&(_, steps)| steps < left) {
            let leads_there = |access: u32| {
                turns[self.batch.accesses[access as usize].site.index()]
                    .is_some_and(|t| t.0 == turn)
            };
            while access < end && leads_there(access) {
                access += 1;
            }
            let place = self.loops.places[turn.index()];
            self.turns.push((access, Turn::Reach(place)));
            (site, left, self.last) = (turn, left - steps, place.plain());
        }
    }
}
