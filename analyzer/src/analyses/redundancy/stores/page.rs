//! The last store to each byte of a page, and whether anything has read it.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use serde_big_array::BigArray;

use crate::{
    analyses::redundancy::{
        findings::Amount,
        pieces::{PAGE_GROUPS, Piece},
        remnants::{Remnants, SIZE},
        room::Meter,
    },
    maps::{Cell, Spillable, pages::PAGE},
};

/// The cell of what is left of a store.
#[derive(Clone, Copy)]
pub struct Stored(pub u64);

impl Stored {
    /// It is in the count of some finding already.
    const COUNTED: u64 = SIZE + 1;
    /// In a worker: the owner does not know it as it is now.
    const CHANGED: u64 = Self::COUNTED << 1;
    /// The first of the bits that say who stored. Workers and owners have their own ways to say that.
    pub const WRITER: u32 = Self::CHANGED.ilog2() + 1;

    /// It has no size yet.
    #[inline(always)]
    pub fn new(writer: u64, is_counted: bool, is_changed: bool) -> Self {
        let counted = Self::COUNTED * u64::from(is_counted);
        let changed = Self::CHANGED * u64::from(is_changed);
        Self(writer << Self::WRITER | counted | changed)
    }

    #[inline(always)]
    pub fn writer(self) -> u64 {
        self.0 >> Self::WRITER
    }

    #[inline(always)]
    pub fn is_counted(self) -> bool {
        self.0 & Self::COUNTED != 0
    }

    #[inline(always)]
    pub fn is_changed(self) -> bool {
        self.0 & Self::CHANGED != 0
    }

    /// What it adds to a finding that some of its bytes are dead.
    #[inline(always)]
    pub fn loss(self, dead: u64) -> Amount {
        Amount { count: u64::from(!self.is_counted()), bytes: dead.count_ones().into() }
    }
}

/// The masks are by group. The order keeps what every access needs in one cache line.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
#[repr(C)]
pub struct Page<C: Cell> {
    /// How often all memory had been read at once when `unread` was last true.
    pub epoch: u64,
    pub stores: Remnants<C>,
    #[serde(with = "BigArray")]
    pub unread: [u64; PAGE_GROUPS],
    /// The bytes whose frame or block has ended since their store.
    #[serde(with = "BigArray")]
    pub retired: [u64; PAGE_GROUPS],
}

impl<C: Cell> Spillable for Page<C> {
    fn size(&self) -> usize {
        size_of::<Self>() + self.stores.heap_size()
    }
}

impl<C: Cell> Page<C> {
    /// No byte has a writer. `unread` is the mask of each group.
    #[inline(always)]
    pub fn new(unread: u64, epoch: u64) -> Self {
        Self { epoch, stores: Remnants::default(), unread: [unread; _], retired: [0; _] }
    }

    /// Makes `unread` true for an epoch.
    #[inline(always)]
    pub fn refresh(&mut self, epoch: u64) {
        if self.epoch != epoch {
            self.unread = [0; _];
            self.epoch = epoch;
        }
    }

    /// Charges some dead bytes of a group to their writers.
    #[inline(always)]
    pub fn kill(&mut self, group: u64, dead: u64, mut charge: impl FnMut(u64, Amount)) {
        self.stores.visit(
            group,
            dead,
            #[inline(always)]
            |remnant, cell| {
                let stored = Stored((*cell).into());
                charge(stored.writer(), stored.loss(dead & remnant.mask()));
                *cell = C::of(stored.0 | Stored::COUNTED | Stored::CHANGED);
            },
        );
    }

    /// Gives a piece a new writer.
    #[inline(always)]
    pub fn assign(&mut self, piece: Piece, stored: Stored, meter: &mut Meter) {
        self.retired[piece.index()] &= !piece.mask();
        match self.stores.fitting(piece.address, piece.size) {
            Some(cell) => *cell = C::of(stored.0 | piece.size),
            None => self.stores.cover(piece, 0, stored.0, meter),
        }
    }

    /// The last writer of a byte.
    #[inline(always)]
    pub fn writer(&mut self, address: u64) -> Option<u64> {
        self.stores.covering(address).map(|cell| Stored(cell.into()).writer())
    }

    #[inline(always)]
    pub fn is_retired(&self, address: u64) -> bool {
        let byte = Piece { address, size: 1 };
        self.retired[byte.index()] & byte.mask() != 0
    }

    /// Notes a read of the part of a range that lies in this page, which has a number.
    pub fn read(&mut self, number: u64, range: &Range<u64>) {
        let start = number * PAGE;
        if range.start <= start && range.end - start >= PAGE {
            self.unread = [0; _];
        } else {
            Piece::within(range, start, PAGE)
                .for_each(|piece| self.unread[piece.index()] &= !piece.mask());
        }
    }

    /// The same for the end of the frame or block that had those bytes.
    #[inline(always)]
    pub fn retire(&mut self, number: u64, range: &Range<u64>) {
        for piece in Piece::within(range, number * PAGE, PAGE) {
            self.retired[piece.index()] |= piece.mask();
        }
    }
}
