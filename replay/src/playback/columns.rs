//! Lends a batch's columns to the machine, which fills them in their final form.
//!
//! The machine knows nothing of traces, so it has its own types for an access and a block. A copy from one type to
//! the other took a tenth of an analysis.
#![allow(unsafe_code)]

use std::mem::{ManuallyDrop, offset_of, swap, take};

use rewake_formats::trace::{AccessKind, SiteId};
use rewake_isa::{Access as Logged, AccessKind as LoggedKind, Block as LoggedBlock, Log};

use crate::events::{Access, Batch, Block};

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
    assert!(size_of::<Block>() == size_of::<LoggedBlock>());
    assert!(align_of::<Block>() == align_of::<LoggedBlock>());
    assert!(offset_of!(Block, first) == offset_of!(LoggedBlock, tag));
    assert!(offset_of!(Block, length) == offset_of!(LoggedBlock, length));
};

/// Gives the log the batch's columns, or takes them back.
#[inline]
pub fn exchange(batch: &mut Batch, log: &mut Log) {
    swap(&mut batch.wide, &mut log.wide);
    swap(&mut batch.operands, &mut log.operands);
    swap(&mut batch.block_ends, &mut log.block_ends);
    // SAFETY: That is asserted above, for both pairs.
    unsafe {
        swap_alike(&mut batch.accesses, &mut log.accesses);
        swap_alike(&mut batch.blocks, &mut log.blocks);
    }
}

/// # Safety
///
/// The two types have the same layout and the same valid values.
#[inline]
unsafe fn swap_alike<A, B>(a: &mut Vec<A>, b: &mut Vec<B>) {
    let mut old_a = ManuallyDrop::new(take(a));
    let mut old_b = ManuallyDrop::new(take(b));
    // SAFETY: The caller vouches for the types, and each buffer has one owner again.
    unsafe {
        *b = Vec::from_raw_parts(old_a.as_mut_ptr().cast(), old_a.len(), old_a.capacity());
        *a = Vec::from_raw_parts(old_b.as_mut_ptr().cast(), old_b.len(), old_b.capacity());
    }
}
