//! The moments in a batch at which a thread's open loops and calls change.

use std::ops::Range;

use super::loops::{Loops, Place};
use crate::events::{Batch, ChangeKind};

#[derive(Clone, Copy)]
pub enum Turn {
    Reach(Place),
    /// Adds a frame with this slot.
    Enter(u64),
    /// The innermost frame starts anew, with another function.
    TailCall,
    /// Ends the frames past a depth.
    Leave(u32),
    /// The same, for a return to code that is in no loop. That saves most returns a second turn.
    LeaveLoops(u32),
}

/// Lists a batch's turns, each with the accesses before it. `last` is the place at which its first
/// block would be no turn; it returns the same for the next batch.
pub fn list(loops: &Loops, batch: &Batch, last: Place, turns: &mut Vec<(u32, Turn)>) -> Place {
    turns.clear();
    let mut scan = Scan { loops, batch, turns, last };
    if batch.is_skimmed {
        scan.skim();
        return Place::UNKNOWN;
    }
    scan.run(batch.blocks_after(0));
    for change in 1..batch.stack.len() {
        let blocks = batch.blocks_after(change);
        scan.change(change, &blocks);
        scan.run(blocks);
    }
    scan.last
}

/// Finds where a batch's blocks reach a head, or go from one loop to another.
struct Scan<'s> {
    loops: &'s Loops,
    batch: &'s Batch,
    turns: &'s mut Vec<(u32, Turn)>,
    /// The place at which the next block would be no turn.
    last: Place,
}

impl Scan<'_> {
    /// Without accesses it only matters which frames and loops are open at the end.
    fn skim(&mut self) {
        let last = self.batch.stack.len() - 1;
        let mut openers = Vec::new();
        self.batch.list_openers(0, last, &mut openers);
        for opener in openers {
            self.skip_to(opener - 1);
            self.change(opener, &(0..0));
        }
        self.skip_to(last);
    }

    /// Goes to the end of the blocks after a change. The last that a frame has run decides its loops.
    fn skip_to(&mut self, change: usize) {
        let stack = &self.batch.stack;
        let depth = stack[change].depth;
        self.turns.push((0, Turn::Leave(depth)));
        let mut own =
            (stack[change].opener as usize..=change).rev().filter(|&i| stack[i].depth == depth);
        if let Some(block) = own.find_map(|own| self.batch.blocks_after(own).next_back()) {
            self.last = Place::UNKNOWN;
            self.run(block..block + 1);
        }
    }

    /// Takes a change of the stack, given the blocks between it and the next.
    #[inline(always)]
    fn change(&mut self, index: usize, blocks: &Range<usize>) {
        let change = &self.batch.stack[index];
        let first = self.batch.blocks[blocks.clone()].first();
        let place = first.map(|first| self.loops.places[first.first.index()]);
        self.last = Place::default();
        let turn = match change.kind {
            ChangeKind::Return if place == Some(Place::default()) => Turn::LeaveLoops(change.depth),
            ChangeKind::Return | ChangeKind::Leave => {
                self.last = Place::UNKNOWN;
                Turn::Leave(change.depth)
            }
            ChangeKind::Reset => Turn::LeaveLoops(0),
            ChangeKind::TailCall => Turn::TailCall,
            _ => Turn::Enter(change.slot),
        };
        self.turns.push((change.access, turn));
    }

    #[inline(always)]
    fn run(&mut self, range: Range<usize>) {
        let Batch { blocks, block_ends, .. } = self.batch;
        for (index, block) in (range.start..).zip(&blocks[range]) {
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
    }

    /// Follows a block that runs on into a loop, such as its first iteration.
    fn within(&mut self, index: usize, mut access: u32) {
        let block = self.batch.blocks[index];
        let end = self.batch.block_ends[index];
        let mut site = block.first;
        let mut left = block.length;
        let turns = &self.loops.turns;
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
            site = turn;
            left -= steps;
            self.last = place.plain();
        }
    }
}
