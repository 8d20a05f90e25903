//! Counts references by outcome and distance.

use std::collections::BTreeMap;

use rewake_formats::trace::SiteId;
use serde::{Deserialize, Serialize};

use crate::maps::DenseMap;

/// The whole profile has this many bins between two powers of two, or single distances if fewer.
const FINE_BITS: u32 = 6;
const MISSES: [Outcome; 3] = [Outcome::Cold, Outcome::Coherence, Outcome::Unknown];
/// A stack holds fewer than 2^32 lines.
const OCTAVES: usize = 33;

/// What became of a reference.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Outcome {
    /// Its line was at this depth. As a key, the least distance of a bin.
    Reuse(u64),
    Cold,
    Coherence,
    Unknown,
}

impl Outcome {
    /// The outcome of the first touch of a line.
    #[inline]
    pub fn first_touch(after_gap: bool) -> Self {
        if after_gap { Self::Unknown } else { Self::Cold }
    }

    /// The `outcome`, `distance_min` and `distance_max` of the bin that this is the key of.
    pub fn columns(self, fine: bool) -> (String, Option<i64>, Option<i64>) {
        match self {
            Self::Reuse(least) => {
                let width = if fine { 1 << fine_shift(least) } else { least.max(1) };
                ("reuse".into(), Some(least as i64), Some((least + width - 1) as i64))
            }
            Self::Cold => ("cold".into(), None, None),
            Self::Coherence => ("coherence".into(), None, None),
            Self::Unknown => ("unknown".into(), None, None),
        }
    }
}

#[inline]
fn fine_shift(distance: u64) -> u32 {
    (distance | 1 << FINE_BITS).ilog2() - FINE_BITS
}

/// The bins that are not empty.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub whole: BTreeMap<Outcome, u64>,
    pub by_site: BTreeMap<(SiteId, Outcome), u64>,
}

impl Profile {
    pub fn merge(&mut self, other: Self) {
        other.whole.into_iter().for_each(|(bin, n)| *self.whole.entry(bin).or_default() += n);
        other.by_site.into_iter().for_each(|(bin, n)| *self.by_site.entry(bin).or_default() += n);
    }
}

/// One site's counts: [`MISSES`], then distances by their number of bits.
struct Bins([u64; MISSES.len() + OCTAVES]);

impl Default for Bins {
    fn default() -> Self {
        Self([0; _])
    }
}

/// A profile in the form that is quick to add to.
pub struct Histogram {
    fine: Box<[u64; OCTAVES << FINE_BITS]>,
    by_site: DenseMap<Bins>,
}

impl Default for Histogram {
    fn default() -> Self {
        Self { fine: Box::new([0; _]), by_site: DenseMap::default() }
    }
}

impl Histogram {
    #[inline(always)]
    pub fn add(&mut self, site: SiteId, outcome: Outcome) {
        let bin = match outcome {
            Outcome::Reuse(distance) => {
                let shift = fine_shift(distance);
                self.fine[(shift << FINE_BITS) as usize + (distance >> shift) as usize] += 1;
                MISSES.len() + (2 * distance + 1).ilog2() as usize
            }
            Outcome::Cold => 0,
            Outcome::Coherence => 1,
            Outcome::Unknown => 2,
        };
        self.by_site.entry(site.0).0[bin] += 1;
    }

    pub fn profile(&self) -> Profile {
        let mut profile = Profile::default();
        for (bin, &count) in (0u64..).zip(&*self.fine).filter(|(_, count)| **count > 0) {
            let shift = (bin >> FINE_BITS).saturating_sub(1);
            profile.whole.insert(Outcome::Reuse((bin - (shift << FINE_BITS)) << shift), count);
        }
        let octaves = (0..OCTAVES).map(|bits| Outcome::Reuse((1 << bits) / 2));
        let outcomes: Vec<_> = MISSES.into_iter().chain(octaves).collect();
        for (site, bins) in self.by_site.iter() {
            for (&outcome, count) in outcomes.iter().zip(bins.0).filter(|(_, count)| *count > 0) {
                profile.by_site.insert((SiteId(site), outcome), count);
                if MISSES.contains(&outcome) {
                    *profile.whole.entry(outcome).or_default() += count;
                }
            }
        }
        profile
    }
}
