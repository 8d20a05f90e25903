//! A stack for each thread, as in private caches that are kept coherent.

use std::ops::Range;

use rewake_formats::trace::ThreadId;

use super::{edges::Held, lines::OwnPages, lru::Lru};

/// One thread's stack.
pub struct Cache {
    pub thread: ThreadId,
    pub lru: Lru,
    pub pages: OwnPages,
    /// By line: what the [`Ledger`](super::ledger::Ledger) keeps there.
    pub uses: Vec<u32>,
}

impl Cache {
    /// Goes on from a stack whose lines have the common indices.
    pub fn new(thread: ThreadId, lru: Lru) -> Self {
        Self { thread, pages: OwnPages::unchanged(lru.extent()), lru, uses: Vec::new() }
    }
}

/// The seats whose caches may hold a line: one for certain, or else bit `seat % 63` of each.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Holders(u64);

impl Holders {
    const ONE: u64 = 1 << 63;

    #[inline(always)]
    pub fn only(seat: usize) -> Self {
        Self(Self::ONE | seat as u64)
    }

    fn bits(self) -> u64 {
        if self.0 & Self::ONE == 0 { self.0 } else { 1 << ((self.0 ^ Self::ONE) % 63) }
    }
}

/// The caches of the threads that are alive. A new thread takes the first free seat.
#[derive(Default)]
pub struct Caches(Vec<Option<Box<Cache>>>);

impl Caches {
    pub fn take_seat(&mut self, cache: Cache) -> usize {
        let seat = self.0.iter().position(Option::is_none).unwrap_or(self.0.len());
        self.0.resize_with(self.0.len().max(seat + 1), || None);
        self.0[seat] = Some(cache.into());
        seat
    }

    pub fn leave_seat(&mut self, seat: usize) {
        self.0[seat] = None;
    }

    #[inline(always)]
    pub fn at(&mut self, seat: usize) -> &mut Cache {
        self.0[seat].as_mut().expect("the seat is taken")
    }

    /// About how many bytes they take.
    pub fn size(&self) -> usize {
        self.0.iter().flatten().map(|cache| 8 * cache.lru.extent() + cache.pages.size()).sum()
    }

    /// Each thread with the contents of its stack.
    pub fn into_held(self) -> impl Iterator<Item = (ThreadId, Held)> {
        self.0.into_iter().flatten().map(|cache| {
            let Cache { thread, lru, pages, .. } = *cache;
            (thread, lru.into_held(|index| pages.line(index) as u32))
        })
    }

    /// Changes some lines of one page in all stacks that know that page.
    pub fn change(&mut self, lines: Range<usize>, change: impl Fn(&mut Lru, Range<usize>)) {
        for cache in self.0.iter_mut().flatten() {
            if let Some(start) = cache.pages.existing(lines.start) {
                change(&mut cache.lru, start..start + lines.len());
            }
        }
    }

    /// Notes that a seat has come to hold a line. If it writes, the others lose theirs.
    #[inline(never)]
    pub fn acquire(&mut self, seat: usize, line: usize, holders: &mut Holders, writes: bool) {
        let (old, own) = (*holders, Holders::only(seat));
        *holders = if writes || old.0 == 0 { own } else { Holders(old.bits() | own.bits()) };
        if writes && old.0 & Holders::ONE != 0 {
            self.invalidate((old.0 ^ Holders::ONE) as usize, line);
        } else if writes {
            let mut bits = old.0;
            while bits != 0 {
                let seats = (bits.trailing_zeros() as usize..self.0.len()).step_by(63);
                seats.filter(|&other| other != seat).for_each(|other| self.invalidate(other, line));
                bits &= bits - 1;
            }
        }
    }

    fn invalidate(&mut self, seat: usize, line: usize) {
        if let Some(Some(cache)) = self.0.get_mut(seat)
            && let Some(index) = cache.pages.existing(line)
        {
            cache.lru.invalidate(index);
        }
    }
}
