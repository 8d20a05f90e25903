//! A stack for each thread, as in private caches that are kept coherent.

use std::ops::Range;

use rewake_formats::trace::ThreadId;

use super::{edges::Held, ledger::User, lines::OwnPages, lru::Lru};
use crate::maps::{Allowance, Array};

/// One thread's stack.
pub struct Cache {
    pub thread: ThreadId,
    pub lru: Lru,
    pub pages: OwnPages,
    pub user: User,
}

impl Cache {
    /// Goes on from a stack whose lines have the common indices.
    pub fn new(thread: ThreadId, lru: Lru, allowance: &Allowance) -> Self {
        let pages = OwnPages::new(lru.extent(), allowance);
        Self { thread, lru, pages, user: User::new(allowance) }
    }
}

/// The seats whose caches may hold a line, and whether it was written. They are one seat for certain,
/// or else bit `seat % BITS` of each.
#[derive(Clone, Copy, PartialEq)]
struct Holders(u32);

impl Holders {
    const BITS: usize = 30;
    const ONE: u32 = 1 << 30;
    const WRITTEN: u32 = 1 << 31;
    const NONE: Self = Self(0);

    #[inline(always)]
    fn only(seat: usize) -> Self {
        Self(Self::ONE | seat as u32)
    }

    #[inline(always)]
    fn is_written(self) -> bool {
        self.0 & Self::WRITTEN != 0
    }

    #[inline(always)]
    fn with_written(self, is_written: bool) -> Self {
        Self(self.0 & !Self::WRITTEN | (u32::from(is_written) * Self::WRITTEN))
    }

    fn sole_seat(self) -> Option<usize> {
        (self.0 & Self::ONE != 0).then_some((self.0 % Self::ONE) as usize)
    }

    fn bits(self) -> u32 {
        self.sole_seat().map_or(self.0 % Self::ONE, |seat| 1 << (seat % Self::BITS))
    }
}

/// The caches of the threads that are alive. A new thread takes the first free seat.
pub struct Caches {
    seats: Vec<Option<Box<Cache>>>,
    /// By line.
    holders: Array<Holders>,
}

impl Caches {
    pub fn new(allowance: &Allowance) -> Self {
        Self { seats: Vec::new(), holders: Array::new(allowance) }
    }

    /// Seats a cache, which is taken to hold all lines that it has room for.
    pub fn take_seat(&mut self, cache: Cache) -> usize {
        let seat = self.seats.iter().position(Option::is_none).unwrap_or(self.seats.len());
        self.seats.resize_with(self.seats.len().max(seat + 1), || None);
        self.holders.grow_to(cache.lru.extent(), Holders::only(seat));
        self.seats[seat] = Some(cache.into());
        seat
    }

    pub fn leave_seat(&mut self, seat: usize) {
        self.seats[seat] = None;
    }

    /// Takes a cache away for a turn, in which it can invalidate lines of the others.
    #[inline(always)]
    pub fn lend(&mut self, seat: usize) -> Box<Cache> {
        self.seats[seat].take().expect("the seat is taken")
    }

    #[inline(always)]
    pub fn give_back(&mut self, seat: usize, cache: Box<Cache>) {
        self.seats[seat] = Some(cache);
    }

    /// Makes room for the lines with indices below an extent.
    pub fn cover(&mut self, extent: usize) {
        self.holders.grow_to(extent, Holders::NONE);
    }

    /// About how many bytes they take.
    pub fn size(&self) -> usize {
        let caches = self.seats.iter().flatten();
        let sizes = caches.map(|cache| cache.lru.size() + cache.pages.size() + cache.user.size());
        size_of_val(&self.holders[..]) + sizes.sum::<usize>()
    }

    /// Each thread with the contents of its stack.
    pub fn into_held(self) -> impl Iterator<Item = (ThreadId, Held)> {
        self.seats.into_iter().flatten().map(|cache| {
            let Cache { thread, lru, pages, .. } = *cache;
            (thread, lru.into_held(|index| pages.line(index) as u32))
        })
    }

    /// Changes some lines of one page in all stacks that know that page.
    pub fn change(&mut self, lines: Range<usize>, change: impl Fn(&mut Lru, Range<usize>)) {
        for cache in self.seats.iter_mut().flatten() {
            if let Some(start) = cache.pages.existing(lines.start) {
                change(&mut cache.lru, start..start + lines.len());
            }
        }
    }

    /// Whether another write by a seat would change nothing.
    #[inline(always)]
    pub fn is_sole_writer(&self, seat: usize, line: usize) -> bool {
        self.holders[line] == Holders::only(seat).with_written(true)
    }

    /// Notes that the cache that is lent holds a line. If it writes, the others lose theirs. Says
    /// whether that is the line's first write.
    #[inline(always)]
    pub fn acquire(&mut self, seat: usize, line: usize, writes: bool) -> bool {
        let was_written = self.holders[line].is_written();
        let old = self.holders[line].with_written(false);
        let mut new = Holders::only(seat);
        if old != Holders::NONE && old != new {
            if writes {
                self.invalidate(old, line);
            } else {
                new = Holders(old.bits() | new.bits());
            }
        }
        self.holders[line] = new.with_written(was_written | writes);
        writes & !was_written
    }

    #[inline(never)]
    fn invalidate(&mut self, holders: Holders, line: usize) {
        let invalidate = |cache: &mut Box<Cache>| {
            cache.pages.existing(line).into_iter().for_each(|index| cache.lru.invalidate(index));
        };
        if let Some(seat) = holders.sole_seat() {
            return self.seats[seat].iter_mut().for_each(invalidate);
        }
        let mut bits = holders.bits();
        while bits != 0 {
            let seats = self.seats.iter_mut().skip(bits.trailing_zeros() as usize);
            seats.step_by(Holders::BITS).flatten().for_each(invalidate);
            bits &= bits - 1;
        }
    }
}
