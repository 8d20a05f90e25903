//! The last store to each byte of a page, and whether anything has read it.
//!
//! That is 1.25 bytes for each byte, or 3.5 in a page that is stored to in pieces smaller than 4.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use serde_big_array::{Array, BigArray};

use super::{
    bytes::{self, GROUP, PAGE_GROUPS, Piece},
    writers::Writer,
};
use crate::{
    analyses::redundancy::{
        findings::{Amount, Tally},
        room::Meter,
    },
    maps::pages::PAGE,
};

/// A [`Writer`] in three bytes.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[repr(C, packed)]
struct Packed(u16, u8);

#[derive(Serialize, Deserialize)]
pub struct Page {
    /// Apart from the rest, because it is all that a load touches.
    #[serde(with = "BigArray")]
    pub unread: [u64; PAGE_GROUPS],
    /// How often all memory had been read at once when `unread` was last true.
    pub epoch: u64,
    /// The writers of stretches that start at other bytes than every fourth.
    others: Option<Box<Array<Array<Packed, 48>, PAGE_GROUPS>>>,
    #[serde(with = "BigArray")]
    pub groups: [Group; PAGE_GROUPS],
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Group {
    /// A bit for each stretch but the first. Only a stretch's first byte has a writer.
    pub starts: u64,
    /// The bytes whose store is in the count of some finding already.
    pub counted: u64,
    /// The bytes whose frame or block has ended since their store.
    pub retired: u64,
    writers: [Packed; 16],
}

/// One piece of a store. The masks are of its group's bytes.
#[derive(Clone, Copy)]
pub struct Store {
    pub piece: Piece,
    pub writer: Writer,
    /// Whether it is not the first piece. A store counts through its first.
    pub is_rest: bool,
    /// Those that are dead if they are unread.
    pub kills: u64,
    /// Those that are unread afterwards.
    pub unread: u64,
}

/// The last store to a byte.
#[derive(Clone, Copy, Default)]
pub struct Earlier {
    pub writer: Writer,
    pub is_retired: bool,
}

impl Page {
    /// No byte has a writer. `unread` is the mask of each group.
    pub fn new(unread: u64, epoch: u64) -> Self {
        Self { unread: [unread; _], epoch, others: None, groups: [Group::default(); _] }
    }

    pub fn size(&self) -> usize {
        size_of::<Self>() + self.others.as_deref().map_or(0, size_of_val)
    }

    /// Makes `unread` true for an epoch.
    #[inline(always)]
    pub fn refresh(&mut self, epoch: u64) {
        if self.epoch != epoch {
            (self.unread, self.epoch) = ([0; _], epoch);
        }
    }

    /// Counts what a store kills, and returns the last store to its first byte.
    #[inline(always)]
    pub fn store(&mut self, store: Store, meter: &mut Meter, dead: &mut Tally) -> Earlier {
        let Store { piece, writer, is_rest, kills, unread } = store;
        let (index, mask) = (piece.index(), piece.mask());
        if let killed @ 1.. = self.unread[index] & kills {
            self.kill(index, killed, writer, dead);
        }
        self.unread[index] = self.unread[index] & !mask | unread;
        let group = &mut self.groups[index];
        let is_retired = group.retired >> piece.offset() & 1 != 0;
        group.retired &= !mask;
        group.counted = if is_rest { group.counted | mask } else { group.counted & !mask };
        Earlier { writer: self.assign(piece, writer, meter), is_retired }
    }

    /// A write by the kernel, for the system call `by`. The bytes then have no writer.
    pub fn erase(&mut self, piece: Piece, by: Writer, meter: &mut Meter, dead: &mut Tally) {
        let index = piece.index();
        self.kill(index, self.unread[index] & piece.mask(), by, dead);
        self.unread[index] &= !piece.mask();
        self.assign(piece, Writer::NONE, meter);
    }

    pub fn last_store(&mut self, address: u64) -> Earlier {
        let piece = Piece { address, size: 1 };
        let Group { starts, retired, .. } = self.groups[piece.index()];
        let writer = self.writer(piece.index(), bytes::stretch_start(starts, piece.offset()));
        Earlier { writer, is_retired: retired & piece.mask() != 0 }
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
            self.groups[piece.index()].retired |= piece.mask();
        }
    }

    #[inline(always)]
    fn slot(&mut self, index: usize, byte: usize) -> &mut Packed {
        let fourth = &mut self.groups[index].writers[byte / 4 % 16];
        match &mut self.others {
            Some(others) => {
                let other = &mut others[index][byte / 4 % 16 * 3 + (byte % 4).saturating_sub(1)];
                std::hint::select_unpredictable(byte.is_multiple_of(4), fourth, other)
            }
            None => fourth,
        }
    }

    /// The writer of the stretch that starts at a byte.
    #[inline(always)]
    pub fn writer(&mut self, index: usize, start: usize) -> Writer {
        let Packed(low, high) = *self.slot(index, start);
        Writer(u32::from(low) | u32::from(high) << 16)
    }

    /// Charges each of some unread bytes to its writer, and pairs it with `by`.
    #[inline(never)]
    fn kill(&mut self, index: usize, mut left: u64, by: Writer, dead: &mut Tally) {
        let starts = self.groups[index].starts;
        while left != 0 {
            let byte = left.trailing_zeros() as usize;
            let start = bytes::stretch_start(starts, byte);
            let (store, writer) = (bytes::stretch(starts, start), self.writer(index, start));
            let counted = &mut self.groups[index].counted;
            let bytes = (left & store).count_ones().into();
            dead.add(
                (writer.0.into(), by.0.into()),
                Amount { count: !*counted >> byte & 1, bytes },
            );
            *counted |= store;
            left &= !store;
        }
    }

    /// Makes a piece one stretch, and returns the last writer of its first byte.
    #[inline(always)]
    fn assign(&mut self, piece: Piece, writer: Writer, meter: &mut Meter) -> Writer {
        let (index, mask) = (piece.index(), piece.mask());
        let ends = (mask ^ mask << 1) & !1;
        if self.groups[index].starts & (mask | mask << 1) & !1 != ends {
            self.reshape(piece, meter);
        }
        let last = self.writer(index, piece.offset());
        *self.slot(index, piece.offset()) = Packed(writer.0 as u16, (writer.0 >> 16) as u8);
        last
    }

    #[inline(never)]
    fn reshape(&mut self, piece: Piece, meter: &mut Meter) {
        if !(piece.address | piece.size).is_multiple_of(4) && self.others.is_none() {
            self.others = Some(meter.allocate(|| Array([Array([Packed::default(); _]); _])));
        }
        let (index, mask, start) = (piece.index(), piece.mask(), piece.offset());
        let (starts, end) = (self.groups[index].starts, start + piece.size as usize);
        if end < GROUP as usize {
            *self.slot(index, end) = *self.slot(index, bytes::stretch_start(starts, end));
        }
        *self.slot(index, start) = *self.slot(index, bytes::stretch_start(starts, start));
        self.groups[index].starts = starts & !mask | mask ^ mask << 1;
    }
}
