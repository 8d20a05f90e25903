//! A stretch of one thread's run, in columns.

use std::ops::{Range, RangeInclusive};

use rewake_formats::trace::{
    AccessKind, CallKind, HeapChanges, Mapping, OpenCall, SiteId, SpaceId, ThreadId,
};

use super::{Callers, Clue, Placements, PointKey, Probed, Region, RegionChange, Span, StackChange};

/// Small enough to stay in cache from replay to analysis, large enough to hide the hand-over.
const READY_ACCESSES: usize = 1 << 13;
const READY_INSTRUCTIONS: u64 = 1 << 16;
const READY_MARKS: usize = 1 << 12;
const LEAST_SIZE: usize = 1 << 17;

/// Consecutive events of one segment. Each column is in program order.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    /// The thread. The engine sets it.
    pub thread: ThreadId,
    /// Its address space. The engine sets it.
    pub space: SpaceId,
    /// The thread's position at its start. The engine sets it, and the next three.
    pub position: u64,
    /// Whether it is the first of its segment.
    pub starts_segment: bool,
    /// Whether it is the last.
    pub ends_segment: bool,
    /// Whether it lacks its accesses, and all probes but the scouted ones.
    pub is_skimmed: bool,
    /// How many instructions retired. Always filled.
    pub instructions: u64,
    /// The instructions that retired.
    pub blocks: Vec<Block>,
    /// For each block, how many of the batch's accesses have happened when it ends.
    pub block_ends: Vec<u32>,
    /// What each probe read, for the instructions in `blocks` and no others. See
    /// [`Probe`](super::Probe) for the layout.
    pub operands: Vec<u64>,
    /// The accesses, also those of an instruction that did not retire in this batch.
    pub accesses: Vec<Access>,
    /// The bytes of accesses wider than [`Access::NARROW`].
    pub wide: Vec<u8>,
    /// The calls, returns and long jumps. What they do to the frames is in [`stack`](Self::stack).
    pub calls: Vec<Call>,
    /// Everything rarer. Always filled.
    pub marks: Vec<Mark>,
    /// The call stack at its start, and each change of that. With calls, the engine fills it, and the
    /// next two.
    pub stack: Vec<StackChange>,
    /// Those of the frames at its start that it runs in, innermost first.
    pub earlier_callers: Vec<Callers>,
    /// The recorded child processes that it starts, each with the index of the last change of the stack.
    pub forks: Vec<(usize, ThreadId)>,
    /// The blocks that have scouted probes. The engine fills it.
    pub probed: Vec<Probed>,
    /// The calling context after each change of the stack, or one for the root if the user wants none.
    /// The engine fills it. A skimmed batch has only those for its system calls, and those that
    /// [`Wants::add_scouted_context`](super::Wants::add_scouted_context) asks for.
    pub spans: Vec<Span>,
    /// The point of each access. The engine fills it.
    pub points: Vec<PointKey>,
    /// The point of each system call, with the index of its mark. The engine fills it.
    pub syscall_points: Vec<(usize, PointKey)>,
    /// What [`object`](Self::object) and [`offset`](Self::offset) read. The engine fills it.
    pub placements: Placements,
    /// The thread's region at its start; none unless the program uses a known runtime. The engine sets it.
    pub region: Option<Region>,
    /// Where that changes. The engine fills it.
    pub region_changes: Vec<RegionChange>,
}

/// One execution of a block, or of part of one: `first`, and the sites that
/// [`Program::next`](super::Program::next) chains to it. It may stop anywhere along that chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Block {
    /// Its first instruction.
    pub first: SiteId,
    /// How many instructions retired; at least one.
    pub length: u32,
}

/// One access to memory. Its fields are read together, so they are stored together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Access {
    /// Its first address.
    pub address: u64,
    /// What memory holds afterwards, zero-extended. If the access is wide, the offset of those
    /// bytes in [`Batch::wide`]. Meaningless unless values are wanted.
    pub value: u64,
    /// What memory held before, in the same form. For a load it equals `value`.
    pub old: u64,
    /// The instruction.
    pub site: SiteId,
    /// Its size in bytes, 1 to 1024.
    pub size: u16,
    /// What it does.
    pub kind: AccessKind,
}

impl Access {
    /// The largest size whose values are held in the access itself.
    pub const NARROW: usize = 8;

    /// The lines or pages that it refers to, given the logarithm of their size.
    #[inline]
    pub fn lines(&self, line_bits: u32) -> RangeInclusive<u64> {
        let last = self.address.saturating_add(u64::from(self.size) - 1);
        self.address >> line_bits..=last >> line_bits
    }
}

/// An instruction that retired and changed the call stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    /// How.
    pub kind: CallKind,
    /// The instruction.
    pub site: SiteId,
    /// The index in [`Batch::blocks`] of the block that runs next.
    pub block: u32,
    /// The index in [`Batch::accesses`] of the first access after it.
    pub access: u32,
    /// Where on the stack the return address lies. For a long jump, the new stack pointer.
    pub slot: u64,
    /// The address that it went to.
    pub target: u64,
}

/// A rare event and its place among the other columns.
#[derive(Clone, Debug, PartialEq)]
pub struct Mark {
    /// How many of the batch's accesses come before it.
    pub access: u32,
    /// How many of the batch's blocks come before it. Only exact for events that end a block.
    pub block: u32,
    /// What happened.
    pub event: Event,
}

/// What a [`Mark`] stands for.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// A time stamp, with the clock's reading.
    Stamp(u64),
    /// A system call. It comes after its entry stamp and before its exit stamp.
    Syscall(Box<Syscall>),
    /// Memory that the last system call reached through a pointer in memory.
    SyscallRange {
        /// Whether the kernel read it, wrote it or both.
        kind: AccessKind,
        /// Its first address.
        address: u64,
        /// Its size in bytes, as the program gave it.
        size: u64,
    },
    /// A sign that something outside uses memory. That of a system call follows it at once.
    Clue(Box<Clue>),
    /// A new mapping, in place of anything that was there.
    Map(Box<Mapping>),
    /// A range is no longer mapped.
    Unmap {
        /// The first address.
        start: u64,
        /// The address after the last.
        end: u64,
    },
    /// A range allows something else.
    Protect {
        /// The first address.
        start: u64,
        /// The address after the last.
        end: u64,
        /// As in [`Mapping::protection`].
        protection: u8,
    },
    /// The kernel wrote a signal frame, and a handler starts.
    SignalEntry {
        /// The signal's number.
        signal: u8,
        /// The handler's `rsp`: the lowest address of the frame.
        stack_pointer: u64,
        /// The interrupted code's `rsp`.
        interrupted: u64,
    },
    /// The kernel read a signal frame, and the interrupted code goes on.
    SignalReturn {
        /// `rsp` at the `rt_sigreturn` call, which is within the frame.
        stack_pointer: u64,
    },
    /// A recording window opens within these calls, outermost first.
    OpenCalls(Vec<OpenCall>),
    /// A recording window opens with a heap that has changed so since the last.
    Heap(Box<HeapChanges>),
    /// The recording window closes: the segment ends with a gap.
    Gap,
    /// The thread ends, or goes on as another in a new program.
    Exit,
}

impl Event {
    /// The addresses whose content the event discards, by unmapping them or mapping them anew.
    pub fn remapped(&self) -> Option<Range<u64>> {
        match *self {
            Self::Map(ref mapping) => Some(mapping.start..mapping.end),
            Self::Unmap { start, end } => Some(start..end),
            _ => None,
        }
    }
}

/// One system call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Syscall {
    /// The `syscall` instruction.
    pub site: SiteId,
    /// `rax` before it.
    pub number: u64,
    /// `rdi`, `rsi`, `rdx`, `r10`, `r8` and `r9` before it.
    pub arguments: [u64; 6],
    /// `rax` after it; none if it did not return.
    pub result: Option<u64>,
}

impl Batch {
    /// More than ordinary instructions make between two stamps.
    pub const FULL_ACCESSES: usize = 1 << 18;

    /// Whether the batch should end at the next stamp.
    #[inline]
    pub fn is_ready(&self) -> bool {
        self.accesses.len() >= READY_ACCESSES
            || self.instructions >= READY_INSTRUCTIONS
            || self.marks.len() >= READY_MARKS
    }

    /// Whether the batch must end without waiting for a stamp.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.accesses.len() >= Self::FULL_ACCESSES
    }

    /// Whether it holds a system call and no other instruction. So does the last batch of a thread
    /// that sleeps through a cut.
    pub fn is_lone_syscall(&self) -> bool {
        self.instructions == 1 && self.has_syscall()
    }

    /// Whether it holds any.
    pub fn has_syscall(&self) -> bool {
        self.marks.iter().any(|mark| matches!(mark.event, Event::Syscall(_)))
    }

    /// A batch of its last block alone, without events, points or objects. That block has so many
    /// `operands`, and goes on in the `next` batch. None unless another block comes before it.
    pub fn last_block(&self, operands: usize, next: &Self) -> Option<Self> {
        let (&[.., block], &[.., start, end]) = (&self.blocks[..], &self.block_ends[..]) else {
            return None;
        };
        let mut accesses = self.accesses[start as usize..end as usize].to_vec();
        let is_wide = |access: &&mut Access| usize::from(access.size) > Access::NARROW;
        let offsets = accesses.iter_mut().filter(is_wide).map(|it| it.old.min(it.value));
        let first_wide = offsets.min().unwrap_or(self.wide.len() as u64);
        for access in accesses.iter_mut().filter(is_wide) {
            access.old -= first_wide;
            access.value -= first_wide;
        }
        Some(Self {
            thread: self.thread,
            space: self.space,
            position: next.position - u64::from(block.length),
            instructions: block.length.into(),
            blocks: vec![block],
            block_ends: vec![end - start],
            operands: self.operands[self.operands.len() - operands..].to_vec(),
            accesses,
            wide: self.wide[first_wide as usize..].to_vec(),
            stack: next.stack.iter().take(1).copied().collect(),
            earlier_callers: next.earlier_callers.clone(),
            spans: next.spans.iter().take(1).copied().collect(),
            ..Self::default()
        })
    }

    /// Empties it, and returns a copy that has no room to spare. No object may have been placed in it.
    pub fn take_compact(&mut self) -> Self {
        let placements = std::mem::take(&mut self.placements);
        let copy = self.clone();
        self.placements = placements;
        self.clear();
        copy
    }

    /// About how many bytes a source has put in it. A batch has room for more, so that even an empty
    /// one counts.
    pub fn size(&self) -> usize {
        let rare = size_of_val(&self.calls[..]) + size_of_val(&self.marks[..]);
        let blocks = size_of_val(&self.blocks[..]) + size_of_val(&self.block_ends[..]);
        let accesses = size_of_val(&self.accesses[..]) + self.wide.len();
        LEAST_SIZE.max(rare + blocks + accesses + size_of_val(&self.operands[..]))
    }

    /// Appends an access of any size, given what memory held before and what a store left there.
    #[inline]
    pub fn push_access(
        &mut self,
        site: SiteId,
        kind: AccessKind,
        address: u64,
        old: &[u8],
        new: &[u8],
    ) {
        let size = old.len() as u16;
        let old = self.keep(old);
        let value = if kind.writes() { self.keep(new) } else { old };
        self.accesses.push(Access { address, value, old, site, size, kind });
    }

    /// Appends an event after everything that the batch holds so far.
    pub fn push_mark(&mut self, event: Event) {
        let access = self.accesses.len() as u32;
        let block = self.blocks.len() as u32;
        self.marks.push(Mark { access, block, event });
    }

    /// The bytes that an access found in memory.
    #[inline]
    pub fn old_bytes<'a>(&'a self, access: &Access, buffer: &'a mut [u8; 8]) -> &'a [u8] {
        self.bytes(access.old, access.size.into(), buffer)
    }

    /// The bytes that an access left in memory.
    #[inline]
    pub fn new_bytes<'a>(&'a self, access: &Access, buffer: &'a mut [u8; 8]) -> &'a [u8] {
        self.bytes(access.value, access.size.into(), buffer)
    }

    /// Empties the batch, and keeps its memory.
    pub fn clear(&mut self) {
        self.instructions = 0;
        self.blocks.clear();
        self.block_ends.clear();
        self.operands.clear();
        self.accesses.clear();
        self.wide.clear();
        self.calls.clear();
        self.marks.clear();
        self.stack.clear();
        self.earlier_callers.clear();
        self.forks.clear();
        self.probed.clear();
        self.spans.clear();
        self.points.clear();
        self.syscall_points.clear();
        self.region_changes.clear();
    }

    #[inline]
    fn keep(&mut self, bytes: &[u8]) -> u64 {
        if bytes.len() <= Access::NARROW {
            let mut word = [0; 8];
            word[..bytes.len()].copy_from_slice(bytes);
            u64::from_le_bytes(word)
        } else {
            self.wide.extend_from_slice(bytes);
            (self.wide.len() - bytes.len()) as u64
        }
    }

    #[inline]
    fn bytes<'a>(&'a self, kept: u64, size: usize, buffer: &'a mut [u8; 8]) -> &'a [u8] {
        if size <= Access::NARROW {
            *buffer = kept.to_le_bytes();
            &buffer[..size]
        } else {
            &self.wide[kept as usize..][..size]
        }
    }
}
