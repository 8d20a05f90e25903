//! The bins of a profile: what became of a reference, and about how far its reuse was.

use rewake_formats::tables::ReuseRow;
use serde::{Deserialize, Serialize};

/// There are this many bins between two powers of two, or single distances if those are fewer.
const FINE_BITS: u32 = 6;
/// The bins of references that are no reuse come first.
const MISSES: u16 = 3;
/// A stack holds fewer than 2^32 lines.
const OCTAVES: usize = 33;
const BINS: usize = 1 << 11;

/// How many bins there are by powers of two.
pub const COARSE_BINS: usize = MISSES as usize + OCTAVES;

const COARSE: [u8; BINS] = {
    let mut table = [0; BINS];
    let mut bin = 0;
    while bin < BINS {
        table[bin] = match Bin(bin as u16).least() {
            None => bin as u8,
            Some(least) if least >> 32 == 0 => MISSES as u8 + (2 * least + 1).ilog2() as u8,
            Some(_) => COARSE_BINS as u8 - 1,
        };
        bin += 1;
    }
    table
};

/// One bin. It sorts as rows do only through [`Bin::rank`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Bin(pub u16);

impl Bin {
    pub const COLD: Self = Self(0);
    pub const COHERENCE: Self = Self(1);
    pub const UNKNOWN: Self = Self(2);
    /// In a worker: a first touch, whose outcome an owner finds.
    pub const OPEN: Self = Self::UNKNOWN;
    const OUTCOMES: [&str; MISSES as usize] = ["cold", "coherence", "unknown"];

    /// The bin of a distance below 128.
    #[inline(always)]
    pub fn near(distance: u32) -> Self {
        Self(MISSES + distance as u16)
    }

    /// The bin of any distance.
    #[inline(always)]
    pub fn of(distance: u64) -> Self {
        let shift = (distance | 1 << FINE_BITS).ilog2() - FINE_BITS;
        Self(MISSES + (shift << FINE_BITS) as u16 + (distance >> shift) as u16)
    }

    /// The bin of the references with an `outcome` other than `reuse`.
    pub fn of_miss(outcome: &str) -> Option<Self> {
        Some(Self(Self::OUTCOMES.iter().position(|&name| name == outcome)? as u16))
    }

    /// The first bin that has an index among the coarse ones.
    pub fn of_coarse(index: usize) -> Self {
        index
            .checked_sub(MISSES.into())
            .map_or(Self(index as u16), |bits| Self::of((1 << bits) / 2))
    }

    #[inline(always)]
    pub fn is_reuse(self) -> bool {
        self.0 >= MISSES
    }

    /// Its index among the bins by powers of two.
    #[inline(always)]
    pub fn coarse(self) -> usize {
        COARSE[usize::from(self.0) % BINS].into()
    }

    /// Its least distance, if it holds reuses.
    pub const fn least(self) -> Option<u64> {
        let Some(bin) = self.0.checked_sub(MISSES) else { return None };
        let shift = (bin >> FINE_BITS).saturating_sub(1);
        Some(((bin - (shift << FINE_BITS)) as u64) << shift)
    }

    /// The distance after its greatest.
    pub fn end(self) -> Option<u64> {
        self.least().and(Self(self.0 + 1).least())
    }

    /// Reuses by distance, then the other outcomes.
    pub fn rank(self) -> u16 {
        self.0.wrapping_sub(MISSES)
    }

    /// Its row in the table `reuse`.
    pub fn row(
        self,
        profile: &str,
        cores: i64,
        region: &str,
        sharing: &str,
        count: i64,
    ) -> ReuseRow {
        let (outcome, distance_min, distance_max) = self.columns(false);
        ReuseRow {
            profile: profile.into(),
            cores,
            region: region.into(),
            sharing: sharing.into(),
            outcome: outcome.into(),
            distance_min,
            distance_max,
            count,
        }
    }

    /// Its `outcome`, `distance_min` and `distance_max`, or those of the coarse bin that it starts.
    pub fn columns(self, is_coarse: bool) -> (&'static str, Option<i64>, Option<i64>) {
        let (Some(least), Some(end)) = (self.least(), self.end()) else {
            return (Self::OUTCOMES[usize::from(self.0)], None, None);
        };
        let end = if is_coarse { (2 * least).max(1) } else { end };
        ("reuse", Some(least as i64), Some(end as i64 - 1))
    }
}
