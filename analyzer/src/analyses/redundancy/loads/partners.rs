//! Counts redundant loads. Most are of the same pair as their point's last, and need no hashing.

use std::mem::{replace, take};

use crate::{
    analyses::redundancy::findings::{Amount, Pair, Tally},
    events::PointKey,
    maps::DenseMap,
};

#[derive(Default)]
pub struct Partners {
    /// By point, so that the loads of a block are neighbours.
    last: DenseMap<Last>,
    earlier: Tally,
}

#[derive(Clone, Copy, Default)]
#[repr(align(32))]
struct Last {
    pair: Pair,
    count: u64,
    /// Of each.
    bytes: u16,
    guess: u8,
}

impl Last {
    #[inline(always)]
    fn counted(self) -> Option<(Pair, Amount)> {
        let amount = Amount { count: self.count, bytes: self.count * u64::from(self.bytes) };
        (self.count > 0).then_some((self.pair, amount))
    }
}

impl Partners {
    /// `pair` gets the point's guess for [`Nest::relate`](super::nest::Nest::relate).
    #[inline(always)]
    pub fn add(&mut self, point: PointKey, bytes: u16, pair: impl FnOnce(&mut u8) -> Pair) {
        let last = self.last.entry(point.0);
        let pair = pair(&mut last.guess);
        if last.pair == pair && last.bytes == bytes {
            last.count += 1;
        } else if let Some((pair, amount)) =
            replace(last, Last { pair, count: 1, bytes, ..*last }).counted()
        {
            self.earlier.add(pair, amount);
        }
    }

    /// The bytes that it takes.
    pub fn size(&self) -> usize {
        self.last.size() + self.earlier.size()
    }

    /// Empties it. A pair may come twice.
    pub fn take(&mut self) -> impl Iterator<Item = (Pair, Amount)> + use<> {
        let last = take(&mut self.last).into_entries().filter_map(|(_, last)| last.counted());
        last.chain(self.earlier.take())
    }
}
