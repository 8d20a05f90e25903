//! A worker's shadow of the busy pages of one address space.
//!
//! A page starts with all its bytes *inherited*: their last store is the owner's to know. The owner is
//! sent each store to such a byte at once, and the rest when the page is handed in.

use std::ops::Range;

use rewake_formats::trace::SpaceId;

use super::{
    bytes::{self, GROUP, PAGE_GROUPS, Piece},
    op::{Op, Post, Unread},
    page::{Earlier, Group, Page, Store},
    silent::Likeness,
    writers::{Who, Writer, Writers},
};
use crate::{
    analyses::redundancy::{
        findings::Tally,
        room::{Heat, Meter},
    },
    maps::pages::{self, PAGE, Pages},
};

struct Kept {
    page: Page,
    is_shared: bool,
    /// By group.
    news: [News; PAGE_GROUPS],
}

#[derive(Clone, Copy)]
struct News {
    inherited: u64,
    /// The bytes of stores that replaced one of the worker's own.
    rewritten: u64,
}

/// What all of a worker's spaces have in common.
pub struct Desk {
    pub post: Post,
    pub writers: Writers,
    /// By the two writers.
    pub dead: Tally,
    pub meter: Meter,
    pub heat: Heat,
}

/// One piece of a store, before the shadow has had its say.
#[derive(Clone, Copy)]
pub struct Attempt {
    pub piece: Piece,
    pub who: Who,
    pub writer: Writer,
    pub is_rest: bool,
    /// The bytes of its group that another thread may have read just before or after it.
    pub contested: u64,
    /// If it is the first piece of a silent store: how, and that store's size.
    pub silent: Option<(Likeness, u16)>,
}

pub struct Recent {
    space: SpaceId,
    shadow: Pages<Kept>,
    /// How often everything has been read at once.
    epoch: u64,
    /// The mappings that other processes have too.
    pub shared: Vec<Range<u64>>,
    /// Whether another process may be reading any byte just now.
    pub is_watched: bool,
    /// Whether another process may read what is stored just now.
    pub is_shown: bool,
    /// Whether all must go to the owners just now.
    pub is_deferring: bool,
}

impl Recent {
    pub fn new(space: SpaceId) -> Self {
        Self {
            space,
            shadow: Pages::default(),
            epoch: 0,
            shared: Vec::new(),
            is_watched: false,
            is_shown: false,
            is_deferring: false,
        }
    }

    #[inline(always)]
    pub fn read(&mut self, address: u64, size: u64, desk: &mut Desk) {
        let (index, offset) = ((address / GROUP) as usize, address % GROUP);
        match self.shadow.get(address / PAGE) {
            Some(Kept { page, .. }) if offset + size <= GROUP => {
                page.unread[index % PAGE_GROUPS] &= !Piece { address, size }.mask();
            }
            Some(Kept { page, .. }) if size <= GROUP && address % PAGE + size <= PAGE => {
                page.unread[index % PAGE_GROUPS] &= !(u64::MAX << offset);
                page.unread[(index + 1) % PAGE_GROUPS] &= u64::MAX << (offset + size - GROUP);
            }
            _ => self.read_in_pieces(address, size, desk),
        }
    }

    #[inline(never)]
    fn read_in_pieces(&mut self, address: u64, size: u64, desk: &mut Desk) {
        let space = self.space;
        for piece in Piece::all(address, size) {
            match self.admit(piece.page(), desk) {
                Some(kept) => kept.page.unread[piece.index()] &= !piece.mask(),
                None => desk.post.send(
                    space,
                    piece.address,
                    Op::Read { group: piece.group(), bytes: piece.mask() },
                ),
            }
        }
    }

    /// Counts what a store kills. Returns the last store to its first byte, unless that is inherited.
    #[inline(always)]
    pub fn store(&mut self, attempt: Attempt, desk: &mut Desk) -> Option<Earlier> {
        let (index, mask) = (attempt.piece.index(), attempt.piece.mask());
        match self.shadow.get(attempt.piece.page()) {
            Some(kept)
                if kept.page.epoch == self.epoch && kept.news[index].inherited & mask == 0 =>
            {
                kept.news[index].rewritten |= mask;
                let certain = attempt.certain(kept.is_shared | self.is_watched);
                let store = attempt.store(certain, if self.is_shown { 0 } else { certain });
                Some(kept.page.store(store, &mut desk.meter, &mut desk.dead))
            }
            _ => self.store_first(attempt, desk),
        }
    }

    #[inline(never)]
    fn store_first(&mut self, attempt: Attempt, desk: &mut Desk) -> Option<Earlier> {
        let Self { space, epoch, is_watched, is_shown, .. } = *self;
        let piece = attempt.piece;
        let Some(kept) = self.admit(piece.page(), desk) else {
            let certain = attempt.certain(is_watched || self.is_shared(piece.page()));
            let unread = if is_shown { Unread::None } else { Unread::Certain };
            attempt.send_silent(space, false, &mut desk.post);
            attempt.send(space, certain, unread, &mut desk.post);
            return None;
        };
        kept.page.refresh(epoch);
        let (index, mask) = (piece.index(), piece.mask());
        let certain = attempt.certain(kept.is_shared | is_watched);
        let news = &mut kept.news[index];
        let inherited = news.inherited & mask;
        news.inherited &= !mask;
        news.rewritten |= if inherited == mask { 0 } else { mask };
        let first_byte = 1 << piece.offset();
        if inherited & first_byte != 0 {
            let is_retired = kept.page.groups[index].retired & first_byte != 0;
            attempt.send_silent(space, is_retired, &mut desk.post);
        }
        if inherited != 0 {
            let kills = certain & inherited & kept.page.unread[index];
            attempt.send(space, kills, Unread::All, &mut desk.post);
        }
        let store = attempt.store(certain & !inherited, if is_shown { 0 } else { certain });
        let earlier = kept.page.store(store, &mut desk.meter, &mut desk.dead);
        (inherited & first_byte == 0).then_some(earlier)
    }

    /// A read by something else than an instruction.
    pub fn read_range(&mut self, range: Range<u64>, post: &mut Post) {
        if range == (0..u64::MAX) {
            self.epoch += 1;
        } else if self.for_pages(&range, |page, number| page.read(number, &range)) {
            return;
        }
        post.spread(self.space, &range, Op::ReadRange(range.clone()));
    }

    /// Notes that the frame or block that had these bytes has ended.
    #[inline(always)]
    pub fn retire(&mut self, range: Range<u64>, post: &mut Post) {
        if !self.for_pages(&range, |page, number| page.retire(number, &range)) {
            post.spread(self.space, &range, Op::Retire(range.clone()));
        }
    }

    pub fn unmap(&mut self, bytes: &Range<u64>, post: &mut Post) {
        self.shadow.remove(pages::numbers(bytes));
        post.spread(self.space, bytes, Op::Unmap(pages::numbers(bytes)));
    }

    /// A write by the kernel, for the system call `by`.
    pub fn overwrite(&mut self, bytes: &Range<u64>, by: Option<Who>, desk: &mut Desk) {
        self.hand_in(pages::numbers(bytes), desk);
        desk.post.spread(self.space, bytes, Op::Overwrite(bytes.clone(), by));
    }

    /// Drops some pages, and tells their owners what those do not know yet.
    pub fn hand_in(&mut self, numbers: Range<u64>, desk: &mut Desk) {
        let Self { space, epoch, .. } = *self;
        self.shadow.drain(numbers, |number, mut kept| {
            kept.page.refresh(epoch);
            let send = &mut |op| desk.post.send(space, number * PAGE, op);
            kept.tell(number, &desk.writers, send);
        });
    }

    /// Visits the pages that it has of a range. Says whether that is all of them.
    #[inline(always)]
    fn for_pages(&mut self, range: &Range<u64>, mut visit: impl FnMut(&mut Page, u64)) -> bool {
        let numbers = pages::numbers(range);
        if numbers.end == numbers.start + 1 {
            return self
                .shadow
                .get(numbers.start)
                .map(|kept| visit(&mut kept.page, numbers.start))
                .is_some();
        }
        let mut visited = 0;
        self.shadow.visit(numbers.clone(), |number, kept| {
            visit(&mut kept.page, number);
            visited += 1;
        });
        numbers.start + visited >= numbers.end
    }

    fn is_shared(&self, number: u64) -> bool {
        self.shared.iter().any(|range| range.contains(&(number * PAGE)))
    }

    /// A page that it has, or that this touch makes busy.
    #[inline(always)]
    fn admit(&mut self, number: u64, desk: &mut Desk) -> Option<&mut Kept> {
        if self.shadow.get(number).is_none() {
            let is_swept =
                self.shadow.get(number.wrapping_sub(1)).is_some_and(|it| it.has_touched_end());
            if self.is_deferring || !(is_swept || desk.heat.touch(self.space.0, number)) {
                return None;
            }
            let kept = desk.meter.allocate(|| Kept {
                page: Page::new(u64::MAX, self.epoch),
                is_shared: self.is_shared(number),
                news: [News { inherited: u64::MAX, rewritten: 0 }; _],
            });
            self.shadow.put(number, kept);
        }
        self.shadow.get(number)
    }
}

impl Kept {
    fn has_touched_end(&self) -> bool {
        self.page.unread[PAGE_GROUPS - 1] & self.news[PAGE_GROUPS - 1].inherited != u64::MAX
    }

    fn tell(&mut self, number: u64, writers: &Writers, send: &mut impl FnMut(Op)) {
        let start = number * PAGE;
        let is_all_read = self.page.unread == [0; _];
        for (index, group) in (start / GROUP..).take(PAGE_GROUPS).enumerate() {
            let Group { starts, counted, retired, .. } = self.page.groups[index];
            let mut left = self.news[index].rewritten;
            while left != 0 {
                let first = left.trailing_zeros() as usize;
                let stretch = bytes::stretch(starts, first);
                if let Some(who) = writers.get(self.page.writer(index, first)) {
                    let (address, size) =
                        (group * GROUP + first as u64, stretch.count_ones() as u8);
                    send(Op::Store {
                        address,
                        size,
                        who,
                        is_rest: false,
                        kills: 0,
                        unread: Unread::All,
                    });
                }
                left &= !stretch;
            }
            if counted | retired != 0 {
                send(Op::Flag { group, counted, retired });
            }
            if !is_all_read && self.page.unread[index] != u64::MAX {
                send(Op::Read { group, bytes: !self.page.unread[index] });
            }
        }
        if is_all_read {
            send(Op::ReadRange(start..start.saturating_add(PAGE)));
        }
    }
}

impl Attempt {
    /// The bytes that nothing else may have read just before or after it.
    #[inline(always)]
    fn certain(self, is_unsure: bool) -> u64 {
        if is_unsure | (self.writer == Writer::NONE) {
            0
        } else {
            self.piece.mask() & !self.contested
        }
    }

    #[inline(always)]
    fn store(self, kills: u64, unread: u64) -> Store {
        Store { piece: self.piece, writer: self.writer, is_rest: self.is_rest, kills, unread }
    }

    #[inline(always)]
    fn send_silent(self, space: SpaceId, is_retired: bool, post: &mut Post) {
        let Self { piece: Piece { address, .. }, who, .. } = self;
        if let Some((likeness, size)) = self.silent {
            post.send(space, address, Op::Silent { address, size, who, likeness, is_retired });
        }
    }

    #[inline(always)]
    fn send(self, space: SpaceId, kills: u64, unread: Unread, post: &mut Post) {
        let Self { piece: Piece { address, size }, who, is_rest, .. } = self;
        post.send(
            space,
            address,
            Op::Store { address, size: size as u8, who, is_rest, kills, unread },
        );
    }
}
