//! A stack for each thread of an address space, as in private caches that are kept coherent.

use std::ops::Range;

use super::{
    lines::{self, PAGE},
    lru::Lru,
};

/// One thread's stack. It numbers lines anew, so that its size follows those that the thread touches.
#[derive(Default)]
pub struct Cache {
    pub lru: Lru,
    /// By page of the common numbering: one more than its place here, or 0.
    places: Vec<u32>,
    pages: u32,
    /// By line: what the [`Ledger`](super::ledger::Ledger) keeps there.
    pub uses: Vec<u64>,
}

impl Cache {
    /// Goes on from the one stack that served while the thread was alone.
    pub fn copy_of(lru: &Lru) -> Self {
        let pages = (lru.extent() / PAGE) as u32;
        Self { lru: lru.clone(), places: (1..=pages).collect(), pages, uses: Vec::new() }
    }

    /// Its own index of a line.
    #[inline(always)]
    pub fn index(&mut self, line: usize) -> usize {
        let place = lines::entry(&mut self.places, line / PAGE);
        if *place == 0 {
            self.pages += 1;
            *place = self.pages;
        }
        (*place as usize - 1) * PAGE + line % PAGE
    }

    fn existing(&self, line: usize) -> Option<usize> {
        Some((*self.places.get(line / PAGE)? as usize).checked_sub(1)? * PAGE + line % PAGE)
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

    /// Makes the next touch of some lines of one page cold.
    pub fn forget(&mut self, lines: Range<usize>) {
        for cache in self.0.iter_mut().flatten() {
            if let Some(start) = cache.existing(lines.start) {
                cache.lru.forget(start..start + lines.len());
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
            && let Some(index) = cache.existing(line)
        {
            cache.lru.invalidate(index);
        }
    }
}
