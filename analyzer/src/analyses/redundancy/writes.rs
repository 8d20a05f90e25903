//! The last store to each byte of an address space, and whether anything has read it.

use std::ops::Range;

use rewake_formats::trace::Mapping;

use super::{
    bytes::{self, Owner, Owners, PAGE, PAGE_GROUPS, Piece},
    tally::Tally,
};
use crate::maps::Shadow;

/// 4.4 bytes per byte.
struct Page {
    /// Apart from the rest, because it is all that a load touches.
    unread: [u64; PAGE_GROUPS],
    groups: [Group; PAGE_GROUPS],
    writers: [Owners; PAGE_GROUPS],
    /// The value of [`Writes::epoch`] for which `unread` holds.
    epoch: u64,
    shared: bool,
}

#[derive(Clone, Copy, Default)]
struct Group {
    starts: u64,
    /// The bytes whose store is in the count of some finding already.
    counted: u64,
}

impl Page {
    /// Charges each unread byte among `bytes` to its writer, and pairs it with `by`.
    #[inline]
    fn kill(&mut self, index: usize, bytes: u64, by: Owner, dead: &mut Tally) {
        let (group, mut left) = (&mut self.groups[index], self.unread[index] & bytes);
        while left != 0 {
            let byte = left.trailing_zeros() as usize;
            let store = bytes::stretch(group.starts, byte);
            if let Some(writer) = self.writers[index].of(group.starts, byte).point() {
                let count = !group.counted >> byte & 1;
                dead.add(writer, by, count, (left & store).count_ones().into());
            }
            group.counted |= store;
            left &= !store;
        }
    }

    #[inline]
    fn assign(&mut self, piece: Piece, writer: Owner, unread: u64, counted: u64) {
        let (index, mask) = (piece.index(), piece.mask());
        let group = &mut self.groups[index];
        self.unread[index] = self.unread[index] & !mask | unread;
        group.counted = group.counted & !mask | counted;
        self.writers[index].assign(&mut group.starts, piece, writer);
    }
}

/// One piece of a store.
pub struct Store {
    pub piece: Piece,
    pub writer: Owner,
    /// Whether it is not the first piece. A store counts through its first.
    pub is_rest: bool,
    /// The bytes of its group that another thread may have read just before or after it.
    pub contested: u64,
}

#[derive(Default)]
pub struct Writes {
    /// A page exists once the program has stored to it.
    shadow: Shadow<Page>,
    /// How often everything has been read at once.
    epoch: u64,
    shared: Vec<Range<u64>>,
}

impl Writes {
    #[inline]
    pub fn read(&mut self, piece: Piece) {
        self.read_group(piece.group, piece.mask());
    }

    #[inline]
    pub fn read_group(&mut self, group: u64, bytes: u64) {
        if let Some(page) = self.shadow.existing(group / PAGE_GROUPS as u64) {
            page.unread[group as usize % PAGE_GROUPS] &= !bytes;
        }
    }

    pub fn read_everything(&mut self) {
        self.epoch += 1;
    }

    pub fn read_range(&mut self, range: &Range<u64>) {
        self.for_pieces(range, |page, piece| page.unread[piece.index()] &= !piece.mask());
    }

    /// Counts what a store kills, and returns the last writer of its first byte.
    #[inline]
    pub fn store(&mut self, store: Store, dead: &mut Tally) -> Owner {
        let Store { piece, writer, .. } = store;
        let page = self.page(piece.page());
        let starts = page.groups[piece.index()].starts;
        let last_writer = page.writers[piece.index()].of(starts, piece.offset);
        let certain = if page.shared { 0 } else { piece.mask() & !store.contested };
        page.kill(piece.index(), certain, writer, dead);
        page.assign(piece, writer, certain, if store.is_rest { piece.mask() } else { 0 });
        last_writer
    }

    /// A write by the kernel, for the system call at `call`. The bytes then have no writer.
    pub fn overwrite(&mut self, range: &Range<u64>, call: Owner, dead: &mut Tally) {
        self.for_pieces(range, |page, piece| {
            page.kill(piece.index(), piece.mask(), call, dead);
            page.assign(piece, Owner::NONE, 0, 0);
        });
    }

    pub fn unmap(&mut self, range: &Range<u64>) {
        self.shadow.remove(bytes::pages(range));
    }

    /// Only a new mapping ends sharing. An unmapping may be seen late, after another thread has
    /// mapped the same range again.
    pub fn map(&mut self, mapping: &Mapping) {
        let (start, end) = (mapping.start, mapping.end);
        self.unmap(&(start..end));
        let parts = |old: &Range<u64>| [old.start..old.end.min(start), old.start.max(end)..old.end];
        let kept = self.shared.iter().flat_map(parts).chain(mapping.shared.then_some(start..end));
        self.shared = kept.filter(|range| !range.is_empty()).collect();
    }

    #[inline]
    fn page(&mut self, number: u64) -> &mut Page {
        let page = self.shadow.page(number, || Page {
            unread: [0; _],
            groups: [Group::default(); _],
            writers: [Owners::NONE; _],
            epoch: 0,
            shared: self.shared.iter().any(|range| range.contains(&(number * PAGE))),
        });
        if page.epoch != self.epoch {
            (page.unread, page.epoch) = ([0; _], self.epoch);
        }
        page
    }

    fn for_pieces(&mut self, range: &Range<u64>, mut visit: impl FnMut(&mut Page, Piece)) {
        for number in self.shadow.numbers_in(bytes::pages(range)) {
            let page = self.page(number);
            let groups = (number * PAGE_GROUPS as u64..).take(PAGE_GROUPS);
            groups.filter_map(|group| Piece::within(range, group)).for_each(|p| visit(page, p));
        }
    }
}
