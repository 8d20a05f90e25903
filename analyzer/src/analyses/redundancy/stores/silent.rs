//! Silent stores: those that write what was there already.

use serde::{Deserialize, Serialize};

use super::{page::Earlier, writers::Writer};
use crate::{
    analyses::redundancy::findings::{Amount, Tally, Traits},
    events::{Access, Batch},
    facts::tolerance::Tolerance,
};

/// How a silent store's bytes relate to those that were there.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Likeness {
    Same,
    Zeros,
    Near,
}

/// None unless the store is silent.
#[inline(always)]
pub fn check(batch: &Batch, access: &Access, tolerance: &Tolerance) -> Option<Likeness> {
    let (is_same, is_zero) = match usize::from(access.size) {
        ..=Access::NARROW => (access.old == access.value, access.value == 0),
        _ => compare_wide(batch, access),
    };
    if is_same {
        return Some(if is_zero { Likeness::Zeros } else { Likeness::Same });
    }
    (tolerance.applies(access.site) && is_near(batch, access, tolerance)).then_some(Likeness::Near)
}

/// Counts a silent store by its writer, and by the last writer and its traits.
#[inline(always)]
pub fn count(writer: Writer, likeness: Likeness, earlier: Earlier, size: u16, tally: &mut Tally) {
    let has_writer = earlier.writer != Writer::NONE;
    let reused = Traits::REUSED * u8::from(earlier.is_retired & has_writer);
    let fresh = Traits::FRESH * u8::from((likeness == Likeness::Zeros) & !has_writer);
    let near = Traits::NEAR * u8::from(likeness == Likeness::Near);
    let key =
        (writer.0.into(), u64::from(earlier.writer.0) << 8 | u64::from(reused | fresh | near));
    tally.add_if(writer != Writer::NONE, key, Amount { count: 1, bytes: size.into() });
}

/// Whether the new bytes equal the old, and whether they are all zero too.
#[inline(always)]
fn compare_wide(batch: &Batch, access: &Access) -> (bool, bool) {
    let bytes = |kept: u64| &batch.wide[kept as usize..][..access.size.into()];
    let (old, new) = (bytes(access.old), bytes(access.value));
    // Most stores differ in their first word already.
    let is_same = old.first_chunk::<8>() == new.first_chunk() && old == new;
    (is_same, is_same && new.iter().fold(0, |bits, byte| bits | byte) == 0)
}

#[inline(never)]
fn is_near(batch: &Batch, access: &Access, tolerance: &Tolerance) -> bool {
    let (mut old, mut new) = ([0; 8], [0; 8]);
    tolerance.near(
        access.site,
        batch.old_bytes(access, &mut old),
        batch.new_bytes(access, &mut new),
    )
}
