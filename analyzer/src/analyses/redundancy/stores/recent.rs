//! A worker's shadow of the busy pages of one address space.
//!
//! A page starts with all its bytes *inherited*: their last store is the owner's to know. The owner is
//! sent each store to such a byte at once, and the rest when the page is handed in.

use std::ops::Range;

use rewake_formats::trace::SpaceId;

use super::{
    op::{Op, Post, Store, Unread},
    page::{Page, Stored},
    silent::{self, Earlier, Likeness},
    writers::Who,
};
use crate::{
    analyses::redundancy::{
        findings::Tally,
        pieces::{GROUP, PAGE_GROUPS, Piece},
        room::Room,
    },
    host,
    maps::pages::{self, PAGE, Pages},
};

#[repr(C)]
pub struct Kept {
    /// The bytes of each group that no other process can read: all or none.
    pub private: u64,
    /// Whether the owner does not know some store as it is now. A page that is swept once has none.
    pub has_changes: bool,
    /// The bytes that no store covers are the inherited ones.
    pub page: Page<u64>,
}

/// What all of a worker's spaces have in common.
pub struct Desk {
    pub post: Post,
    pub tally: Tally,
    pub room: Room<SpaceId>,
}

/// One piece of a store, before the shadow has had its say.
#[derive(Clone, Copy)]
pub struct Attempt {
    pub piece: Piece,
    pub who: Who,
    pub is_rest: bool,
    /// The bytes of its group that another thread may have read just before or after it.
    pub contested: u64,
    /// If it has been marked: the bytes that it kills.
    pub dead: Option<u64>,
    /// If it is the first piece of a silent store: how, and that store's size.
    pub silent: Option<(Likeness, u16)>,
}

pub struct Recent {
    space: SpaceId,
    pub shadow: Pages<Kept>,
    /// How often everything has been read at once.
    pub epoch: u64,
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

    /// Takes any load.
    #[inline(always)]
    pub fn read(&mut self, address: u64, size: u64, desk: &mut Desk) {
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

    /// Takes a piece of any store.
    #[inline(always)]
    pub fn store(&mut self, attempt: Attempt, desk: &mut Desk) {
        let Self { space, is_watched, is_shown, .. } = *self;
        let Attempt { piece, who, is_rest, .. } = attempt;
        let index = piece.index();
        let mask = piece.mask();
        let certain = if is_watched { 0 } else { mask & !attempt.contested };
        let Some(Kept { page, private, has_changes }) = self.admit(piece.page(), desk) else {
            let kills = if self.is_shared(piece.page()) { 0 } else { certain };
            let unread = if is_shown { Unread::None } else { Unread::Certain };
            attempt.send_silent(space, false, &mut desk.post);
            return desk
                .post
                .store(space, Store { piece, who, is_counted: is_rest, kills, unread });
        };
        let dead = mask
            & attempt.dead.unwrap_or_else(|| {
                let left_unread = if is_shown { 0 } else { certain & *private };
                exchange(&mut page.unread[index], mask, left_unread) & certain
            });
        if let Some((likeness, size)) = attempt.silent {
            let is_retired = page.is_retired(piece.address);
            match page.writer(piece.address).map(Who::unpacked) {
                Some(Who { point, .. }) => {
                    let earlier = Earlier { point, is_retired };
                    silent::count(who, likeness, Some(earlier), size, &mut desk.tally);
                }
                None => attempt.send_silent(space, is_retired, &mut desk.post),
            }
        }
        let inherited = mask & !page.stores.covered(index);
        *has_changes |= inherited != mask;
        if inherited != 0 {
            let kills = dead & inherited;
            let store = Store { piece, who, is_counted: is_rest, kills, unread: Unread::All };
            desk.post.store(space, store);
        }
        page.kill(piece.group(), dead, |writer, amount| {
            desk.tally.add(Who::unpacked(writer).killed_by(Some(who.point)), amount);
        });
        let stored = Stored::new(who.packed(), is_rest, inherited != mask);
        page.assign(piece, stored, &mut desk.room.meter);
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

    pub fn unmap(&mut self, bytes: &Range<u64>, desk: &mut Desk) {
        self.drop_pages(pages::numbers(bytes), desk);
        desk.post.spread(self.space, bytes, Op::Unmap(pages::numbers(bytes)));
    }

    pub fn drop_pages(&mut self, numbers: Range<u64>, desk: &mut Desk) {
        self.shadow.drain(numbers, |_, kept| desk.room.release(&kept.page));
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
            desk.room.release(&kept.page);
            tell_owner(&mut kept, space, number, &mut desk.post);
        });
    }

    /// Visits the pages that it has of a range. Says whether that is all of them.
    #[inline(always)]
    fn for_pages(
        &mut self,
        range: &Range<u64>,
        mut visit: impl FnMut(&mut Page<u64>, u64),
    ) -> bool {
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

    /// A page that it has, or that this touch makes busy. Its masks are up to date.
    #[inline(always)]
    fn admit(&mut self, number: u64, desk: &mut Desk) -> Option<&mut Kept> {
        if self.shadow.get(number).is_none() {
            self.consider(number, &mut desk.room);
        }
        let kept = self.shadow.get(number)?;
        kept.page.refresh(self.epoch);
        Some(kept)
    }

    #[inline(never)]
    fn consider(&mut self, number: u64, room: &mut Room<SpaceId>) {
        let is_swept =
            self.shadow.get(number.wrapping_sub(1)).is_some_and(|it| it.has_touched_end());
        if self.is_deferring || !(is_swept || room.touch(self.space.0, number)) {
            return;
        }
        let private = if self.is_shared(number) { 0 } else { u64::MAX };
        let kept =
            Box::new(Kept { private, has_changes: false, page: Page::new(private, self.epoch) });
        room.admit(self.space, number, &kept.page);
        self.shadow.put(number, kept);
    }
}

impl Kept {
    fn has_touched_end(&self) -> bool {
        const LAST: usize = PAGE_GROUPS - 1;
        self.page.unread[LAST] != self.private || self.page.stores.covered(LAST) != 0
    }
}

impl Attempt {
    #[inline(always)]
    fn send_silent(self, space: SpaceId, is_retired: bool, post: &mut Post) {
        let Self { piece: Piece { address, .. }, who, .. } = self;
        if let Some((likeness, size)) = self.silent {
            post.send(space, address, Op::Silent { address, size, who, likeness, is_retired });
        }
    }
}

/// Gives some bits of a mask the values of `new`, and returns their old ones.
#[inline(always)]
pub fn exchange(mask: &mut u64, bits: u64, new: u64) -> u64 {
    let old = *mask & bits;
    *mask = *mask ^ old | new & bits;
    old
}

host::tuned! {
    /// Sends what the owner of a page does not know yet.
    fn tell_owner(kept: &mut Kept, space: SpaceId, number: u64, post: &mut Post) {
        let Kept { page, has_changes, .. } = kept;
        let start = number * PAGE;
        let groups = (start / GROUP..).take(PAGE_GROUPS);
        for group in groups.clone().take_while(|_| *has_changes) {
            page.stores.visit(group, u64::MAX, #[inline(always)] |piece, cell| {
                let stored = Stored(*cell);
                if stored.is_changed() {
                    let who = Who::unpacked(stored.writer());
                    let is_counted = stored.is_counted();
                    post.store(space, Store { piece, who, is_counted, kills: 0, unread: Unread::All });
                }
            });
        }
        let is_all_read = page.unread == [0; _];
        for ((group, &retired), &unread) in groups.zip(&page.retired).zip(&page.unread) {
            if retired != 0 {
                post.send(space, start, Op::Retired { group, bytes: retired });
            }
            if !is_all_read && unread != u64::MAX {
                post.send(space, start, Op::Read { group, bytes: !unread });
            }
        }
        if is_all_read {
            post.send(space, start, Op::ReadRange(start..start.saturating_add(PAGE)));
        }
    }
}
