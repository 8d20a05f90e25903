//! The loop that takes a stretch of one thread's accesses through the shadow.

use std::ops::Range;

use super::{
    bytes::Piece,
    overlap::Bytes,
    page::Earlier,
    recent::{Attempt, Desk, Recent},
    silent,
    writers::Who,
};
use crate::{
    analyses::redundancy::findings::Tally,
    events::{Access, Batch, CallKind},
    facts::tolerance::Tolerance,
};

/// A thread's stack.
pub struct Stack {
    bounds: Range<u64>,
    /// All that the thread has stored to it below this is retired.
    lowest: u64,
}

impl Stack {
    pub fn new(bounds: Range<u64>) -> Self {
        Self { lowest: bounds.start, bounds }
    }
}

/// Where a stretch goes.
pub struct Target<'t> {
    pub recent: &'t mut Recent,
    pub stack: &'t mut Stack,
    /// The bytes that another thread may have read meanwhile, if any.
    pub in_doubt: Option<&'t Bytes>,
    /// None unless silent stores are wanted.
    pub tolerance: Option<&'t Tolerance>,
    pub silent: &'t mut Tally,
}

impl Target<'_> {
    /// Applies the accesses, and the returns that follow them.
    #[inline(always)]
    pub fn take(&mut self, desk: &mut Desk, batch: &Batch, range: Range<usize>) {
        let calls = if self.tolerance.is_some() { &batch.calls[..] } else { &[] };
        let before = |access| calls.partition_point(|call| call.access as usize <= access);
        let mut returns = (calls[before(range.start)..before(range.end)].iter())
            .filter(|call| call.kind == CallKind::Return);
        let mut start = range.start;
        while start < range.end {
            let call = returns.next();
            let end = call.map_or(range.end, |call| call.access as usize);
            for (index, access) in (start..).zip(&batch.accesses[start..end]) {
                if access.kind.reads() {
                    self.recent.read(access.address, access.size.into(), desk);
                }
                if access.kind.writes() {
                    self.store(desk, batch, index, access);
                }
            }
            let Stack { bounds, lowest } = self.stack;
            if let Some(slot) = call.map(|call| call.slot).filter(|slot| bounds.contains(slot))
                && *lowest < slot
            {
                self.recent.retire(std::mem::replace(lowest, slot)..slot, &mut desk.post);
            }
            start = end;
        }
    }

    #[inline(always)]
    fn store(&mut self, desk: &mut Desk, batch: &Batch, index: usize, access: &Access) {
        let who = Who { point: batch.points[index], object: batch.object(index) };
        let writer = desk.writers.of(who);
        let likeness = self.tolerance.and_then(|tolerance| silent::check(batch, access, tolerance));
        let (address, size) = (access.address, u64::from(access.size));
        let silent = likeness.map(|likeness| (likeness, access.size));
        let whole = Attempt {
            piece: Piece { address, size },
            who,
            writer,
            is_rest: false,
            contested: 0,
            silent,
        };
        let earlier = match Piece::whole(address, size) {
            Some(_) if self.in_doubt.is_none() => self.recent.store(whole, desk),
            _ => self.store_in_pieces(desk, whole),
        };
        let Stack { bounds, lowest } = self.stack;
        *lowest = (*lowest).min(if address < bounds.start { u64::MAX } else { address });
        if let Some((likeness, earlier)) = likeness.zip(earlier) {
            silent::count(writer, likeness, earlier, access.size, self.silent);
        }
    }

    #[inline(never)]
    fn store_in_pieces(&mut self, desk: &mut Desk, whole: Attempt) -> Option<Earlier> {
        let mut first = None;
        for piece in Piece::all(whole.piece.address, whole.piece.size) {
            let contested = self.in_doubt.and_then(|bytes| bytes.get(&piece.group()));
            let (is_rest, contested) = (first.is_some(), contested.copied().unwrap_or(0));
            let attempt = Attempt {
                piece,
                is_rest,
                contested,
                silent: whole.silent.filter(|_| !is_rest),
                ..whole
            };
            first = first.or(Some(self.recent.store(attempt, desk)));
        }
        first.flatten()
    }
}
