//! What a stack knows of each line of an address space.

use std::ops::{Range, RangeInclusive};

use super::stack::Stack;
use crate::{events::Access, maps::Shadow};

const PAGE_LINES: u64 = 256;

/// The lines that an access refers to, given the logarithm of their size.
#[inline]
pub fn of_access(access: &Access, line_bits: u32) -> RangeInclusive<u64> {
    let last = access.address.saturating_add(u64::from(access.size) - 1);
    access.address >> line_bits..=last >> line_bits
}

/// A line's slot in the stack, and its state in the two lowest bits.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Cell(u64);

impl Cell {
    /// Not touched since recording began.
    pub const UNTOUCHED: Self = Self(0);
    /// Taken from the stack by another thread's write.
    pub const INVALIDATED: Self = Self(2);
    const IN_STACK: u64 = 1;
    /// With `IN_STACK`: it was unmapped since its last touch.
    const FORGOTTEN: u64 = 2;

    #[inline]
    pub fn at(slot: u64) -> Self {
        Self(slot << 2 | Self::IN_STACK)
    }

    #[inline]
    pub fn slot(self) -> Option<u64> {
        (self.0 & Self::IN_STACK != 0).then_some(self.0 >> 2)
    }

    /// For a line in the stack: whether its next touch is cold all the same.
    #[inline]
    pub fn is_forgotten(self) -> bool {
        self.0 & Self::FORGOTTEN != 0
    }
}

/// A value for each line.
pub struct Lines<T>(Shadow<[T; PAGE_LINES as usize]>);

impl<T> Default for Lines<T> {
    fn default() -> Self {
        Self(Shadow::default())
    }
}

impl<T: Copy + Default> Lines<T> {
    #[inline]
    pub fn entry(&mut self, line: u64) -> &mut T {
        let page = self.0.page(line / PAGE_LINES, || [T::default(); _]);
        &mut page[(line % PAGE_LINES) as usize]
    }

    pub fn existing(&mut self, line: u64) -> Option<&mut T> {
        Some(&mut self.0.existing(line / PAGE_LINES)?[(line % PAGE_LINES) as usize])
    }
}

impl Lines<Cell> {
    /// Makes the next touch of some lines cold. They keep their places, as they would in a cache.
    pub fn forget(&mut self, lines: &Range<u64>) {
        for number in self.0.numbers_in(lines.start / PAGE_LINES..lines.end.div_ceil(PAGE_LINES)) {
            let cells = self.0.existing(number).into_iter().flatten().zip(0..PAGE_LINES);
            for (cell, _) in cells.filter(|(_, at)| lines.contains(&(number * PAGE_LINES + at))) {
                cell.0 = if cell.slot().is_some() { cell.0 | Cell::FORGOTTEN } else { 0 };
            }
        }
    }
}

/// Renumbers a full stack, and every cell that refers to it.
#[cold]
pub fn renumber<'a>(
    stack: &mut Stack,
    spaces: impl IntoIterator<Item = &'a mut Lines<Cell>>,
) -> impl Fn(u64) -> u64 {
    let pages: Vec<_> = spaces.into_iter().flat_map(|lines| lines.0.pages()).collect();
    let new_slot = stack.renumber(pages.len() as u64 * PAGE_LINES);
    for cell in pages.into_iter().flatten() {
        if let Some(slot) = cell.slot() {
            cell.0 = new_slot(slot) << 2 | cell.0 & 3;
        }
    }
    new_slot
}
