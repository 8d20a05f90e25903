//! Per-byte state as bit masks over groups of 64 bytes, so that an access is a few operations.

use std::ops::Range;

use crate::maps::pages::PAGE;

/// The bytes in a group.
pub const GROUP: u64 = 64;
pub const PAGE_GROUPS: usize = (PAGE / GROUP) as usize;

/// The part of a range of bytes that lies in one group.
#[derive(Clone, Copy)]
pub struct Piece {
    pub address: u64,
    /// 1 to 64.
    pub size: u64,
}

impl Piece {
    /// All pieces of a range.
    #[inline(always)]
    pub fn all(mut address: u64, mut left: u64) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let piece = Self { address, size: left.min(GROUP - address % GROUP) };
            address = address.wrapping_add(piece.size);
            left -= piece.size;
            (piece.size > 0).then_some(piece)
        })
    }

    /// The pieces of a range that lie within `size` bytes from `start`.
    #[inline(always)]
    pub fn within(range: &Range<u64>, start: u64, size: u64) -> impl Iterator<Item = Self> + use<> {
        let first = range.start.max(start);
        Self::all(first, range.end.min(start.saturating_add(size)).saturating_sub(first))
    }

    /// Where in the group it starts.
    #[inline(always)]
    pub fn offset(self) -> usize {
        (self.address % GROUP) as usize
    }

    /// A bit for each of its bytes.
    #[inline(always)]
    pub fn mask(self) -> u64 {
        u64::MAX >> (64 - self.size) << self.offset()
    }

    /// Its group's number.
    #[inline(always)]
    pub fn group(self) -> u64 {
        self.address / GROUP
    }

    #[inline(always)]
    pub fn page(self) -> u64 {
        self.address / PAGE
    }

    /// Its group's index in the page.
    #[inline(always)]
    pub fn index(self) -> usize {
        self.group() as usize % PAGE_GROUPS
    }
}
