//! The records in a thread's stream. Field and variant order of the serialised types is the wire
//! format.

use serde::{Deserialize, Serialize};

use super::{AccessKind, Mapping};

/// The registers that replay follows.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registers {
    /// rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8 to r15.
    pub general: [u64; 16],
    /// The address of the next instruction.
    pub ip: u64,
    /// The low half of rflags.
    pub flags: u32,
    /// The SSE control and status register.
    pub mxcsr: u32,
    /// The base of the `fs` segment.
    pub fs_base: u64,
    /// ymm0 to ymm15, least significant byte first.
    pub vectors: [[u8; 32]; 16],
}

/// One entry of a thread's stream. It has a *position*: the instructions that the thread had
/// retired by then, which is also the number of the instruction that comes next.
#[derive(Clone, Debug, PartialEq)]
pub enum Record<'a> {
    /// Memory differed from the mirror when the instruction at this position accessed it.
    Miss {
        /// The access's number within the instruction.
        access: u64,
        /// What memory held, over the whole access.
        bytes: &'a [u8],
    },
    /// The time before the instruction at this position.
    Stamp(Stamp),
    /// Anything else.
    Event(&'a Event),
}

/// A reading of the clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    /// Why it was taken.
    pub kind: StampKind,
    /// The clock. It never runs backwards within a thread.
    pub time: u64,
    /// The CPU that the thread was on.
    pub cpu: u32,
}

/// Why a time stamp was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StampKind {
    /// Enough instructions have passed. Replay checks both fields.
    Periodic {
        /// The address of the next instruction.
        ip: u64,
        /// [`register_hash`](super::register_hash) of the general registers.
        hash: u16,
    },
    /// The next instruction is a system call.
    SyscallEntry,
    /// The last instruction was a system call.
    SyscallExit,
    /// The next or the last instruction is atomic.
    Atomic,
}

/// A record of one of the rarer kinds.
///
/// [`Listed`](Self::Listed) and [`Interrupted`](Self::Interrupted) happen during the instruction at
/// their position, all others before it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    /// The first record of each segment.
    KeyFrame(Box<KeyFrame>),
    /// The last record of each whole segment.
    End {
        /// Why the segment ends.
        reason: EndReason,
        /// The [`SegmentDigest`](super::SegmentDigest); none if the thread was killed in mid-block.
        digest: Option<u64>,
    },
    /// The real status flags, because a model may have left one undefined that is about to be read.
    Flags(u32),
    /// The thread sees the code of this version from here on.
    CodeVersion(u32),
    /// All registers were replaced. The mirror stays.
    Registers {
        /// By what.
        cause: RegistersCause,
        /// Their new values.
        registers: Box<Registers>,
    },
    /// The instruction did not retire. [`Registers`](Self::Registers) or [`End`](Self::End) follows.
    Interrupted {
        /// Its accesses with lower numbers happened; the others did not.
        accesses: u64,
    },
    /// An access of a captured instruction whose addresses replay cannot compute. It bypasses the
    /// mirror.
    Listed {
        /// Load or store.
        kind: AccessKind,
        /// Where.
        address: u64,
        /// What memory held before.
        old: Vec<u8>,
        /// What a store left there; empty for a load.
        new: Vec<u8>,
    },
    /// Memory that the last system call reached through a pointer in memory.
    SyscallRange {
        /// Whether the kernel read it, wrote it or both.
        kind: AccessKind,
        /// Its first address.
        address: u64,
        /// Its size in bytes, as the program gave it.
        size: u64,
    },
    /// The last system call made a mapping, in place of anything that was there.
    Map(Box<Mapping>),
    /// The last system call removed whatever was mapped in a range.
    Unmap {
        /// The first address.
        start: u64,
        /// The address after the last.
        end: u64,
    },
    /// The last system call changed what a range allows.
    Protect {
        /// The first address.
        start: u64,
        /// The address after the last.
        end: u64,
        /// As in [`Mapping::protection`].
        protection: u8,
    },
    /// At the start of a window: the thread's calls that began before it, outermost first.
    OpenCalls(Vec<OpenCall>),
    /// At the start of a window: how the heap differs from what earlier such events in this address
    /// space have said.
    Heap(Box<HeapChanges>),
    /// Where a slice starts within a segment: bytes that the mirror had by then.
    Preload {
        /// Where they go, as for a store.
        address: u64,
        /// At most [`MAX_ACCESS`](super::MAX_ACCESS) of them.
        bytes: Vec<u8>,
    },
}

/// A call that has not returned.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct OpenCall {
    /// The address that it returns to.
    pub return_address: u64,
    /// Where on the stack that address lies.
    pub stack_pointer: u64,
}

/// Changes to the set of live heap blocks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HeapChanges {
    /// Addresses that hold no block any more.
    pub freed: Vec<u64>,
    /// Live blocks, each in place of any other at its address.
    pub live: Vec<HeapBlock>,
    /// Where blocks were allocated: return addresses of up to 64 innermost calls, outermost first.
    pub origins: Vec<Vec<u64>>,
}

/// A block from the allocator that has not been freed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct HeapBlock {
    /// Its first address.
    pub address: u64,
    /// The size that was asked for.
    pub size: u64,
    /// An index into [`HeapChanges::origins`].
    pub origin: u32,
}

/// The state from which replay can start. The mirror is all zeros.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KeyFrame {
    /// The threads of an address space take their key frames together, in numbered rounds.
    pub round: u32,
    /// The clock.
    pub time: u64,
    /// How many low bits of an address index the mirror: 12 to 32.
    pub mirror_bits: u8,
    /// The code version that the thread sees.
    pub code_version: u32,
    /// All registers.
    pub registers: Registers,
}

/// Why a segment ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum EndReason {
    /// The thread's next segment goes on from here.
    KeyFrame,
    /// The thread ended, by its own doing or with its process.
    Exit,
    /// The thread goes on as a new one, in a new program.
    Exec,
    /// A gap follows.
    Gap,
}

/// What replaced a thread's registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RegistersCause {
    /// The handler of this signal is about to start.
    SignalEntry(u8),
    /// A handler returned through `rt_sigreturn`.
    SignalReturn,
    /// An interrupted instruction's partial progress, or what else a system call has changed.
    Progress,
}
