//! Lines in the order of their last touches, with holes where lines were invalidated.

use std::ops::Range;

use super::{
    bins::Bin,
    edges::{Held, Layer},
    holes::Holes,
    lines,
    stack::Stack,
};
use crate::{
    host,
    maps::{Allowance, Array, Cell},
};

// What a line's cell can hold.
const UNTOUCHED: u64 = 0;
const INVALIDATED: u64 = 1;
/// Plus a number below 16, for a line that is kept above the pile.
pub const ABOVE: u64 = 16;
/// Plus twice its slot, plus [`FORGOTTEN`] if it was unmapped since its last touch.
const IN_STACK: u64 = 32;
const FORGOTTEN: u64 = 1;

/// The lower part of an LRU stack. Its user keeps the upper part, and says how many entries that has.
#[derive(Clone)]
pub struct Pile<C: Cell> {
    /// By line. A worker has few lines, and so can have narrow cells.
    cells: Array<C>,
    stack: Stack,
    /// The slots of invalidated lines. They count toward depth, and the topmost is the greatest.
    holes: Holes,
}

impl<C: Cell> Pile<C> {
    pub fn new(allowance: &Allowance) -> Self {
        let cells = Array::new(allowance);
        Self { cells, stack: Stack::new(allowance), holes: Holes::new(allowance) }
    }

    /// How many lines it has room for.
    pub fn extent(&self) -> usize {
        self.cells.len()
    }

    #[inline(always)]
    pub fn has_hole(&self) -> bool {
        !self.holes.is_empty()
    }

    #[inline(always)]
    pub fn cell(&self, line: usize) -> Option<u64> {
        self.cells.get(line).map(|&cell| cell.into())
    }

    /// Takes a line out for the upper part, which grows by it. Says where the line was, or gives
    /// `first` if it was never touched.
    #[inline(always)]
    pub fn lift(&mut self, line: usize, above: u64, first: Bin) -> Bin {
        let cell = self.clear(line);
        if cell < IN_STACK {
            self.fill_hole();
            return miss(cell, first);
        }
        let slot = slot_of(cell);
        // Lines above the topmost hole move down into it, and those below it stay.
        let depth = match self.holes.take_topmost(slot) {
            Some(hole) => self.move_hole(hole, slot),
            None => self.stack.remove(slot),
        };
        hit(cell, above + depth)
    }

    /// The same if the upper part has a hole. That moves to the line's place.
    #[inline(always)]
    pub fn swap_for_hole(&mut self, line: usize, above: u64, first: Bin) -> Bin {
        let cell = self.clear(line);
        if cell < IN_STACK {
            return miss(cell, first);
        }
        self.holes.add(slot_of(cell));
        hit(cell, above + self.stack.depth(slot_of(cell)))
    }

    /// Closes the topmost hole, if there is one.
    #[inline(always)]
    pub fn fill_hole(&mut self) {
        if let Some(hole) = self.holes.take_topmost(0) {
            self.stack.remove(hole);
        }
    }

    /// Notes a number for a line that was lifted.
    #[inline(always)]
    pub fn label(&mut self, line: usize, number: u64) {
        self.cells[line] = C::of(ABOVE + number);
    }

    /// Puts a line on top that is not in the pile.
    #[inline(always)]
    pub fn push(&mut self, line: usize) {
        let slot = self.next_slot();
        *lines::entry(&mut self.cells, line) = C::of(IN_STACK + 2 * slot);
    }

    /// Puts an entry on top that only adds to the depth of those beneath.
    pub fn push_blank(&mut self, is_hole: bool) {
        let slot = self.next_slot();
        if is_hole {
            self.holes.add(slot);
        }
    }

    /// Leaves a hole in place of a line, if it is in the pile.
    #[inline]
    pub fn invalidate(&mut self, line: usize) {
        if let Some(cell) = self.cell(line).filter(|&cell| cell >= IN_STACK) {
            self.holes.add(slot_of(cell));
            self.cells[line] = C::of(if cell & FORGOTTEN != 0 { UNTOUCHED } else { INVALIDATED });
        }
    }

    /// Notes that a line was invalidated after it was lifted.
    pub fn note_invalidated(&mut self, line: usize) {
        *lines::entry(&mut self.cells, line) = C::of(INVALIDATED);
    }

    /// Makes the next touch of some lines cold. They keep their places, as they would in a cache.
    pub fn forget(&mut self, lines: Range<usize>) {
        for cell in self.cells.get_mut(lines).unwrap_or_default() {
            let state = (*cell).into();
            *cell = C::of(if state >= IN_STACK { state | FORGOTTEN } else { UNTOUCHED });
        }
    }

    /// Frees some indices for other lines. The old ones still add to the depth of those beneath.
    pub fn abandon(&mut self, lines: Range<usize>) {
        self.cells.get_mut(lines).unwrap_or_default().fill(C::of(UNTOUCHED));
    }

    /// Its contents. `name` gives the number by which they refer to a line.
    #[inline(always)]
    pub fn into_held(mut self, name: impl Fn(usize) -> u32) -> Held {
        let (entries, rank) = self.stack.take_ranks();
        let mut layers = vec![Layer::BLANK; entries as usize];
        let mut invalidated = Vec::new();
        for (line, &cell) in self.cells.iter().enumerate() {
            let cell = cell.into();
            if cell >= IN_STACK {
                let layer = Layer::new(name(line), cell & FORGOTTEN != 0);
                layers[rank(slot_of(cell)) as usize] = layer;
            } else if cell == INVALIDATED {
                invalidated.push(name(line));
            }
        }
        invalidated.shrink_to_fit();
        Held { layers, invalidated }
    }

    /// Closes a hole that was taken out, and leaves one at a lower slot. Returns that slot's depth.
    #[inline(always)]
    fn move_hole(&mut self, hole: u64, slot: u64) -> u64 {
        let depth = self.stack.depth(slot);
        self.stack.remove(hole);
        self.holes.add(slot);
        depth
    }

    /// Returns what a line's cell held. Its slot may go, so a renumbering must not see it.
    #[inline(always)]
    fn clear(&mut self, line: usize) -> u64 {
        std::mem::replace(lines::entry(&mut self.cells, line), C::of(UNTOUCHED)).into()
    }

    #[inline(always)]
    fn next_slot(&mut self) -> u64 {
        if self.stack.is_full() {
            renumber_pile(self);
        }
        self.stack.push()
    }

    #[inline(always)]
    fn renumber(&mut self) {
        let new_slot = self.stack.renumber(self.cells.len() as u64);
        for cell in self.cells.iter_mut() {
            let state = (*cell).into();
            if state >= IN_STACK {
                *cell = C::of(IN_STACK + 2 * new_slot(slot_of(state)) + (state & FORGOTTEN));
            }
        }
        self.holes.renumber(new_slot);
    }
}

host::tuned! {
    fn renumber_pile<C: Cell>(pile: &mut Pile<C>) {
        pile.renumber();
    }
}

#[inline(always)]
fn slot_of(cell: u64) -> u64 {
    (cell - IN_STACK) / 2
}

#[inline(always)]
fn hit(cell: u64, depth: u64) -> Bin {
    if cell & FORGOTTEN != 0 { Bin::COLD } else { Bin::of(depth) }
}

#[inline(always)]
fn miss(cell: u64, first: Bin) -> Bin {
    if cell == INVALIDATED { Bin::COHERENCE } else { first }
}
