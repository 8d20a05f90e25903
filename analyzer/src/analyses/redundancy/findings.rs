//! What the workers find, under provisional keys.

use std::ops::AddAssign;

use rewake_formats::trace::SiteId;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{Redundancy, loads::LoopId};
use crate::{
    analyses::Analysis,
    engine::{self, Keys},
    events::{ObjectKey, PointKey},
    maps,
};

/// In the order of [`Redundancy::KINDS`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    DeadStore,
    SilentStore,
    RedundantLoad,
    RedundantZero,
}

impl Kind {
    pub const ALL: [Self; 4] =
        [Self::DeadStore, Self::SilentStore, Self::RedundantLoad, Self::RedundantZero];

    pub fn name(self) -> &'static str {
        Redundancy::KINDS[self as usize]
    }
}

/// How the two accesses of a finding relate.
#[derive(Clone, Copy)]
pub enum Trait {
    /// The values are equal only within the tolerance.
    Near,
    /// The earlier access was to a frame or heap block that has ended since.
    Reused,
    /// Zeros were stored over zeros that the program did not store.
    Fresh,
}

/// What findings are counted by. It is packed, since half of all loads can be findings. The default is
/// no finding's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pair {
    /// From the lowest bit: the point, the other point plus one, the traits, and the kind plus one.
    ends: u64,
    /// The object, and in the high half the scope.
    place: u64,
}

impl Pair {
    const POINT: u64 = (1 << Self::OTHER) - 1;
    const OTHER: u32 = 24;
    const TRAITS: u32 = 48;
    const KIND: u32 = 56;

    /// A finding that has no other end yet.
    #[inline(always)]
    pub fn new(kind: Kind, point: PointKey, object: ObjectKey) -> Self {
        Self { ends: u64::from(point.0) | (kind as u64 + 1) << Self::KIND, place: object.0.into() }
    }

    #[inline(always)]
    pub fn with_other(self, other: Option<PointKey>) -> Self {
        let number = other.map_or(0, |other| u64::from(other.0) + 1);
        Self { ends: self.ends | number << Self::OTHER, ..self }
    }

    #[inline(always)]
    pub fn with_trait(self, which: Trait, holds: bool) -> Self {
        Self { ends: self.ends | u64::from(holds) << (Self::TRAITS + which as u32), ..self }
    }

    #[inline(always)]
    pub fn with_scope(self, scope: LoopId) -> Self {
        Self { place: self.place | u64::from(scope) << 32, ..self }
    }

    #[inline(always)]
    pub fn words(self) -> [u64; 2] {
        [self.ends, self.place]
    }

    pub fn of_words([ends, place]: [u64; 2]) -> Self {
        Self { ends, place }
    }

    pub fn kind(self) -> Kind {
        Kind::ALL[(self.ends >> Self::KIND) as usize - 1]
    }

    #[inline(always)]
    pub fn point(self) -> PointKey {
        PointKey((self.ends & Self::POINT) as u32)
    }

    pub fn other(self) -> Option<PointKey> {
        ((self.ends >> Self::OTHER & Self::POINT) as u32).checked_sub(1).map(PointKey)
    }

    pub fn has(self, which: Trait) -> bool {
        self.ends >> (Self::TRAITS + which as u32) & 1 != 0
    }

    pub fn object(self) -> ObjectKey {
        ObjectKey(self.place as u32)
    }

    pub fn scope(self) -> LoopId {
        (self.place >> 32) as LoopId
    }

    /// The same finding, with another key for each of its points.
    #[inline]
    pub fn with_points(self, new: impl Fn(PointKey) -> PointKey) -> Self {
        let rest = self.ends >> Self::TRAITS << Self::TRAITS;
        Self { ends: rest | u64::from(new(self.point()).0), ..self }
            .with_other(self.other().map(new))
    }

    pub fn translated(self, keys: &Keys) -> Self {
        let place = keys.object(self.object()).0.into();
        Self { place, ..self.with_points(|key| keys.point(key)) }.with_scope(self.scope())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Amount {
    pub count: u64,
    pub bytes: u64,
}

impl AddAssign for Amount {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.count += other.count;
        self.bytes += other.bytes;
    }
}

/// Amounts by pair.
#[derive(Default)]
pub struct Tally(maps::Tally<Amount>);

impl Tally {
    #[inline(always)]
    pub fn add(&mut self, pair: Pair, amount: Amount) {
        self.0.add((pair.ends, pair.place), amount);
    }

    /// The bytes that it takes.
    pub fn size(&self) -> usize {
        self.0.size()
    }

    /// Empties it.
    pub fn take(&mut self) -> impl Iterator<Item = (Pair, Amount)> + use<> {
        let entries = std::mem::take(&mut self.0).into_entries();
        entries.map(|((ends, place), amount)| (Pair { ends, place }, amount))
    }
}

/// Which bytes of some loads were ever other than zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ZeroMap {
    pub size: u16,
    pub nonzero: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Findings {
    /// Counts and bytes by [`Pair::words`]. Only owners have them, at their end, and so no shard does.
    #[serde(skip)]
    pub sums: Vec<maps::Packed<2>>,
    /// The same in an estimate, where owners give them up after each slice.
    #[serde(skip)]
    pub sampled: maps::PackedSums<2>,
    pub zero_maps: FxHashMap<SiteId, ZeroMap>,
}

impl Findings {
    pub fn add_zero_map(&mut self, site: SiteId, map: ZeroMap) {
        let all = self.zero_maps.entry(site).or_default();
        *all = ZeroMap { size: all.size.max(map.size), nonzero: all.nonzero | map.nonzero };
    }
}

impl engine::Counts for Findings {
    fn merge(&mut self, other: Self) {
        self.sums.extend(other.sums);
        other.zero_maps.into_iter().for_each(|(site, map)| self.add_zero_map(site, map));
        other.sampled.rows().for_each(|(pair, amount)| self.sampled.add(pair, amount));
    }

    fn scale(&mut self, factor: u64) {
        for (pair, amount) in std::mem::take(&mut self.sampled).rows() {
            self.sampled.add(pair, amount.map(|sum| sum * factor));
        }
    }
}
