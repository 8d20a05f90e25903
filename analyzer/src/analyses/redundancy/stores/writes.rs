//! The last store to each byte of an address space, and whether anything has read it.
//!
//! That is 1.25 bytes for each byte, or 3.5 in a page that is stored to in pieces smaller than 4.

use std::ops::Range;

use rewake_formats::trace::Mapping;

use super::{
    bytes::{self, GROUP, PAGE_GROUPS, Piece},
    edge::Last,
    writers::Writer,
};
use crate::analyses::redundancy::{
    edges::Sweep,
    findings::{Amount, Tally},
    pages::{self, PAGE, Pages},
    passes::Pass,
};

/// A [`Writer`] in three bytes.
#[derive(Clone, Copy, Default)]
#[repr(C, packed)]
struct Packed(u16, u8);

struct Page {
    /// Apart from the rest, because it is all that a load touches.
    unread: [u64; PAGE_GROUPS],
    /// The value of [`Writes::epoch`] for which `unread` holds.
    epoch: u64,
    shared: bool,
    /// The writers of stretches that start at other bytes than every fourth.
    others: Option<Box<[[Packed; 48]; PAGE_GROUPS]>>,
    groups: [Group; PAGE_GROUPS],
}

#[derive(Clone, Copy, Default)]
struct Group {
    /// A bit for each stretch but the first. Only a stretch's first byte has a writer.
    starts: u64,
    /// The bytes whose store is in the count of some finding already.
    counted: u64,
    /// The bytes whose frame or block has ended since their store.
    retired: u64,
    writers: [Packed; 16],
}

impl Page {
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
    fn writer(&mut self, index: usize, start: usize) -> Writer {
        let Packed(low, high) = *self.slot(index, start);
        Writer(u32::from(low) | u32::from(high) << 16)
    }

    /// Charges each of some unread bytes to its writer, and pairs it with `by`.
    #[inline(never)]
    fn kill(&mut self, index: usize, mut left: u64, by: Writer, mut dead: Option<&mut Tally>) {
        let starts = self.groups[index].starts;
        while left != 0 {
            let byte = left.trailing_zeros() as usize;
            let start = bytes::stretch_start(starts, byte);
            let (store, writer) = (bytes::stretch(starts, start), self.writer(index, start));
            let counted = &mut self.groups[index].counted;
            if let Some(dead) = &mut dead {
                let bytes = (left & store).count_ones().into();
                dead.add(
                    (writer.0.into(), by.0.into()),
                    Amount { count: !*counted >> byte & 1, bytes },
                );
            }
            *counted |= store;
            left &= !store;
        }
    }

    fn erase(
        &mut self,
        piece: Piece,
        (kills, by): (u64, Writer),
        epoch: u64,
        pass: &mut Pass,
        dead: &mut Tally,
    ) {
        let index = piece.index();
        if self.epoch == epoch {
            self.kill(
                index,
                self.unread[index] & kills,
                by,
                pass.counts(piece.page()).then_some(dead),
            );
        }
        self.unread[index] &= !piece.mask();
        self.assign(piece, Writer::NONE, pass);
    }

    /// Makes a piece one stretch, and returns the last writer of its first byte.
    #[inline(always)]
    fn assign(&mut self, piece: Piece, writer: Writer, pass: &mut Pass) -> Writer {
        let (index, mask) = (piece.index(), piece.mask());
        let ends = (mask ^ mask << 1) & !1;
        if self.groups[index].starts & (mask | mask << 1) & !1 != ends {
            self.reshape(piece, pass);
        }
        let last = self.writer(index, piece.offset());
        *self.slot(index, piece.offset()) = Packed(writer.0 as u16, (writer.0 >> 16) as u8);
        last
    }

    #[inline(never)]
    fn reshape(&mut self, piece: Piece, pass: &mut Pass) {
        if !(piece.address | piece.size).is_multiple_of(4) && self.others.is_none() {
            self.others = Some(pass.allocate(|| [[Packed::default(); 48]; PAGE_GROUPS]));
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

/// One piece of a store.
#[derive(Clone, Copy)]
pub struct Store {
    pub piece: Piece,
    pub writer: Writer,
    /// Whether it is not the first piece. A store counts through its first.
    pub is_rest: bool,
    /// The bytes of its group that another thread may have read just before or after it.
    pub contested: u64,
}

/// The last store to a byte.
#[derive(Clone, Copy, Default)]
pub struct Earlier {
    pub writer: Writer,
    pub is_retired: bool,
}

#[derive(Default)]
pub struct Writes {
    /// A page exists once the program has stored to it.
    shadow: Pages<Page>,
    /// How often everything has been read at once.
    epoch: u64,
    shared: Vec<Range<u64>>,
    /// Whether another process may be reading any byte just now.
    pub is_watched: bool,
    /// Whether another process may read what is stored just now.
    pub is_shown: bool,
}

impl Writes {
    #[inline(always)]
    pub fn read(&mut self, address: u64, size: u64) {
        let (index, offset) = ((address / GROUP) as usize, address % GROUP);
        if offset + size <= GROUP {
            let Some(page) = self.shadow.get(address / PAGE) else { return };
            page.unread[index % PAGE_GROUPS] &= !Piece { address, size }.mask();
        } else if size <= GROUP && address % PAGE + size <= PAGE {
            let Some(page) = self.shadow.get(address / PAGE) else { return };
            page.unread[index % PAGE_GROUPS] &= !(u64::MAX << offset);
            page.unread[(index + 1) % PAGE_GROUPS] &= u64::MAX << (offset + size - GROUP);
        } else {
            self.read_in_pieces(address, size);
        }
    }

    #[cold]
    #[inline(never)]
    fn read_in_pieces(&mut self, address: u64, size: u64) {
        Piece::all(address, size).for_each(|piece| self.read_group(piece.group(), piece.mask()));
    }

    pub fn read_group(&mut self, group: u64, bytes: u64) {
        if let Some(page) = self.shadow.get(group / PAGE_GROUPS as u64) {
            page.unread[group as usize % PAGE_GROUPS] &= !bytes;
        }
    }

    pub fn sweep(&mut self, sweep: &Sweep) {
        match sweep {
            Sweep::Retire(range) => self.retire(range),
            Sweep::Unmap(pages) => self.shadow.remove(pages.clone()),
            Sweep::KernelRead(Range { start: 0, end: u64::MAX }) => self.epoch += 1,
            Sweep::KernelRead(range) => self.shadow.visit(pages::numbers(range), |number, page| {
                let start = number * PAGE;
                if range.start <= start && range.end - start >= PAGE {
                    page.unread = [0; _];
                } else {
                    let pieces = Piece::within(range, start, PAGE);
                    pieces.for_each(|piece| page.unread[piece.index()] &= !piece.mask());
                }
            }),
        }
    }

    /// Counts what a store kills, and returns the last store to its first byte.
    #[inline(always)]
    pub fn store(&mut self, store: Store, pass: &mut Pass, dead: &mut Tally) -> Earlier {
        let Store { piece, writer, .. } = store;
        let Self { epoch, is_watched, is_shown, .. } = *self;
        let page = match self.shadow.get(piece.page()) {
            Some(page) if page.epoch == epoch => page,
            _ => match self.prepare(piece.page(), pass) {
                Some(page) => page,
                None => return Earlier::default(),
            },
        };
        let (index, mask) = (piece.index(), piece.mask());
        let is_unsure = page.shared | is_watched | (writer == Writer::NONE);
        let certain = if is_unsure { 0 } else { mask & !store.contested };
        if let killed @ 1.. = page.unread[index] & certain {
            page.kill(index, killed, writer, pass.counts(piece.page()).then_some(dead));
        }
        page.unread[index] = page.unread[index] & !mask | if is_shown { 0 } else { certain };
        let group = &mut page.groups[index];
        let is_retired = group.retired >> piece.offset() & 1 != 0;
        group.retired &= !mask;
        group.counted = if store.is_rest { group.counted | mask } else { group.counted & !mask };
        Earlier { writer: page.assign(piece, writer, pass), is_retired }
    }

    /// A write by the kernel, for the system call `by`. The bytes then have no writer.
    pub fn overwrite(&mut self, range: &Range<u64>, by: Writer, pass: &mut Pass, dead: &mut Tally) {
        let epoch = self.epoch;
        self.for_pieces(range, |page, piece| {
            page.erase(piece, (piece.mask(), by), epoch, pass, dead)
        });
    }

    /// Leaves a piece without a writer. Some of its bytes are killed, by a writer.
    pub fn erase(&mut self, piece: Piece, kills: (u64, Writer), pass: &mut Pass, dead: &mut Tally) {
        if let Some(page) = self.shadow.get(piece.page()) {
            page.erase(piece, kills, self.epoch, pass, dead);
        }
    }

    pub fn last_store(&mut self, address: u64) -> Earlier {
        let piece = Piece { address, size: 1 };
        let Some(page) = self.shadow.get(piece.page()) else { return Earlier::default() };
        let Group { starts, retired, .. } = page.groups[piece.index()];
        let writer = page.writer(piece.index(), bytes::stretch_start(starts, piece.offset()));
        Earlier { writer, is_retired: retired & piece.mask() != 0 }
    }

    /// Visits every stretch that has a writer.
    pub fn stretches(&mut self, mut visit: impl FnMut(Last)) {
        self.shadow.visit(pages::ALL, |number, page| {
            for index in 0..PAGE_GROUPS {
                let Group { starts, counted, retired, .. } = page.groups[index];
                let unread = if page.epoch == self.epoch { page.unread[index] } else { 0 };
                let mut start = 0;
                while start < GROUP as usize {
                    let (mask, writer) = (bytes::stretch(starts, start), page.writer(index, start));
                    let address = number * PAGE + index as u64 * GROUP + start as u64;
                    let piece = Piece { address, size: mask.count_ones().into() };
                    let [unread, counted, retired] =
                        [unread, counted, retired].map(|all| all & mask);
                    if writer != Writer::NONE {
                        visit(Last { piece, writer, unread, counted, retired });
                    }
                    start += piece.size as usize;
                }
            }
        });
    }

    /// Puts in a stretch of another shadow.
    pub fn restore(&mut self, last: &Last, pass: &mut Pass) {
        let (index, mask, epoch) = (last.piece.index(), last.piece.mask(), self.epoch);
        let page = match self.shadow.get(last.piece.page()) {
            Some(page) if page.epoch == epoch => Some(page),
            _ => self.prepare(last.piece.page(), pass),
        };
        let Some(page) = page else { return };
        let group = &mut page.groups[index];
        page.unread[index] = page.unread[index] & !mask | last.unread;
        group.counted = group.counted & !mask | last.counted;
        group.retired = group.retired & !mask | last.retired;
        page.assign(last.piece, last.writer, pass);
    }

    /// Notes that the frame or block that had these bytes has ended.
    #[inline(always)]
    pub fn retire(&mut self, range: &Range<u64>) {
        self.for_pieces(range, |page, piece| page.groups[piece.index()].retired |= piece.mask());
    }

    /// Only a new mapping ends sharing. An unmapping may be seen late, after another thread has
    /// mapped the same range again.
    pub fn note_sharing(&mut self, mapping: &Mapping) {
        let (start, end) = (mapping.start, mapping.end);
        let parts = |old: &Range<u64>| [old.start..old.end.min(start), old.start.max(end)..old.end];
        let kept = self.shared.iter().flat_map(parts).chain(mapping.shared.then_some(start..end));
        self.shared = kept.filter(|range| !range.is_empty()).collect();
    }

    /// Lists the number and size of each page.
    pub fn census(&mut self, sizes: &mut Vec<(u64, usize)>) {
        self.shadow.visit(pages::ALL, |number, page| {
            sizes.push((number, size_of::<Page>() + page.others.as_deref().map_or(0, size_of_val)));
        });
    }

    /// Makes a page, or brings it up to date.
    #[inline(never)]
    fn prepare(&mut self, number: u64, pass: &mut Pass) -> Option<&mut Page> {
        let new = || Page {
            unread: [0; _],
            epoch: 0,
            shared: self.shared.iter().any(|range| range.contains(&(number * PAGE))),
            others: None,
            groups: [Group::default(); _],
        };
        let page =
            self.shadow.get_or(number, || pass.follows(number).then(|| pass.allocate(new)))?;
        (page.unread, page.epoch) = ([0; _], self.epoch);
        Some(page)
    }

    #[inline(always)]
    fn for_pieces(&mut self, range: &Range<u64>, mut visit: impl FnMut(&mut Page, Piece)) {
        let mut visit_page = |number: u64, page: &mut Page| {
            Piece::within(range, number * PAGE, PAGE).for_each(|piece| visit(page, piece));
        };
        match pages::numbers(range) {
            Range { start, end } if end != start + 1 => self.shadow.visit(start..end, visit_page),
            Range { start, .. } => {
                self.shadow.get(start).map_or((), |page| visit_page(start, page))
            }
        }
    }
}
