//! Lends a batch's columns to the machine, which fills them in their final form.
//!
//! The machine knows nothing of traces, so it has its own type for an access. A copy from one type to
//! the other took a tenth of an analysis.
#![allow(unsafe_code)]

use std::mem::{ManuallyDrop, offset_of, swap, take};

use rewake_formats::trace::{AccessKind, SiteId};
use rewake_isa::{Access as Logged, AccessKind as LoggedKind, Log};

use crate::events::{Access, Batch};

const _: () = {
    assert!(
        size_of::<Access>() == size_of::<Logged>() && align_of::<Access>() == align_of::<Logged>()
    );
    assert!(offset_of!(Access, address) == offset_of!(Logged, address));
    assert!(offset_of!(Access, value) == offset_of!(Logged, value));
    assert!(offset_of!(Access, old) == offset_of!(Logged, old));
    assert!(
        offset_of!(Access, site) == offset_of!(Logged, tag)
            && size_of::<SiteId>() == size_of::<u32>()
    );
    assert!(offset_of!(Access, size) == offset_of!(Logged, size));
    assert!(offset_of!(Access, kind) == offset_of!(Logged, kind));
    assert!(size_of::<AccessKind>() == size_of::<LoggedKind>());
    let (AccessKind::Load | AccessKind::Store | AccessKind::Modify) = AccessKind::Load;
    let (LoggedKind::Load | LoggedKind::Store | LoggedKind::Modify) = LoggedKind::Load;
    assert!(AccessKind::Load as u8 == LoggedKind::Load as u8);
    assert!(AccessKind::Store as u8 == LoggedKind::Store as u8);
    assert!(AccessKind::Modify as u8 == LoggedKind::Modify as u8);
};

/// Gives the log the batch's columns, or takes them back.
#[inline]
pub fn exchange(batch: &mut Batch, log: &mut Log) {
    swap(&mut batch.wide, &mut log.wide);
    swap(&mut batch.operands, &mut log.operands);
    let (mut ours, mut theirs) =
        (ManuallyDrop::new(take(&mut batch.accesses)), ManuallyDrop::new(take(&mut log.accesses)));
    // SAFETY: As is asserted above, the two types have the same layout and the same valid values.
    // Each buffer has one owner again.
    unsafe {
        log.accesses = Vec::from_raw_parts(ours.as_mut_ptr().cast(), ours.len(), ours.capacity());
        batch.accesses =
            Vec::from_raw_parts(theirs.as_mut_ptr().cast(), theirs.len(), theirs.capacity());
    }
}
