//! Who stored: a point, and the object that it stored to.
//!
//! A dead store is found when it is overwritten. Its block may belong to another object by then.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::page::Stored;
use crate::{
    analyses::redundancy::findings::{Kind, Pair},
    events::{ObjectKey, PointKey},
};

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Who {
    pub point: PointKey,
    pub object: ObjectKey,
}

impl Who {
    const POINT_BITS: u32 = 24;

    /// A worker's shadow has room for all of it, which saves a look-up for each store.
    #[inline(always)]
    pub fn packed(self) -> u64 {
        u64::from(self.point.0) | u64::from(self.object.0) << Self::POINT_BITS
    }

    #[inline(always)]
    pub fn unpacked(bits: u64) -> Self {
        let point = PointKey(bits as u32 % (1 << Self::POINT_BITS));
        Self { point, object: ObjectKey((bits >> Self::POINT_BITS) as u32) }
    }

    /// The finding that its store is dead, with the point that stored next.
    #[inline(always)]
    pub fn killed_by(self, other: Option<PointKey>) -> Pair {
        Pair::new(Kind::DeadStore, self.point, self.object).with_other(other)
    }
}

/// The number of nobody.
const NONE: u32 = 0;
/// An owner's shadow holds a number in the bits that a cell of 4 bytes has left.
const LIMIT: usize = 1 << (u32::BITS - Stored::WRITER);

/// An owner's own short numbers for who stored.
#[derive(Default)]
pub struct Writers {
    numbers: FxHashMap<Who, u32>,
    /// By number, less one.
    all: Vec<Who>,
}

impl Writers {
    /// That of nobody, once the numbers have run out.
    #[inline(always)]
    pub fn number(&mut self, who: Who) -> u64 {
        self.numbers.get(&who).copied().unwrap_or_else(|| self.add(who)).into()
    }

    #[inline(always)]
    pub fn get(&self, number: u64) -> Option<Who> {
        Some(self.all[number.checked_sub(1)? as usize])
    }

    #[inline(never)]
    fn add(&mut self, who: Who) -> u32 {
        if self.all.len() + 1 == LIMIT {
            return NONE;
        }
        self.all.push(who);
        self.numbers.insert(who, self.all.len() as u32);
        self.all.len() as u32
    }
}
