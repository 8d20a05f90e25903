//! Silent stores: those that write what was there already.

use serde::{Deserialize, Serialize};

use super::writers::Who;
use crate::{
    analyses::redundancy::findings::{Amount, Kind, Pair, Tally, Trait},
    events::{Access, Batch, PointKey},
    facts::tolerance::Tolerance,
};

/// How a silent store's bytes relate to those that were there.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Likeness {
    Same,
    Zeros,
    Near,
}

/// The last store to a silent one's first byte.
#[derive(Clone, Copy)]
pub struct Earlier {
    pub point: PointKey,
    pub is_retired: bool,
}

/// None unless the store is silent.
#[inline(always)]
pub fn check(batch: &Batch, access: &Access, tolerance: &Tolerance) -> Option<Likeness> {
    let near = || tolerance.applies(access.site) && is_near(batch, access, tolerance);
    check_exactly(batch, access).or_else(|| near().then_some(Likeness::Near))
}

/// The same where near matches do not count.
#[inline(always)]
pub fn check_exactly(batch: &Batch, access: &Access) -> Option<Likeness> {
    let (is_same, is_zero) = match usize::from(access.size) {
        ..=Access::NARROW => (access.old == access.value, access.value == 0),
        _ => compare_wide(batch, access),
    };
    is_same.then_some(if is_zero { Likeness::Zeros } else { Likeness::Same })
}

/// Counts a silent store.
#[inline(always)]
pub fn count(who: Who, likeness: Likeness, earlier: Option<Earlier>, size: u16, tally: &mut Tally) {
    let pair = Pair::new(Kind::SilentStore, who.point, who.object)
        .with_other(earlier.map(|earlier| earlier.point))
        .with_trait(Trait::Reused, earlier.is_some_and(|earlier| earlier.is_retired))
        .with_trait(Trait::Fresh, likeness == Likeness::Zeros && earlier.is_none())
        .with_trait(Trait::Near, likeness == Likeness::Near);
    tally.add(pair, Amount { count: 1, bytes: size.into() });
}

/// Whether the new bytes equal the old, and whether they are all zero too.
#[inline(always)]
fn compare_wide(batch: &Batch, access: &Access) -> (bool, bool) {
    let bytes = |kept: u64| &batch.wide[kept as usize..][..access.size.into()];
    let old = bytes(access.old);
    let new = bytes(access.value);
    // Most stores differ in their first word already.
    let is_same = old.first_chunk::<8>() == new.first_chunk() && old == new;
    (is_same, is_same && new.iter().fold(0, |bits, byte| bits | byte) == 0)
}

#[inline(never)]
fn is_near(batch: &Batch, access: &Access, tolerance: &Tolerance) -> bool {
    let mut old = [0; 8];
    let mut new = [0; 8];
    tolerance.near(
        access.site,
        batch.old_bytes(access, &mut old),
        batch.new_bytes(access, &mut new),
    )
}
