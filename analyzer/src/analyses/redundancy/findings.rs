//! What the workers find, under provisional keys.

use std::ops::AddAssign;

use rewake_formats::trace::SiteId;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::Redundancy;
use crate::{
    analyses::Analysis,
    engine::{self, Keys},
    events::{ObjectKey, PointKey},
};

/// In the order of [`Redundancy::KINDS`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Kind {
    DeadStore,
    SilentStore,
    RedundantLoad,
    RedundantZero,
}

impl Kind {
    pub fn name(self) -> &'static str {
        Redundancy::KINDS[self as usize]
    }
}

/// How the two accesses of a finding relate, as bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Traits(pub u8);

impl Traits {
    /// The values are equal only within the tolerance.
    pub const NEAR: u8 = 1;
    /// The earlier access was to a frame or heap block that has ended since.
    pub const REUSED: u8 = 2;
    /// Zeros were stored over zeros that the program did not store.
    pub const FRESH: u8 = 4;

    pub fn has(self, bit: u8) -> bool {
        self.0 & bit != 0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pair {
    pub kind: Kind,
    pub point: PointKey,
    pub other: Option<PointKey>,
    pub object: ObjectKey,
    /// The site that names the loop.
    pub scope: Option<SiteId>,
    pub traits: Traits,
}

impl Pair {
    /// A finding that has no other end yet.
    pub fn new(kind: Kind, point: PointKey, object: ObjectKey) -> Self {
        Self { kind, point, other: None, object, scope: None, traits: Traits::default() }
    }

    pub fn translated(self, keys: &Keys) -> Self {
        let (point, other) = (keys.point(self.point), self.other.map(|key| keys.point(key)));
        Self { point, other, object: keys.object(self.object), ..self }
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

/// Amounts by a key that their worker makes up.
pub type Tally = crate::maps::Tally<Amount>;

/// Which bytes of some loads were ever other than zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ZeroMap {
    pub size: u16,
    pub nonzero: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Findings {
    /// Only owners have them, at their end. Several owners may have the same pair.
    pub pairs: Vec<(Pair, Amount)>,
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
        self.pairs.extend(other.pairs);
        other.zero_maps.into_iter().for_each(|(site, map)| self.add_zero_map(site, map));
    }
}
