//! The last access to each byte of a page.
//!
//! What later accesses have left of an earlier one is a *remnant*. Only its first byte has a *cell*,
//! which holds its size and what the caller wants to know of it. So an access in the same shape as the
//! one before, which is the usual case, exchanges one cell and touches nothing else.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use serde_big_array::Array;

use super::{
    pieces::{GROUP, PAGE_GROUPS, Piece},
    room::Meter,
};
use crate::{
    host,
    maps::{Cell, pages::PAGE},
};

/// The bits of a cell that hold the size. The others are the caller's.
pub const SIZE: u64 = 0x7f;
const WORDS: usize = PAGE as usize / 8;

/// No remnant runs past the end of its group. Only the low bits of an address matter here.
#[derive(Clone)]
#[repr(C)]
pub struct Remnants<C: Cell> {
    /// By offset in a word, and by word. Most pages need only one or two offsets. A byte that starts no
    /// remnant has 0.
    cells: [Option<Box<[C; WORDS]>>; 8],
    groups: [Marks; PAGE_GROUPS],
}

/// Masks of a group's bytes.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Marks {
    covered: u64,
    starts: u64,
}

impl Marks {
    /// The first byte of the remnant that covers a byte.
    #[inline(always)]
    fn start_of(self, byte: usize) -> usize {
        byte.wrapping_sub((self.starts << (63 - byte)).leading_zeros() as usize) % GROUP as usize
    }

    /// The size of the remnant that starts at a byte.
    #[inline(always)]
    fn size_at(self, start: usize) -> u64 {
        let ends = (self.starts | !self.covered) & u64::MAX << 1 << start;
        u64::from(ends.trailing_zeros()) - start as u64
    }
}

/// On disk there are the marks, and the cells of the bytes that start a remnant.
impl<C: Cell> Serialize for Remnants<C> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut cells = Vec::new();
        for (index, marks) in self.groups.iter().enumerate() {
            let cell = |start: usize| Some(self.cells[start % 8].as_ref()?[index * 8 + start / 8]);
            cells.extend(bytes_of(marks.starts).filter_map(cell));
        }
        (Array(self.groups), cells).serialize(serializer)
    }
}

impl<'de, C: Cell> Deserialize<'de> for Remnants<C> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (Array(groups), cells) = <(_, Vec<C>)>::deserialize(deserializer)?;
        let mut remnants = Self { cells: Default::default(), groups };
        let mut cells = cells.into_iter();
        for (index, marks) in groups.iter().enumerate() {
            for start in bytes_of(marks.starts) {
                let cell = cells.next().ok_or_else(|| Error::custom("a page lacks some cells"))?;
                *remnants.new_cell(index, start, &mut Meter::default()) = cell;
            }
        }
        Ok(remnants)
    }
}

impl<C: Cell> Default for Remnants<C> {
    #[inline(always)]
    fn default() -> Self {
        Self { cells: Default::default(), groups: [Marks::default(); _] }
    }
}

impl<C: Cell> Remnants<C> {
    /// The bytes that it owns on the heap.
    pub fn heap_size(&self) -> usize {
        self.cells.iter().flatten().count() * size_of::<[C; WORDS]>()
    }

    /// The bytes of a group that some remnant covers.
    #[inline(always)]
    pub fn covered(&self, index: usize) -> u64 {
        self.groups[index].covered
    }

    /// Asks for the cache line of the cell that a remnant at an address would have.
    #[inline(always)]
    pub fn prefetch(&self, address: u64) {
        if let Some(cells) = &self.cells[address as usize % 8] {
            host::prefetch(&cells[word_of(address)]);
        }
    }

    /// The cell of the remnant that has exactly these bytes. Its size must stay as it is.
    #[inline(always)]
    pub fn fitting(&mut self, address: u64, size: u64) -> Option<&mut C> {
        let cell = &mut self.cells[address as usize % 8].as_deref_mut()?[word_of(address)];
        ((*cell).into() & SIZE == size).then_some(cell)
    }

    /// The same for several aligned words, if each is one remnant.
    #[inline(always)]
    pub fn fitting_words<const N: usize>(&mut self, address: u64) -> Option<&mut [C; N]> {
        let cells = self.cells[0].as_deref_mut().filter(|_| address.is_multiple_of(8))?;
        let cells = cells[word_of(address)..].first_chunk_mut::<N>()?;
        // No remnant is longer than a word where this is asked, so only a whole one has this bit.
        (cells.iter().fold(8, |all, &cell| all & cell.into()) != 0).then_some(cells)
    }

    /// The cell of the remnant that covers a byte.
    #[inline(always)]
    pub fn covering(&mut self, address: u64) -> Option<C> {
        let byte = Piece { address, size: 1 };
        let marks = self.groups[byte.index()];
        if marks.covered & byte.mask() == 0 {
            return None;
        }
        Some(*self.cell(byte.index(), marks.start_of(byte.offset())))
    }

    /// Visits the remnants that cover any of some bytes of a group. Their sizes must stay as they are.
    #[inline(always)]
    pub fn visit(&mut self, group: u64, bytes: u64, mut visit: impl FnMut(Piece, &mut C)) {
        let index = group as usize % PAGE_GROUPS;
        let marks = self.groups[index];
        let mut left = bytes & marks.covered;
        while left != 0 {
            let start = marks.start_of(left.trailing_zeros() as usize);
            let piece = Piece { address: group * GROUP + start as u64, size: marks.size_at(start) };
            visit(piece, self.cell(index, start));
            left &= !piece.mask();
        }
    }

    /// Replaces every cell, also those that are 0. Their sizes must stay as they are.
    #[inline(always)]
    pub fn change_all(&mut self, new: impl Fn(C) -> C) {
        for cells in self.cells.iter_mut().flatten() {
            cells.iter_mut().for_each(|cell| *cell = new(*cell));
        }
    }

    /// Divides the remnants that lie partly in a piece.
    #[inline(always)]
    pub fn cut(&mut self, piece: Piece, meter: &mut Meter) {
        self.cut_bytes(piece.index(), piece.mask(), meter);
    }

    /// Leaves a piece uncovered.
    #[inline(always)]
    pub fn clear(&mut self, piece: Piece, meter: &mut Meter) {
        self.clear_bytes(piece.index(), piece.mask(), meter);
    }

    /// Covers a piece with new remnants, which start at its first byte and at those of `breaks`. `bits`
    /// are their cells without the size.
    #[inline(always)]
    pub fn cover(&mut self, piece: Piece, breaks: u64, bits: u64, meter: &mut Meter) {
        self.clear(piece, meter);
        let index = piece.index();
        let end = piece.offset() + piece.size as usize;
        let mut starts = breaks & piece.mask() | 1 << piece.offset();
        self.groups[index].covered |= piece.mask();
        self.groups[index].starts |= starts;
        while starts != 0 {
            let start = starts.trailing_zeros() as usize;
            starts &= starts - 1;
            let size = end.min(starts.trailing_zeros() as usize) - start;
            *self.new_cell(index, start, meter) = C::of(bits | size as u64);
        }
    }

    /// Puts in the remnants of a later page.
    #[inline(always)]
    pub fn overlay(&mut self, later: &Self, meter: &mut Meter) {
        for (index, new) in later.groups.iter().enumerate().filter(|(_, new)| new.covered != 0) {
            self.clear_bytes(index, new.covered, meter);
            self.groups[index].covered |= new.covered;
            self.groups[index].starts |= new.starts;
        }
        for (old, new) in self.cells.iter_mut().zip(&later.cells) {
            let Some(new) = new else { continue };
            for (old, &new) in
                old.get_or_insert_with(|| new_cells(meter)).iter_mut().zip(new.iter())
            {
                *old = C::of((*old).into() | new.into());
            }
        }
    }

    #[inline(always)]
    fn cut_bytes(&mut self, index: usize, bytes: u64, meter: &mut Meter) {
        let Marks { covered, starts } = self.groups[index];
        for byte in bytes_of(covered & !starts & (bytes ^ bytes << 1)) {
            self.divide(index, byte, meter);
        }
    }

    #[inline(always)]
    fn clear_bytes(&mut self, index: usize, bytes: u64, meter: &mut Meter) {
        if self.groups[index].covered & bytes == 0 {
            return;
        }
        self.cut_bytes(index, bytes, meter);
        for start in bytes_of(self.groups[index].starts & bytes) {
            *self.cell(index, start) = C::default();
        }
        self.groups[index].covered &= !bytes;
        self.groups[index].starts &= !bytes;
    }

    /// Starts a remnant at a byte within one.
    #[inline(always)]
    fn divide(&mut self, index: usize, byte: usize, meter: &mut Meter) {
        let start = self.groups[index].start_of(byte);
        let head = self.cell(index, start);
        let whole = (*head).into();
        let head_size = (byte - start) as u64;
        *head = C::of(whole & !SIZE | head_size);
        *self.new_cell(index, byte, meter) = C::of(whole - head_size);
        self.groups[index].starts |= 1 << byte;
    }

    #[inline(always)]
    fn cell(&mut self, index: usize, start: usize) -> &mut C {
        let cells = self.cells[start % 8].as_deref_mut().expect("a remnant starts there");
        &mut cells[(index * 8 + start / 8) % WORDS]
    }

    #[inline(always)]
    fn new_cell(&mut self, index: usize, start: usize, meter: &mut Meter) -> &mut C {
        let cells = self.cells[start % 8].get_or_insert_with(|| new_cells(meter));
        &mut cells[(index * 8 + start / 8) % WORDS]
    }
}

#[cold]
#[inline(never)]
fn new_cells<C: Cell>(meter: &mut Meter) -> Box<[C; WORDS]> {
    meter.add(size_of::<[C; WORDS]>());
    Box::new([C::default(); _])
}

/// The bytes that have a bit in a mask.
#[inline(always)]
fn bytes_of(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let byte = mask.trailing_zeros() as usize;
        mask &= mask.checked_sub(1)?;
        Some(byte)
    })
}

/// The index in its page of the word that holds a byte.
#[inline(always)]
pub fn word_of(address: u64) -> usize {
    (address % PAGE / 8) as usize
}
