//! Reads from one thread's batches what changes the set of blocks. It looks at no access.

use std::{collections::VecDeque, ops::Range, sync::Arc};

use rewake_formats::{
    allocators::{self, Allocation, Delivery, Outcome, Pool, PoolEnd, Returned},
    trace::{ModuleId, SiteId},
};

use super::{
    Allocators, Description, Family,
    allocators::{ARGUMENTS, Clue, RESULT},
};
use crate::{
    events::{Batch, ChangeKind, ContextKey, Event, Mark, Probed, StackChange, Syscall, Wants},
    names,
    subject::Subject,
};

const MMAP: u64 = 9;
const BRK: u64 = 12;
const ARCH_PRCTL: u64 = 158;
const ARCH_SET_FS: u64 = 0x1002;
/// `clone`, `fork` and `clone3`.
const FORKS: [u64; 3] = [56, 57, 435];
const MAP_STACK: u64 = 0x20000;

#[derive(Clone)]
pub enum Change {
    /// The kernel gave a block.
    Map(Range<u64>, Description),
    /// An allocator did. If it replaces a block, that is the one that was freed last.
    Allocate(Allocation, Description),
    /// The program gives the block at this address back.
    Free(u64),
    /// That block lives on, since `realloc` failed.
    Keep(u64),
    EndPool(PoolEnd),
    /// New memory is mapped over a range.
    Replace(Range<u64>),
    Unmap(Range<u64>),
    /// A module's code is mapped, with this added to its addresses.
    Load(ModuleId, u64),
    ThreadPointer(u64),
    /// The thread has started a child with this process id.
    Fork(u64),
    /// A block from before the window.
    Inherit(Range<u64>, Description),
    Exit,
}

/// A change, and how many of its batch's marks and accesses come before it.
#[derive(Clone)]
pub struct Placed {
    pub mark: usize,
    pub access: u32,
    pub change: Change,
}

/// The outermost call of an allocator that has not returned. Allocators call each other.
#[derive(Clone)]
struct Pending {
    call: allocators::Call,
    /// That of its frame.
    depth: u32,
    /// None if it hands nothing over.
    description: Option<Description>,
    /// What it has stored through its first argument.
    stored: u64,
    /// The last bytes that it has copied, with any zero that it put after them.
    copied: Range<u64>,
}

impl Pending {
    /// What the call has handed over, given the result register at its return.
    fn returned(&self, result: u64) -> Returned {
        match self.call.allocator().delivery() {
            Some(Delivery::Pointer) if result as u32 != 0 => Returned::default(),
            Some(Delivery::Pointer) => Returned { value: self.stored, string_size: 0 },
            Some(Delivery::String) if self.copied.start == result => {
                Returned { value: result, string_size: self.copied.end - result }
            }
            _ => Returned { value: result, string_size: 0 },
        }
    }
}

/// What the scanner knows of one thread.
#[derive(Clone, Default)]
pub struct Scan {
    pub changes: VecDeque<Placed>,
    pending: Option<Pending>,
    default_pool: Option<Pool>,
    /// The last system call, with its context.
    syscall: Option<(Syscall, ContextKey)>,
}

#[derive(Clone)]
pub struct Scanner<'a> {
    subject: &'a Subject<'a>,
    allocators: &'a Allocators,
    wants: &'a Wants,
    /// By site.
    is_entry: Arc<[bool]>,
}

/// How far a batch has been read.
#[derive(Default)]
struct Position {
    /// How many of its probed blocks and marks are done.
    probed: usize,
    mark: usize,
    access: u32,
    /// A change of the stack that is done. It lags behind while no allocator is near.
    change: usize,
    /// The one that ends the pending call, if that is in the batch.
    end: Option<usize>,
}

impl Scan {
    /// Queues changes that come before all of a thread's events.
    pub fn start_with(&mut self, changes: impl IntoIterator<Item = Change>) {
        changes.into_iter().for_each(|change| self.push(&Position::default(), change));
    }

    fn push(&mut self, at: &Position, change: Change) {
        self.changes.push_back(Placed { mark: at.mark, access: at.access, change });
    }
}

impl<'a> Scanner<'a> {
    pub fn new(subject: &'a Subject, allocators: &'a Allocators, wants: &'a Wants) -> Self {
        let mut is_entry = vec![false; subject.program.site_count()];
        allocators.entries.keys().for_each(|site| is_entry[site.index()] = true);
        Self { subject, allocators, wants, is_entry: is_entry.into() }
    }

    /// Queues a batch's changes. `inherited` gives those of a window's first heap.
    pub fn scan<E>(
        &self,
        scan: &mut Scan,
        batch: &Batch,
        mut inherited: impl FnMut(&Event) -> Result<Vec<Change>, E>,
    ) -> Result<(), E> {
        scan.changes.iter_mut().for_each(|left| (left.mark, left.access) = (0, 0));
        let end = scan.pending.as_ref().and_then(|pending| batch.end_of_frame(0, pending.depth));
        let mut at = Position { end, ..Position::default() };
        for mark in &batch.marks {
            self.pass(scan, batch, &mut at, mark.block, mark.access);
            at.access = mark.access;
            self.mark(scan, batch, &at, mark);
            inherited(&mark.event)?.into_iter().for_each(|change| scan.push(&at, change));
            at.mark += 1;
        }
        self.pass(scan, batch, &mut at, u32::MAX, u32::MAX);
        Ok(())
    }

    /// Reads all that comes before a block and an access.
    #[inline]
    fn pass(&self, scan: &mut Scan, batch: &Batch, at: &mut Position, block: u32, access: u32) {
        while let Some(probed) = batch.probed.get(at.probed).filter(|next| next.block < block) {
            if at.end.is_some_and(|end| batch.stack[end].block <= probed.block) {
                self.leave(scan, batch, at);
            }
            if self.is_entry[batch.blocks[probed.block as usize].first.index()] {
                self.enter(scan, batch, at, probed);
            }
            if let Some(pending) = &mut scan.pending
                && let Some(Delivery::Pointer | Delivery::String) =
                    pending.call.allocator().delivery()
            {
                self.read_clues(pending, batch, probed);
            }
            at.probed += 1;
        }
        let end = at.end.map(|end| &batch.stack[end]);
        if end.is_some_and(|end| end.block <= block && end.access <= access) {
            self.leave(scan, batch, at);
        }
    }

    /// A register that a site has a probe for, given where its operands start; else 0.
    #[inline]
    fn register(&self, batch: &Batch, site: SiteId, start: usize, number: usize) -> u64 {
        let probe = self.wants.probe_in(site, batch.is_skimmed);
        let is_probed = probe.general >> number & 1 != 0;
        if is_probed { batch.operands[start + probe.general_offset(number)] } else { 0 }
    }

    fn enter(&self, scan: &mut Scan, batch: &Batch, at: &mut Position, probed: &Probed) {
        let entry = batch.blocks[probed.block as usize].first;
        let start = probed.operands.start as usize;
        let arguments = ARGUMENTS.map(|number| self.register(batch, entry, start, number));
        let allocator = self.allocators.entries[&entry];
        let entered = allocators::Call::new(allocator, arguments, &mut scan.default_pool);
        if let Some(outer) = &mut scan.pending {
            outer.call.include(&entered);
            return;
        }
        at.change = batch.change_at(at.change, probed.block);
        let change = &batch.stack[at.change];
        at.access = at.access.max(change.access);
        at.end = batch.end_of_frame(at.change, change.depth);
        if let Some(block) = entered.given_back() {
            scan.push(at, Change::Free(block));
        }
        if let Some(end) = entered.pool_end() {
            scan.push(at, Change::EndPool(end));
        }
        let description = allocator.delivery().map(|_| Description::Allocation {
            context: batch.context_of_block(probed.block as usize),
            call: batch.last_call(at.change).filter(|_| !self.subject.options.contexts),
            family: allocator.language().into(),
        });
        let depth = change.depth;
        scan.pending = Some(Pending { call: entered, depth, description, stored: 0, copied: 0..0 });
    }

    #[cold]
    fn read_clues(&self, pending: &mut Pending, batch: &Batch, probed: &Probed) {
        let mut start = probed.operands.start as usize;
        for site in self.subject.program.sites(batch.blocks[probed.block as usize]) {
            let register = |number| self.register(batch, site, start, number);
            match self.allocators.clues.get(&site) {
                Some(&Clue::Store([address, value]))
                    if register(address) == pending.call.result_pointer() =>
                {
                    pending.stored = register(value);
                }
                Some(Clue::Copy) => {
                    let [start, size] = Clue::COPIED.map(register);
                    pending.copied = start..start.saturating_add(size);
                }
                Some(Clue::Terminator) => pending.copied.end = pending.copied.end.saturating_add(1),
                _ => {}
            }
            start += self.wants.probe_in(site, batch.is_skimmed).words();
        }
    }

    /// The result register at a return, which follows the probed blocks that are done.
    fn result(&self, batch: &Batch, at: &Position, change: &StackChange) -> u64 {
        let last = batch.probed[..at.probed].last().filter(|last| last.block + 1 == change.block);
        let Some(last) = last else { return 0 };
        let words = self.wants.probe_in(change.site, batch.is_skimmed).words();
        self.register(batch, change.site, last.operands.end as usize - words, RESULT)
    }

    /// Ends the pending call, which returns or is left in another way.
    fn leave(&self, scan: &mut Scan, batch: &Batch, at: &mut Position) {
        let (Some(end), Some(pending)) = (at.end.take(), scan.pending.take()) else { return };
        let change = &batch.stack[end];
        at.change = end;
        at.access = at.access.max(change.access);
        let Some(description) = pending.description else { return };
        let returned = match change.kind {
            ChangeKind::Return if change.depth + 1 == pending.depth => {
                pending.returned(self.result(batch, at, change))
            }
            ChangeKind::Reset => return,
            _ => Returned::default(),
        };
        match pending.call.outcome(returned) {
            Outcome::Nothing => {}
            Outcome::Kept(block) => scan.push(at, Change::Keep(block)),
            Outcome::PoolEnded(end) => scan.push(at, Change::EndPool(end)),
            Outcome::Allocated(new) => {
                // One that is resized where it is has not ended yet.
                if let Some(old) = new.replaces.filter(|_| pending.call.given_back().is_none()) {
                    scan.push(at, Change::Free(old));
                }
                scan.push(at, Change::Allocate(new, description));
            }
        }
    }

    fn mark(&self, scan: &mut Scan, batch: &Batch, at: &Position, mark: &Mark) {
        match mark.event {
            Event::Syscall(ref call) => {
                let context = batch.context_of_block(mark.block.saturating_sub(1) as usize);
                scan.syscall = Some((**call, context));
                let [request, address, ..] = call.arguments;
                if (call.number, request, call.result) == (ARCH_PRCTL, ARCH_SET_FS, Some(0)) {
                    scan.push(at, Change::ThreadPointer(address));
                } else if let Some(child) = call.result.filter(|_| FORKS.contains(&call.number)) {
                    scan.push(at, Change::Fork(child));
                }
            }
            Event::Map(ref mapping) => {
                let range = mapping.start..mapping.end;
                let description = self.mapped_object(scan);
                scan.push(at, Change::Replace(range.clone()));
                match (mapping.module, description) {
                    (Some((module, bias)), _) => scan.push(at, Change::Load(module, bias)),
                    (_, Some(description)) => scan.push(at, Change::Map(range, description)),
                    _ => {}
                }
            }
            Event::Unmap { start, end } => scan.push(at, Change::Unmap(start..end)),
            Event::Gap => scan.default_pool = None,
            Event::Exit => scan.push(at, Change::Exit),
            _ => {}
        }
    }

    /// What the last system call has mapped, unless that was for an allocator, the loader or a stack.
    fn mapped_object(&self, scan: &Scan) -> Option<Description> {
        let (call, context) =
            scan.syscall.filter(|_| scan.pending.is_none() && self.subject.has_values)?;
        let trace = self.subject.trace;
        let module = trace.code().sites()[call.site.index()].module;
        let in_loader = module.is_some_and(|id| names::is_loader(&trace.modules()[id.index()]));
        if in_loader || call.number == MMAP && call.arguments[3] & MAP_STACK != 0 {
            None
        } else if call.number == BRK {
            (!self.allocators.are_known).then_some(Description::Break)
        } else {
            Some(Description::Allocation { context, call: Some(call.site), family: Family::Mmap })
        }
    }
}
