//! Reads from one thread's batches what changes the set of blocks. It looks at no access.

use std::{collections::VecDeque, ops::Range};

use rewake_formats::{
    allocators::{self, Allocation, Delivery, Outcome, Pool, PoolEnd, Returned},
    trace::{ModuleId, SiteId},
};

use super::{
    Allocators, Description, Family,
    allocators::{ARGUMENTS, Clue, RESULT, STACK_POINTER},
};
use crate::{
    events::{Batch, Block, Call, CallKind, ContextKey, Event, Mark, Operands, Syscall},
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

/// The loader's lazy binding makes up to this many calls between a call and the function it is for.
const BINDING_CALLS: usize = 512;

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
    slot: u64,
    description: Description,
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
    /// The last call of the batch before, and the last system call with its context.
    call: Option<Call>,
    syscall: Option<(Syscall, ContextKey)>,
}

#[derive(Clone)]
pub struct Scanner<'a> {
    subject: &'a Subject<'a>,
    allocators: &'a Allocators,
    operands: Operands<'a>,
    /// By site.
    is_entry: Vec<bool>,
}

/// How far a batch has been read.
#[derive(Default)]
struct Position {
    /// These two lag behind while no allocator is near.
    block: usize,
    operand: usize,
    /// The next block that enters an allocator, or the number of blocks.
    entry: usize,
    call: usize,
    mark: usize,
    access: u32,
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
    pub fn new(subject: &'a Subject, allocators: &'a Allocators, operands: Operands<'a>) -> Self {
        let mut is_entry = vec![false; subject.program.site_count()];
        allocators.entries.keys().for_each(|site| is_entry[site.index()] = true);
        Self { subject, allocators, operands, is_entry }
    }

    /// Queues a batch's changes. `inherited` gives those of a window's first heap.
    pub fn scan<E>(
        &self,
        scan: &mut Scan,
        batch: &Batch,
        mut inherited: impl FnMut(&Event) -> Result<Vec<Change>, E>,
    ) -> Result<(), E> {
        scan.changes.iter_mut().for_each(|left| (left.mark, left.access) = (0, 0));
        let mut at = Position { entry: self.next_entry(batch, 0), ..Position::default() };
        for mark in batch.marks.iter().map(Some).chain([None]) {
            while let Some(call) = batch.calls.get(at.call)
                && mark.is_none_or(|mark| call.block <= mark.block && call.access <= mark.access)
            {
                self.pass_blocks(scan, batch, &mut at, call.block as usize);
                (at.call, at.access) = (at.call + 1, call.access);
                if scan.pending.is_some() {
                    self.leave(scan, batch, &at, call);
                }
            }
            let end = mark.map_or(batch.blocks.len(), |mark| mark.block as usize);
            self.pass_blocks(scan, batch, &mut at, end);
            if let Some(mark) = mark {
                at.access = mark.access;
                self.mark(scan, batch, &at, mark);
                inherited(&mark.event)?.into_iter().for_each(|change| scan.push(&at, change));
                at.mark += 1;
            }
        }
        scan.call = batch.calls.last().copied().or(scan.call);
        Ok(())
    }

    fn next_entry(&self, batch: &Batch, from: usize) -> usize {
        let blocks = if self.allocators.entries.is_empty() { &[] } else { &batch.blocks[from..] };
        let found = blocks.iter().position(|block| self.is_entry[block.first.index()]);
        found.map_or(batch.blocks.len(), |steps| from + steps)
    }

    #[inline(always)]
    fn pass_blocks(&self, scan: &mut Scan, batch: &Batch, at: &mut Position, end: usize) {
        if at.entry < end || scan.pending.is_some() {
            self.read_blocks(scan, batch, at, end);
        }
    }

    #[inline(never)]
    fn read_blocks(&self, scan: &mut Scan, batch: &Batch, at: &mut Position, end: usize) {
        if scan.pending.is_none() {
            let passed = batch.blocks[at.block..at.entry].iter();
            at.operand += passed.map(|&block| self.operands.of_block(block)).sum::<usize>();
            at.block = at.entry;
        }
        while at.block < end {
            let block = batch.blocks[at.block];
            if at.block == at.entry {
                self.enter(scan, batch, at, block.first);
                at.entry = self.next_entry(batch, at.block + 1);
            }
            if let Some(pending) = &mut scan.pending
                && let Some(Delivery::Pointer | Delivery::String) =
                    pending.call.allocator().delivery()
            {
                self.read_clues(pending, block, &batch.operands[at.operand..]);
            }
            at.operand += self.operands.of_block(block);
            at.block += 1;
        }
    }

    fn enter(&self, scan: &mut Scan, batch: &Batch, at: &Position, entry: SiteId) {
        let register = |number| self.operands.general(entry, number, &batch.operands[at.operand..]);
        let (arguments, slot) = (ARGUMENTS.map(register), register(STACK_POINTER));
        let allocator = self.allocators.entries[&entry];
        let entered = allocators::Call::new(allocator, arguments, &mut scan.default_pool);
        if let Some(outer) = scan.pending.as_mut().filter(|outer| outer.slot >= slot) {
            outer.call.include(&entered);
            return;
        }
        if let Some(block) = entered.given_back() {
            scan.push(at, Change::Free(block));
        }
        if let Some(end) = entered.pool_end() {
            scan.push(at, Change::EndPool(end));
        }
        let calls = batch.calls[..at.call].iter().rev().chain(&scan.call);
        let mut calls = calls.take(if self.subject.options.contexts { 0 } else { BINDING_CALLS });
        let call = calls.find(|call| call.slot == slot && call.kind != CallKind::Return);
        let description = Description::Allocation {
            context: batch.context_of_block(at.block),
            call: call.map(|call| call.site),
            family: allocator.language().into(),
        };
        scan.pending = Some(Pending { call: entered, slot, description, stored: 0, copied: 0..0 });
    }

    #[cold]
    fn read_clues(&self, pending: &mut Pending, block: Block, mut words: &[u64]) {
        for site in self.subject.program.sites(block) {
            let register = |number| self.operands.general(site, number, words);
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
            words = &words[self.operands.of_site(site)..];
        }
    }

    /// Ends the allocator's call if this is its return, or leaves it in another way.
    fn leave(&self, scan: &mut Scan, batch: &Batch, at: &Position, call: &Call) {
        let returns = call.kind == CallKind::Return;
        let ends = |pending: &mut Pending| match call.kind {
            CallKind::TailCall => false,
            CallKind::Call | CallKind::Return => call.slot >= pending.slot,
            CallKind::LongJump => call.slot > pending.slot,
        };
        let Some(pending) = scan.pending.take_if(ends) else { return };
        let returned = if returns && call.slot == pending.slot {
            let words = &batch.operands[at.operand - self.operands.of_site(call.site)..];
            pending.returned(self.operands.general(call.site, RESULT, words))
        } else {
            Returned::default()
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
                scan.push(at, Change::Allocate(new, pending.description));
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
            Event::Gap => {
                scan.pending = None;
                scan.default_pool = None;
            }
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
