//! An LRU stack of lines, with holes where lines were invalidated.
//!
//! Most reuses are near, so the top 16 lines are in a *front*, whose order is one word and changes
//! without a branch. The others, and all holes, are in a [`Pile`] beneath it.

use std::ops::Range;

use super::{
    bins::Bin,
    edges::Held,
    pile::{ABOVE, Pile},
};
use crate::{host, maps::Allowance};

const WAYS: u32 = 16;
const EACH_NIBBLE: u64 = u64::MAX / 15;

/// Where a line was when it was touched.
#[derive(Clone, Copy)]
pub enum Found {
    /// At this depth in the front.
    Near(u32),
    /// A line that was never touched has [`Bin::OPEN`].
    Far { bin: Bin, had_hole: bool },
}

impl Found {
    #[inline(always)]
    pub fn bin(self) -> Bin {
        match self {
            Self::Near(depth) => Bin::near(depth),
            Self::Far { bin, .. } => bin,
        }
    }
}

#[derive(Clone)]
pub struct Lru {
    /// The ways of the front as nibbles, the top one lowest. The first `length` are in use.
    order: u64,
    length: u32,
    /// By way: its line.
    front: [usize; WAYS as usize],
    /// It labels the front's lines with their ways.
    pile: Pile<u32>,
}

impl Lru {
    pub fn new(allowance: &Allowance) -> Self {
        Self { order: 0xfedc_ba98_7654_3210, length: 0, front: [0; _], pile: Pile::new(allowance) }
    }

    /// How many lines it has room for.
    pub fn extent(&self) -> usize {
        self.pile.extent()
    }

    /// About how many bytes it takes: a cell for each line, and some slots.
    pub fn size(&self) -> usize {
        5 * self.extent()
    }

    /// Puts lines on top, one after another. `each` gets the position of each, and where it was.
    #[inline(always)]
    pub fn touch_all(
        &mut self,
        lines: impl Iterator<Item = usize>,
        mut each: impl FnMut(usize, Found),
    ) {
        // Each touch depends on the last through the order, so that stays in a register.
        let mut order = self.order;
        for (at, line) in lines.enumerate() {
            if let Some(way) = self.way_of(line) {
                each(at, Found::Near(raise(&mut order, way)));
            } else {
                let had_hole = self.pile.has_hole();
                self.order = order;
                let bin = self.fetch(line);
                order = self.order;
                each(at, Found::Far { bin, had_hole });
            }
        }
        self.order = order;
    }

    /// Leaves a hole in place of a line.
    pub fn invalidate(&mut self, line: usize) {
        self.lower(line);
        self.pile.invalidate(line);
    }

    /// Makes the next touch of some lines of one page cold.
    pub fn forget(&mut self, lines: Range<usize>) {
        lines.clone().for_each(|line| self.lower(line));
        self.pile.forget(lines);
    }

    /// Takes some lines of one page for gone. They still add to the depth of those beneath.
    pub fn abandon(&mut self, lines: Range<usize>) {
        self.shorten_front(0);
        self.pile.abandon(lines);
    }

    /// Its contents. `name` gives the number by which they refer to a line.
    pub fn into_held(mut self, name: impl Fn(usize) -> u32) -> Held {
        self.shorten_front(0);
        list_pile(self.pile, name)
    }

    #[inline(always)]
    fn way_of(&self, line: usize) -> Option<u64> {
        self.pile.cell(line).map(|cell| cell ^ ABOVE).filter(|&way| way < WAYS.into())
    }

    #[inline(always)]
    fn way_at(&self, depth: u32) -> usize {
        (self.order >> (4 * depth)) as usize % WAYS as usize
    }

    /// Brings a line into the front.
    #[inline(always)]
    fn fetch(&mut self, line: usize) -> Bin {
        let bin = self.pile.lift(line, self.length.into(), Bin::OPEN);
        let way = self.way_at(self.length.min(WAYS - 1));
        if self.length == WAYS {
            self.pile.push(self.front[way]);
            self.order = self.order.rotate_left(4);
        } else {
            raise(&mut self.order, way as u64);
            self.length += 1;
        }
        self.front[way] = line;
        self.pile.label(line, way as u64);
        bin
    }

    /// Moves the front's lowest lines to the pile.
    fn shorten_front(&mut self, length: u32) {
        while self.length > length {
            self.length -= 1;
            self.pile.push(self.front[self.way_at(self.length)]);
        }
    }

    /// Makes sure that a line is not in the front.
    fn lower(&mut self, line: usize) {
        if let Some(way) = self.way_of(line) {
            self.shorten_front(through(self.order, way).ilog2() / 4);
        }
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
fn raise(order: &mut u64, way: u64) -> u32 {
    let moved = through(*order, way);
    *order = *order & !moved | *order << 4 & moved | way;
    (moved | 1).ilog2() / 4
}

host::tuned! {
    fn list_pile(pile: Pile<u32>, name: impl Fn(usize) -> u32) -> Held {
        pile.into_held(name)
    }
}
