//! An LRU stack of lines, with holes where lines were invalidated.
//!
//! Most reuses are near, so the top 16 lines are in a *front*, whose order is one word and changes
//! without a branch. The others, and all holes, are in a [`Stack`] beneath it.

use std::{collections::BinaryHeap, ops::Range};

use super::{bins::Bin, lines, stack::Stack};

const WAYS: u32 = 16;
const EACH_NIBBLE: u64 = u64::MAX / 15;

// What a line's cell can hold.
const UNTOUCHED: u64 = 0;
const INVALIDATED: u64 = 1;
/// Plus its way.
const IN_FRONT: u64 = 16;
/// Plus twice its slot, plus [`FORGOTTEN`] if it was unmapped since its last touch.
const IN_STACK: u64 = 32;
const FORGOTTEN: u64 = 1;

#[derive(Clone)]
pub struct Lru {
    /// By line.
    cells: Vec<u64>,
    /// The ways of the front as nibbles, the top one lowest. The first `length` are in use.
    order: u64,
    length: u32,
    /// By way: its line.
    front: [usize; WAYS as usize],
    stack: Stack,
    /// The slots of invalidated lines. They count toward depth, and the topmost is the greatest.
    holes: BinaryHeap<u64>,
}

impl Default for Lru {
    fn default() -> Self {
        let (cells, front, stack, holes) = Default::default();
        Self { cells, order: 0xfedc_ba98_7654_3210, length: 0, front, stack, holes }
    }
}

impl Lru {
    /// How many lines it has room for.
    pub fn extent(&self) -> usize {
        self.cells.len()
    }

    /// Puts a line on top, and says where it was. A line that was never touched gives `first`.
    #[inline(always)]
    pub fn touch(&mut self, line: usize, first: Bin) -> Bin {
        match self.cells.get(line).map(|cell| cell ^ IN_FRONT) {
            Some(way @ ..16) => raise(&mut self.order, way),
            _ => self.fetch(line, first),
        }
    }

    /// The same for many lines.
    #[inline(always)]
    pub fn touch_all(&mut self, lines: impl Iterator<Item = usize>, first: Bin, bins: &mut [Bin]) {
        // Each touch depends on the last through the order, so that stays in a register.
        let mut order = self.order;
        for (line, bin) in lines.zip(bins) {
            if let Some(way @ ..16) = self.cells.get(line).map(|cell| cell ^ IN_FRONT) {
                *bin = raise(&mut order, way);
            } else {
                self.order = order;
                *bin = self.fetch(line, first);
                order = self.order;
            }
        }
        self.order = order;
    }

    /// Leaves a hole in place of a line.
    pub fn invalidate(&mut self, line: usize) {
        if let Some(cell) = self.cell_in_stack(line) {
            self.holes.push(slot_of(cell));
            self.cells[line] = if cell & FORGOTTEN != 0 { UNTOUCHED } else { INVALIDATED };
        }
    }

    /// Makes the next touch of some lines cold. They keep their places, as they would in a cache.
    pub fn forget(&mut self, lines: Range<usize>) {
        for line in lines.start..lines.end.min(self.cells.len()) {
            self.cells[line] = self.cell_in_stack(line).map_or(UNTOUCHED, |cell| cell | FORGOTTEN);
        }
    }

    /// Its lines from the bottom up, each with whether it is forgotten.
    pub fn into_held(mut self) -> impl Iterator<Item = (usize, bool)> {
        self.shorten_front(0);
        let cells = self.cells.into_iter().zip(0..);
        let mut held: Vec<_> = cells.filter(|&(cell, _)| cell >= IN_STACK).collect();
        held.sort_unstable();
        held.into_iter().map(|(cell, line)| (line, cell & FORGOTTEN != 0))
    }

    /// Frees some indices for other lines. The old ones still add to the depth of those beneath.
    pub fn abandon(&mut self, lines: Range<usize>) {
        self.shorten_front(0);
        self.cells.get_mut(lines).unwrap_or_default().fill(UNTOUCHED);
    }

    #[inline(always)]
    fn way_at(&self, depth: u32) -> usize {
        (self.order >> (4 * depth)) as usize % WAYS as usize
    }

    /// Brings a line into the front.
    #[inline(always)]
    fn fetch(&mut self, line: usize, first: Bin) -> Bin {
        let cell = *lines::entry(&mut self.cells, line);
        let bin = if cell >= IN_STACK {
            let slot = slot_of(cell);
            // Lines above the topmost hole move down into it, and those below it stay.
            let depth = match self.holes.peek_mut() {
                Some(mut hole) if *hole > slot => {
                    let depth = self.stack.depth(slot);
                    self.stack.remove(std::mem::replace(&mut *hole, slot));
                    depth
                }
                _ => self.stack.remove(slot),
            };
            if cell & FORGOTTEN != 0 { Bin::COLD } else { Bin::of(depth + u64::from(self.length)) }
        } else {
            if let Some(hole) = self.holes.pop() {
                self.stack.remove(hole);
            }
            if cell == INVALIDATED { Bin::COHERENCE } else { first }
        };
        // Its slot may be gone, so a renumbering must not see it.
        self.cells[line] = UNTOUCHED;
        if self.length == WAYS {
            self.shorten_front(WAYS - 1);
        }
        let way = self.way_at(self.length);
        self.order = match self.length {
            15 => self.order.rotate_left(4),
            _ => {
                let moved = (1 << (4 * self.length + 4)) - 1;
                self.order & !moved | self.order << 4 & moved | way as u64
            }
        };
        self.length += 1;
        (self.front[way], self.cells[line]) = (line, IN_FRONT + way as u64);
        bin
    }

    /// Moves the front's lowest lines to the stack.
    #[inline(always)]
    fn shorten_front(&mut self, length: u32) {
        while self.length > length {
            if self.stack.is_full() {
                self.renumber();
            }
            self.length -= 1;
            let line = self.front[self.way_at(self.length)];
            self.cells[line] = IN_STACK + 2 * self.stack.push();
        }
    }

    /// If a line is held, makes sure that it is in the stack, and returns its cell.
    fn cell_in_stack(&mut self, line: usize) -> Option<u64> {
        if let way @ ..16 = *self.cells.get(line)? ^ IN_FRONT {
            self.shorten_front(through(self.order, way).ilog2() / 4);
        }
        Some(self.cells[line]).filter(|&cell| cell >= IN_STACK)
    }

    #[cold]
    #[inline(never)]
    fn renumber(&mut self) {
        let new_slot = self.stack.renumber(self.cells.len() as u64);
        for cell in self.cells.iter_mut().filter(|cell| **cell >= IN_STACK) {
            *cell = IN_STACK + 2 * new_slot(slot_of(*cell)) + (*cell & FORGOTTEN);
        }
        self.holes = self.holes.drain().map(new_slot).collect();
    }
}

/// The bits of an order from the lowest through those of a way.
#[inline(always)]
fn through(order: u64, way: u64) -> u64 {
    let differences = order ^ (way * EACH_NIBBLE);
    let zeros = differences.wrapping_sub(EACH_NIBBLE) & !differences & (8 * EACH_NIBBLE);
    zeros ^ zeros.wrapping_sub(1)
}

/// Moves a way to the top, and says where it was.
#[inline(always)]
fn raise(order: &mut u64, way: u64) -> Bin {
    let moved = through(*order, way);
    *order = *order & !moved | *order << 4 & moved | way;
    Bin::near((moved ^ moved >> 1).trailing_zeros() / 4)
}

#[inline(always)]
fn slot_of(cell: u64) -> u64 {
    (cell - IN_STACK) / 2
}
