//! Silent stores: those that write what was there already.

use super::{writers::Writer, writes::Earlier};
use crate::{
    analyses::redundancy::findings::Traits,
    events::{Access, Batch},
    facts::tolerance::Tolerance,
};

/// The traits of a store, if it is silent.
#[inline(always)]
pub fn check(
    batch: &Batch,
    access: &Access,
    earlier: Earlier,
    tolerance: &Tolerance,
) -> Option<u8> {
    let (is_same, is_zero) = match usize::from(access.size) {
        ..=Access::NARROW => (access.old == access.value, access.value == 0),
        _ => compare_wide(batch, access),
    };
    let reused = Traits::REUSED * u8::from(earlier.is_retired & (earlier.writer != Writer::NONE));
    if is_same {
        return Some(
            reused | (Traits::FRESH * u8::from(is_zero & (earlier.writer == Writer::NONE))),
        );
    }
    (tolerance.applies(access.site) && is_near(batch, access, tolerance))
        .then_some(reused | Traits::NEAR)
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
