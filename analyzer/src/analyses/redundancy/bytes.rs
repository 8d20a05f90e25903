//! Per-byte state, kept as bit masks over groups of 64 bytes so that an access is a few operations.

use std::ops::Range;

use crate::events::PointKey;

/// The bytes in a group.
pub const GROUP: u64 = 64;
/// The groups in a page of state, which covers one page of memory.
pub const PAGE_GROUPS: usize = 64;
pub const PAGE: u64 = GROUP * PAGE_GROUPS as u64;

/// The part of a range of bytes that lies in one group.
#[derive(Clone, Copy)]
pub struct Piece {
    /// The group's number: its address divided by [`GROUP`].
    pub group: u64,
    /// Where in the group it starts.
    pub offset: usize,
    /// Its size: 1 to 64.
    pub size: usize,
}

impl Piece {
    /// The start of a range that is not empty.
    #[inline]
    pub fn first(address: u64, size: u64) -> Self {
        let offset = address % GROUP;
        let size = size.min(GROUP - offset) as usize;
        Self { group: address / GROUP, offset: offset as usize, size }
    }

    /// All pieces of a range.
    #[inline]
    pub fn all(mut address: u64, mut size: u64) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let piece = (size > 0).then(|| Self::first(address, size))?;
            address = address.wrapping_add(piece.size as u64);
            size -= piece.size as u64;
            Some(piece)
        })
    }

    /// The part of a range that lies in a group.
    #[inline]
    pub fn within(range: &Range<u64>, group: u64) -> Option<Self> {
        let start = range.start.max(group * GROUP);
        (start < range.end && start / GROUP == group).then(|| Self::first(start, range.end - start))
    }

    /// A bit for each of its bytes.
    #[inline]
    pub fn mask(self) -> u64 {
        u64::MAX >> (64 - self.size) << self.offset
    }

    #[inline]
    pub fn page(self) -> u64 {
        self.group / PAGE_GROUPS as u64
    }

    /// Its group's index in the page.
    #[inline]
    pub fn index(self) -> usize {
        self.group as usize % PAGE_GROUPS
    }
}

/// The numbers of the pages that a range touches.
pub fn pages(range: &Range<u64>) -> Range<u64> {
    range.start / PAGE..range.end.div_ceil(PAGE)
}

/// A point, or none, in one word.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Owner(pub u32);

impl Owner {
    pub const NONE: Self = Self(0);

    #[inline]
    pub fn of(point: PointKey) -> Self {
        Self(point.0 + 1)
    }

    #[inline]
    pub fn point(self) -> Option<PointKey> {
        self.0.checked_sub(1).map(PointKey)
    }
}

/// Who last accessed each byte of a group. Only the first byte of a *stretch*, what is left of one
/// access, holds the owner, so an access of any size writes one or two entries.
#[derive(Clone, Copy)]
pub struct Owners([Owner; GROUP as usize]);

impl Owners {
    pub const NONE: Self = Self([Owner::NONE; _]);

    /// The owner of a byte. `starts` has a bit for each stretch but the first.
    #[inline]
    pub fn of(&self, starts: u64, byte: usize) -> Owner {
        self.0[stretch_start(starts, byte)]
    }

    /// Makes a piece a stretch of its own.
    #[inline]
    pub fn assign(&mut self, starts: &mut u64, piece: Piece, owner: Owner) {
        let end = piece.offset + piece.size;
        let end_bit = 2 << (end - 1);
        if !*starts & end_bit != 0 {
            self.0[end] = self.of(*starts, end);
        }
        *starts = *starts & !piece.mask() | 1 << piece.offset | end_bit;
        self.0[piece.offset] = owner;
    }
}

#[inline]
fn stretch_start(starts: u64, byte: usize) -> usize {
    (starts & u64::MAX >> (63 - byte) | 1).ilog2() as usize
}

/// A bit for each byte of the stretch that holds a byte.
#[inline]
pub fn stretch(starts: u64, byte: usize) -> u64 {
    let later = starts & (u64::MAX << 1 << byte);
    (later & later.wrapping_neg()).wrapping_sub(1) & u64::MAX << stretch_start(starts, byte)
}
