//! What a pass asks of whoever makes an estimate from it, and what it tells them.

use std::{
    hash::{BuildHasher, Hash},
    time::Duration,
};

use rewake_formats::trace::SiteId;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::Parcel;
use crate::{
    events::{PointKey, Role},
    maps::mix,
};

/// Decides while a pass runs what each slice is for.
pub trait Sampler: Sync {
    /// It is asked once for each slice, in order, as the scout comes to it.
    fn role(&self, slice: usize, spent: Spent) -> Role;

    /// Takes some counts of a slice for the job with an index, and their sums. It gives the counts back
    /// if their weight is that of the slice's role. Otherwise it must add them to the job later.
    fn note(&self, slice: usize, sheet: Sheet, job: usize, counts: Parcel) -> Option<Parcel>;
}

/// What a pass has cost so far, in CPU time.
#[derive(Clone, Copy, Debug, Default)]
pub struct Spent {
    /// On the scout and its readers, and the instructions that it has passed.
    pub scouting: Duration,
    pub scouted: u64,
    /// On slice tasks and their edges, and the instructions that they have taken.
    pub analyzing: Duration,
    pub analyzed: u64,
}

/// Something that is counted: a name, and a number among those of that name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Quantity(pub &'static str, pub usize);

/// Amounts by site, where they have one.
pub type Amounts = FxHashMap<Option<SiteId>, u64>;

/// The sums in some counts that figures are made from.
#[derive(Default)]
pub struct Sheet {
    pub amounts: FxHashMap<Quantity, Amounts>,
    /// Those whose sites are only known after the pass.
    pub at_points: Vec<(Quantity, PointKey, u64)>,
    /// The hashes of one in [`ROWS_FOR_EACH_HASH`](Self::ROWS_FOR_EACH_HASH) rows.
    pub row_hashes: Vec<u64>,
}

impl Sheet {
    pub const ROWS_FOR_EACH_HASH: u64 = 64;

    pub fn add(&mut self, quantity: Quantity, site: Option<SiteId>, amount: u64) {
        if amount > 0 {
            *self.amounts.entry(quantity).or_default().entry(site).or_default() += amount;
        }
    }

    pub fn add_at_point(&mut self, quantity: Quantity, point: PointKey, amount: u64) {
        self.at_points.push((quantity, point, amount));
    }

    /// Notes the key of a row of a large table. The time to write those must be set aside.
    pub fn expect_row(&mut self, key: impl Hash) {
        let hash = mix(0, FxBuildHasher.hash_one(key));
        if hash.is_multiple_of(Self::ROWS_FOR_EACH_HASH) {
            self.row_hashes.push(hash);
        }
    }
}
