//! Compares any load with a shadow, and notes it there.

use rewake_formats::trace::SiteId;

use super::{
    loaded::{Loader, Page},
    loops::{LoopId, Loops},
};
use crate::{
    analyses::redundancy::{
        findings::{Amount, Kind, Pair, Tally, Traits},
        room::Meter,
    },
    events::{ObjectKey, PointKey},
    facts::tolerance::Tolerance,
    maps::pages::{PAGE, Pages},
};

/// How a load relates to the last of its bytes.
#[derive(Clone, Copy)]
pub struct Match {
    pub is_repeat: bool,
    /// What last loaded its first byte.
    pub earlier: Loader,
    pub traits: u8,
}

pub struct Matcher<'a> {
    pub meter: Meter,
    pub tolerance: &'a Tolerance,
    /// What a load's bytes were when last loaded, if near matches count.
    earlier: Vec<u8>,
}

impl<'a> Matcher<'a> {
    pub fn new(room: u64, tolerance: &'a Tolerance) -> Self {
        Self { meter: Meter::new(room), tolerance, earlier: Vec::new() }
    }

    /// Bytes in pages that the shadow lacks were never loaded, and are not noted.
    #[inline(always)]
    pub fn exchange(
        &mut self,
        shadow: &mut Pages<Page>,
        (address, bytes): (u64, &[u8]),
        site: SiteId,
        loader: Loader,
    ) -> Match {
        let size = bytes.len();
        let page = shadow.get(address / PAGE).filter(|_| self.tolerance.is_exact());
        let (matches, earlier) = match page {
            Some(page) if (address % 8) as usize + size <= 8 => {
                let (changed, earlier) =
                    page.exchange((address, size, word(bytes)), loader, &mut self.meter);
                (changed == 0, earlier)
            }
            Some(page) if is_whole_words(address, size) => {
                let words = bytes.as_chunks().0;
                match <&[_; 4]>::try_from(words) {
                    Ok(four) => page.exchange_words(address, four, loader, &mut self.meter),
                    Err(_) => page.exchange_words(address, words, loader, &mut self.meter),
                }
            }
            _ => return self.exchange_pieces(shadow, (address, bytes), site, loader),
        };
        Match { is_repeat: matches & (earlier.number != 0), earlier, traits: 0 }
    }

    #[inline(never)]
    fn exchange_pieces(
        &mut self,
        shadow: &mut Pages<Page>,
        (start, bytes): (u64, &[u8]),
        site: SiteId,
        loader: Loader,
    ) -> Match {
        let is_tolerant = self.tolerance.applies(site);
        let (mut known, mut differences, mut first, mut done) = (true, 0, Loader::default(), 0);
        self.earlier.clear();
        while done < bytes.len() {
            let address = start.wrapping_add(done as u64);
            let part = (bytes.len() - done).min(8 - (address % 8) as usize);
            let value = word(&bytes[done..done + part]);
            let page = shadow.get(address / PAGE);
            let exchanged =
                page.map(|page| page.exchange((address, part, value), loader, &mut self.meter));
            let (changed, earlier) = exchanged.unwrap_or_default();
            if is_tolerant {
                let before = value ^ changed >> (8 * (address % 8));
                self.earlier.extend_from_slice(&before.to_le_bytes()[..part]);
            }
            first = if done == 0 { earlier } else { first };
            known &= earlier.number != 0;
            differences |= changed;
            done += part;
        }
        if !is_tolerant || !known || differences == 0 {
            return Match { is_repeat: known & (differences == 0), earlier: first, traits: 0 };
        }
        let is_repeat = self.tolerance.near(site, &self.earlier, bytes);
        Match { is_repeat, earlier: first, traits: Traits::NEAR }
    }
}

/// Up to 8 bytes.
#[inline(always)]
fn word(bytes: &[u8]) -> u64 {
    match (bytes.first_chunk(), bytes.try_into()) {
        (Some(&word), _) => u64::from_le_bytes(word),
        (_, Ok(half)) => u32::from_le_bytes(half).into(),
        _ => bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
    }
}

/// Whether a load is of aligned words within one page.
#[inline(always)]
pub fn is_whole_words(address: u64, size: usize) -> bool {
    (address | size as u64).is_multiple_of(8) && address % PAGE + size as u64 <= PAGE
}

/// A redundant load, as a [`Tally`] keeps it.
pub struct Repeat {
    pub point: u32,
    /// The earlier load's [`Loader::number`].
    pub other: u32,
    pub object: ObjectKey,
    pub scope: LoopId,
    pub traits: u8,
}

impl Repeat {
    #[inline(always)]
    pub fn count(self, size: u64, tally: &mut Tally) {
        let points = u64::from(self.point) << 32 | u64::from(self.other);
        let rest =
            u64::from(self.scope) << 32 | u64::from(self.object.0 << 8 | u32::from(self.traits));
        tally.add((points, rest), Amount { count: 1, bytes: size });
    }

    pub fn pairs(tally: Tally, loops: &Loops) -> impl Iterator<Item = (Pair, Amount)> {
        tally.into_entries().map(|((points, rest), amount)| {
            let pair = Pair {
                kind: Kind::RedundantLoad,
                point: PointKey((points >> 32) as u32),
                other: Some(PointKey(points as u32 - 1)),
                object: ObjectKey(rest as u32 >> 8),
                scope: loops.name((rest >> 32) as u32),
                traits: Traits(rest as u8),
            };
            (pair, amount)
        })
    }
}
