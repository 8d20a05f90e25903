//! The loops that take a stretch of one thread's accesses through the shadow.
//!
//! The first goes over loads and stores alike, with no branch on which is which. It keeps the masks of
//! unread bytes, and lists the stores. The second gives those their writers, and counts the findings.

use std::{
    hint::select_unpredictable,
    mem::{replace, take},
    ops::Range,
};

use super::{
    overlap::Bytes,
    page::Stored,
    recent::{Attempt, Desk, Kept, Recent, exchange},
    silent::{self, Earlier},
    writers::Who,
};
use crate::{
    analyses::redundancy::{
        findings::Tally,
        parts::STRETCH,
        pieces::{GROUP, PAGE_GROUPS, Piece},
    },
    events::{Access, Batch, Call, CallKind},
    facts::tolerance::Tolerance,
    host,
    maps::pages::{PAGE, Pages},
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

    #[inline(always)]
    fn note_store(&mut self, address: u64) {
        self.lowest = self.lowest.min(if address < self.bounds.start { u64::MAX } else { address });
    }
}

/// A return within a thread's stack.
#[derive(Clone, Copy, Default)]
struct Return {
    /// The index of the first access after it.
    access: usize,
    slot: u64,
}

/// A store whose bytes are unread already, and that has yet to become their writer.
#[derive(Clone, Copy, Default)]
struct Marked {
    /// Among the batch's accesses.
    index: usize,
    /// Those of its bytes that were unread before. It is too short for the masks of two groups to overlap.
    unread: u64,
}

impl Marked {
    /// The bytes that it kills.
    #[inline(always)]
    fn dead(self, access: &Access) -> u64 {
        select_unpredictable(access.kind.reads(), 0, self.unread)
    }
}

/// Memory for what happens in a stretch.
pub struct Lists {
    stores: Box<[Marked; STRETCH]>,
    returns: Vec<Return>,
}

impl Default for Lists {
    fn default() -> Self {
        Self { stores: Box::new([Marked::default(); _]), returns: Vec::new() }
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
    pub desk: &'t mut Desk,
}

host::tuned! {
    /// Applies the accesses, and the returns that follow them.
    pub fn follow_stores(target: &mut Target, lists: &mut Lists, batch: &Batch, range: Range<usize>) {
        target.take(lists, batch, range);
    }
}

impl Target<'_> {
    #[inline(always)]
    fn take(&mut self, lists: &mut Lists, batch: &Batch, range: Range<usize>) {
        let calls = if self.tolerance.is_some() { &batch.calls[..] } else { &[] };
        let mut returns = list_returns(calls, &range, &self.stack.bounds, &mut lists.returns);
        let is_plain = self.in_doubt.is_none()
            && !(self.recent.is_watched || self.recent.is_shown)
            && self.tolerance.is_none_or(Tolerance::is_exact);
        let accesses = &batch.accesses[..range.end];
        let mut next = range.start;
        let mut marked = 0;
        loop {
            if is_plain {
                let Recent { shadow, epoch, .. } = self.recent;
                (next, marked) =
                    mark_accesses(shadow, *epoch, accesses, &mut lists.stores, (next, marked));
            }
            // An unusual load can go before the stores that wait, since it only needs the masks.
            let unusual = accesses.get(next);
            if unusual.is_none_or(|access| access.kind.writes()) {
                self.place(batch, &lists.stores[..take(&mut marked)], &mut returns);
                self.take_returns(&mut returns, next);
            }
            let Some(access) = unusual else { return };
            if access.kind.reads() {
                self.recent.read(access.address, access.size.into(), self.desk);
            }
            if access.kind.writes() {
                store_in_pieces(self, batch, next, None);
            }
            next += 1;
        }
    }

    /// Gives marked stores their bytes, and applies the returns between them.
    #[inline(always)]
    fn place(&mut self, batch: &Batch, mut stores: &[Marked], returns: &mut &[Return]) {
        prefetch_stores(&self.recent.shadow, batch, stores);
        while let [first, ..] = stores {
            self.take_returns(returns, first.index);
            let end = returns.first().map_or(usize::MAX, |next| next.access);
            let Self { recent, stack, tolerance, desk, .. } = self;
            let tally = &mut desk.tally;
            let taken = replace_stores(
                &mut recent.shadow,
                batch,
                (stores, end),
                stack,
                tally,
                tolerance.is_some(),
            );
            stores = &stores[taken..];
            if let [unusual, later @ ..] = stores
                && unusual.index < end
            {
                let dead = unusual.dead(&batch.accesses[unusual.index]);
                store_in_pieces(self, batch, unusual.index, Some(dead));
                stores = later;
            }
        }
    }

    /// Applies those that come before an access, and takes them off the list.
    #[inline(always)]
    fn take_returns(&mut self, returns: &mut &[Return], access: usize) {
        while let [first, later @ ..] = *returns
            && first.access <= access
        {
            *returns = later;
            if self.stack.lowest < first.slot {
                let lowest = replace(&mut self.stack.lowest, first.slot);
                self.recent.retire(lowest..first.slot, &mut self.desk.post);
            }
        }
    }
}

/// Asks for the cache lines of the shadow that some stores will need. The loop that takes them stops at each
/// return, so their misses would not overlap there.
#[inline(never)]
fn prefetch_stores(shadow: &Pages<Kept>, batch: &Batch, stores: &[Marked]) {
    for marked in stores {
        let address = batch.accesses[marked.index].address;
        if let Some(Kept { page, .. }) = shadow.peek_recent(address / PAGE) {
            page.stores.prefetch(address);
            host::prefetch(&page.retired[Piece { address, size: 1 }.index()]);
        }
    }
}

/// Picks them out without a branch, since calls and returns take turns in no order.
#[inline(always)]
fn list_returns<'r>(
    calls: &[Call],
    accesses: &Range<usize>,
    stack: &Range<u64>,
    returns: &'r mut Vec<Return>,
) -> &'r [Return] {
    let calls = &calls[calls.partition_point(|call| call.access as usize <= accesses.start)..];
    returns.resize(returns.len().max(calls.len()), Return::default());
    let mut count = 0;
    for call in calls.iter().take_while(|call| call.access as usize <= accesses.end) {
        returns[count] = Return { access: call.access as usize, slot: call.slot };
        let is_within = (stack.start <= call.slot) & (call.slot < stack.end);
        count += usize::from((call.kind == CallKind::Return) & is_within);
    }
    &returns[..count]
}

host::tuned! {
    /// Brings the masks up to date for the usual accesses from one on, and adds the stores to a list. It
    /// takes the index of that access and the length of the list, and returns what those have become.
    fn mark_accesses(
        shadow: &mut Pages<Kept>,
        epoch: u64,
        accesses: &[Access],
        stores: &mut [Marked; STRETCH],
        from: (usize, usize),
    ) -> (usize, usize) {
        let (mut index, mut marked) = from;
        while let Some(&Access { address, size, kind, .. }) = accesses.get(index)
            && let Some(Kept { page, private, .. }) = shadow.recent(address / PAGE)
            && page.epoch == epoch
        {
            let whole = Piece { address, size: size.into() };
            let group = whole.index();
            let end = address % GROUP + whole.size;
            let new = select_unpredictable(kind.writes(), *private, 0);
            let unread = if end <= GROUP {
                exchange(&mut page.unread[group], whole.mask(), new)
            } else if whole.size <= GROUP && group + 1 < PAGE_GROUPS {
                exchange(&mut page.unread[group], u64::MAX << whole.offset(), new)
                    | exchange(&mut page.unread[group + 1], !(u64::MAX << (end - GROUP)), new)
            } else {
                break;
            };
            stores[marked % STRETCH] = Marked { index, unread };
            marked += usize::from(kind.writes());
            index += 1;
        }
        (index, marked)
    }
}

host::tuned! {
    /// Takes the marked stores before an access, while each has exactly the bytes of one of the worker's
    /// earlier ones. Says how many it took.
    fn replace_stores(
        shadow: &mut Pages<Kept>,
        batch: &Batch,
        due: (&[Marked], usize),
        stack: &mut Stack,
        tally: &mut Tally,
        wants_silent: bool,
    ) -> usize {
        let (stores, end) = due;
        let points = &batch.points[..batch.accesses.len()];
        let mut left = stores;
        while let [marked, later @ ..] = left
            && marked.index < end
        {
            let access = &batch.accesses[marked.index];
            let who = Who { point: points[marked.index], object: batch.object(marked.index) };
            let piece = Piece { address: access.address, size: access.size.into() };
            stack.note_store(piece.address);
            let Some(kept) = shadow.recent(piece.page()) else { break };
            let dead = marked.dead(access);
            let likeness = if wants_silent { silent::check_exactly(batch, access) } else { None };
            let Some(cell) = kept.page.stores.fitting(piece.address, piece.size) else {
                if dead != 0 || likeness.is_some() || !replace_halves(kept, piece, who) {
                    break;
                }
                left = later;
                continue;
            };
            let last = Stored(replace(cell, Stored::new(who.packed(), false, true).0 | piece.size));
            kept.has_changes = true;
            let retired = exchange(&mut kept.page.retired[piece.index()], piece.mask(), 0);
            if dead != 0 {
                tally.add(Who::unpacked(last.writer()).killed_by(Some(who.point)), last.loss(dead));
            }
            if let Some(likeness) = likeness {
                let is_retired = retired >> piece.offset() & 1 != 0;
                let earlier = Earlier { point: Who::unpacked(last.writer()).point, is_retired };
                silent::count(who, likeness, Some(earlier), access.size, tally);
            }
            left = later;
        }
        stores.len() - left.len()
    }
}

/// Gives a marked store that lies in two groups their writer, if the last had the same shape. Half of an
/// array's vectors can be such.
#[inline(always)]
fn replace_halves(kept: &mut Kept, whole: Piece, who: Who) -> bool {
    let mut pieces = Piece::all(whole.address, whole.size);
    let (Some(head), Some(tail)) = (pieces.next(), pieces.next()) else { return false };
    let stores = &mut kept.page.stores;
    if stores.fitting(tail.address, tail.size).is_none()
        || stores.fitting(head.address, head.size).is_none()
    {
        return false;
    }
    for (piece, is_rest) in [(head, false), (tail, true)] {
        let cell = Stored::new(who.packed(), is_rest, true).0 | piece.size;
        stores.fitting(piece.address, piece.size).into_iter().for_each(|old| *old = cell);
        kept.page.retired[piece.index()] &= !piece.mask();
    }
    kept.has_changes = true;
    true
}

host::tuned! {
    /// Takes any store. If it has been marked, `dead` are the bytes that it found unread.
    fn store_in_pieces(target: &mut Target, batch: &Batch, index: usize, dead: Option<u64>) {
        let access = &batch.accesses[index];
        let who = Who { point: batch.points[index], object: batch.object(index) };
        target.stack.note_store(access.address);
        let likeness = target.tolerance.and_then(|tolerance| silent::check(batch, access, tolerance));
        for piece in Piece::all(access.address, access.size.into()) {
            let is_rest = piece.address != access.address;
            let contested = target.in_doubt.and_then(|bytes| bytes.get(&piece.group()));
            let attempt = Attempt {
                piece,
                who,
                is_rest,
                contested: contested.copied().unwrap_or(0),
                dead,
                silent: likeness.filter(|_| !is_rest).map(|likeness| (likeness, access.size)),
            };
            target.recent.store(attempt, target.desk);
        }
    }
}
