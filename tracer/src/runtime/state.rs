//! A thread's state inside the program. `gs` points between two parts:
//!
//! ```text
//! | log ring | stack | slots |  mirror, and one more page |
//!  shared with the recorder  ^gs    private, sparse
//! ```
//!
//! With 32-bit addressing, `gs:[operand]` is the operand's place in the mirror, so a check needs
//! neither a register nor arithmetic. That takes a mirror of 4 GiB. Where limits do not allow so much,
//! blocks mask the address, and each thread has a size of its own.

use std::{
    mem::offset_of,
    ops::Range,
    sync::atomic::{
        AtomicU8,
        Ordering::{Acquire, Release},
    },
};

use iced_x86::{
    MemoryOperand, Register,
    code_asm::{AsmMemoryOperand, dword_ptr, qword_ptr},
};
use rewake_formats::trace::{MAX_RECORD_DISTANCE, MIRROR_PAGE};

use crate::sys::shared::SharedMemory;

/// The address bits of a mirror that needs no mask.
pub const FULL_MIRROR_BITS: u8 = 32;
/// What a mirror's pages have beside it: the page after it and the skew.
pub const MIRROR_OVERHANG: u64 = 2 * MIRROR_PAGE as u64;
/// How far into its first page the mirror starts. If a byte and its twin had the same low address
/// bits, the CPU would take loads of one to depend on stores to the other, and AMD's first-level
/// cache could not hold both.
pub const SKEW: usize = 2048 + 64;
pub const RING_SIZE: usize = 1 << 20;
/// The most data that one entry of the log has.
pub const STASH_SIZE: usize = 2048;
/// An entry starts with its position, its [`Tag`] and its access number, 8 bytes each.
pub const ENTRY_HEAD: usize = 24;
pub const MAX_ENTRY: usize = ENTRY_HEAD + STASH_SIZE;
/// Instructions between periodic stamps. A block may overrun it by its own length.
pub const STAMP_INTERVAL: i64 = MAX_RECORD_DISTANCE as i64 - 256;
/// Repeats of string instructions between two records, which bound the cost of replaying a trace.
pub const REPEAT_INTERVAL: u64 = 1 << 20;
/// The offset of the deepest frame on the shadow stack. Calls below it are not followed.
pub const MAX_DEPTH: usize = 1 << 20;
pub const AREA_SIZE: usize = size_of::<Fields>();

/// A place in the thread's state, as an offset from `gs`.
#[derive(Clone, Copy)]
pub struct Slot(i32);

macro_rules! slots {
    ($($(#[doc = $doc:literal])* $name:ident: $size:expr,)*) => {
        #[allow(non_snake_case)]
        #[repr(C, align(4096))]
        struct Fields { $($name: [u8; $size]),* }
        $(
            $(#[doc = $doc])*
            pub const $name: Slot = Slot(offset_of!(Fields, $name) as i32 - (AREA_SIZE + SKEW) as i32);
        )*
    };
}

slots! {
    /// The shadow stack.
    FRAMES: MAX_DEPTH + 4096,
    /// The log. An entry that starts near its end runs on past it.
    RING: RING_SIZE + 4096,
    /// The stack of the routines, which never touch the program's.
    _STACK: 1024,
    /// The data of the entry that is about to be logged.
    STASH: STASH_SIZE,
    /// Where vector registers go while they serve as scratch.
    VECTORS: 16 * 64,
    /// The indices of a gather or scatter.
    LANE_INDICES: 64,
    /// What each lane's memory held.
    LANE_OLD: 64,
    /// What a masked store writes.
    LANE_NEW: 64,
    /// The address for which the thread awaits a block. The recorder clears it when there is one.
    WANTED: 8,
    /// How often the thread looks at that before it stops; 0 unless the recorder listens.
    PATIENCE: 8,
    /// Set by a thread that stops itself, cleared by the recorder that answers.
    WAITING: 8,
    /// The rest of their cache line, which a listening recorder keeps taking from the thread.
    _APART: 40,
    /// Where general registers go while they serve as scratch or the thread is parked.
    GENERAL: 16 * 8,
    /// The status flags, as `lahf; seto al` leaves them in ax.
    FLAGS: 8,
    /// Rises with each block; a stamp is due when it reaches 0.
    BUDGET: 8,
    /// The position, less the budget.
    BASE: 8,
    /// Captured instructions so far.
    CAPTURED: 8,
    /// The program's `fs` base.
    FS_BASE: 8,
    /// The code version that the thread has logged.
    CODE_VERSION: 8,
    /// Added to the access number of a miss. 0 outside strings and lanes.
    ACCESS: 8,
    /// How many more times string instructions may repeat before the thread parks in one.
    REPEATS: 8,
    /// The active lanes.
    LANE_MASK: 8,
    /// The [`Tag`] of the entry that is about to be logged.
    TAG: 8,
    /// Where a routine goes back to. Blocks set only the low half.
    BACK: 8,
    /// The address of the routines' stack.
    STACK_TOP: 8,
    /// The program's stack pointer while a routine runs in mid-block.
    PROGRAM_STACK: 8,
    /// Holds a register for a few instructions.
    SPARE: 8,
    /// Stands in for a memory operand.
    OPERAND: 8,
    /// Where the parked thread goes on.
    IP: 8,
    /// A [`Parked`] reason while the slots hold all of the program's state, else 0.
    PARKED: 8,
    /// Set by the recorder to make the thread park at its next stamp or system call.
    ATTENTION: 8,
    /// Set while the mirror holds an earlier segment's data. `resume` clears both.
    MIRROR_IS_STALE: 8,
    /// The address of the mirror's first page.
    MIRROR_PAGES: 8,
    /// The mirror's size, less 1.
    MIRROR_MASK: 8,
    /// The number of the current system call if the thread is to park after it, else 0.
    WATCHED_CALL: 8,
    /// Set once a write to a descriptor may be one to a process's memory.
    WATCHES_WRITES: 8,
    /// Set once `madvise` may discard code that was written into memory.
    WATCHES_ADVICE: 8,
    /// The address of the look-up table for the thread's mode, over 8.
    TABLE: 8,
    /// The thread parks at the last stamp that is safely before this position.
    DEADLINE: 8,
    /// If set, the parked thread goes on at this entry, and not through the table.
    NEXT_ENTRY: 8,
    /// The offset of the innermost frame on the shadow stack.
    DEPTH: 8,
    /// Inside the function that opens windows, 1 more than the depth of its frame; else 0.
    FUNCTION_DEPTH: 8,
    /// Where `posix_memalign` will put its result.
    RESULT_POINTER: 8,
    /// The CPU of the last stamp.
    CPU: 8,
    /// How many bytes the thread has logged.
    HEAD: 8,
    /// How many of them the recorder has taken.
    TAIL: 8,
}

impl Slot {
    pub const fn plus(self, bytes: usize) -> Self {
        Self(self.0 + bytes as i32)
    }

    pub const fn offset(self) -> i32 {
        self.0
    }

    pub fn q(self) -> AsmMemoryOperand {
        qword_ptr(i64::from(self.0)).gs()
    }

    pub fn d(self) -> AsmMemoryOperand {
        dword_ptr(i64::from(self.0)).gs()
    }

    /// The operand `gs:[slot + index * scale]`.
    pub fn indexed(self, index: Register, scale: usize) -> MemoryOperand {
        MemoryOperand::new(
            Register::None,
            index,
            scale as u32,
            self.0.into(),
            8,
            false,
            Register::GS,
        )
    }

    fn in_area(self) -> usize {
        (self.0 + (AREA_SIZE + SKEW) as i32) as usize
    }
}

impl From<Slot> for MemoryOperand {
    fn from(slot: Slot) -> Self {
        slot.indexed(Register::None, 1)
    }
}

/// The slot of a general register.
pub const fn home(number: u8) -> Slot {
    GENERAL.plus(8 * number as usize)
}

/// The slot of a vector register.
pub const fn vector_home(number: u8) -> Slot {
    VECTORS.plus(64 * number as usize)
}

macro_rules! numbered {
    ($(#[doc = $doc:literal])* $name:ident { $($(#[doc = $about:literal])* $variant:ident,)* }) => {
        $(#[doc = $doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name { $($(#[doc = $about])* $variant),* }

        impl $name {
            /// Its number in generated code, where 0 means none.
            pub const fn number(self) -> i32 {
                self as i32 + 1
            }

            pub fn from_number(number: u64) -> Option<Self> {
                [$(Self::$variant),*].get(number.wrapping_sub(1) as usize).copied()
            }
        }
    };
}

numbered! {
    /// Why a thread's whole state is in its slots.
    Parked {
        /// The recorder asked for it, or put it there.
        Attention,
        /// The next instruction has no entry in the look-up table.
        Lookup,
        /// The bytes of the block at the next instruction have changed.
        Stale,
        /// The next instruction would make the CPU single-step.
        SingleStepping,
        /// The recorder asked for it just before an ordinary system call.
        BeforeSyscall,
        /// It has used up its repeats in the middle of a string instruction.
        MidString,
        /// The next instruction is a system call that the recorder must manage.
        ManagedSyscall,
        /// The last instruction was a system call that may have changed code.
        AfterWatchedSyscall,
        /// The next instruction starts the function that opens windows.
        FunctionEntry,
        /// The thread is in an ordinary system call.
        InSyscall,
    }
}

numbered! {
    /// What an entry of the log holds.
    Entry {
        /// The bytes of a miss.
        Miss,
        /// The same, for the access after the one that the entry names.
        SecondMiss,
        /// The results of a captured instruction.
        Capture,
        /// Clock, CPU, captured count, instruction pointer and register hash.
        Periodic,
        /// Clock, CPU and captured count.
        BeforeSyscall,
        /// The same.
        AfterSyscall,
        /// The same.
        Atomic,
        /// The flags slot.
        Flags,
        /// A code version.
        CodeVersion,
        /// Address and value of a load that bypasses the mirror.
        ListedLoad,
        /// Address, old value and new value of such a store, the values in one size.
        ListedStore,
        /// Address and size of memory that the kernel read.
        KernelRead,
        /// Address and size of memory that the kernel wrote.
        KernelWrite,
        /// A stamp, the allocator, its frame's slot, four arguments, and return addresses.
        AllocatorCall,
        /// A stamp, the slot of an allocator's frame, its result, and the size of a string there.
        AllocatorReturn,
    }
}

/// Describes an entry in one 32-bit immediate.
#[derive(Clone, Copy)]
pub struct Tag {
    pub entry: Entry,
    /// The size of its data.
    pub size: usize,
    /// Instructions retired since the block began.
    pub index: usize,
}

impl Tag {
    pub const INDEX_SHIFT: u32 = 24;

    pub const fn encode(self) -> u32 {
        self.size as u32
            | (self.entry.number() as u32) << 16
            | (self.index as u32) << Self::INDEX_SHIFT
    }

    pub fn decode(word: u64) -> Option<Self> {
        let size = word as u16 as usize;
        let index = (word >> Self::INDEX_SHIFT) as u8 as usize;
        let entry = Entry::from_number(word >> 16 & 0xff)?;
        (size <= STASH_SIZE).then_some(Self { entry, size, index })
    }
}

/// The status flags in rflags.
pub const STATUS_FLAGS: u64 = 0x8d5;
/// The bit of rflags that makes the CPU single-step.
pub const TRAP_FLAG: u64 = 1 << 8;

/// The status flags that a flags slot stands for.
pub fn flags_from_slot(slot: u64) -> u64 {
    (slot >> 8 & STATUS_FLAGS & 0xff) | (slot & 1) << 11
}

/// The flags slot for a value of rflags.
pub fn flags_to_slot(flags: u64) -> u64 {
    (flags & 0xff) << 8 | (flags >> 11 & 1)
}

/// The recorder's view of the shared part of a thread's state.
pub struct Area {
    pub memory: SharedMemory,
    /// Where the program has it.
    pub start: u64,
    mirror_bits: AtomicU8,
}

/// The size of the private pages that hold a mirror.
pub const fn mirror_pages_size(bits: u8) -> u64 {
    (1 << bits) + MIRROR_OVERHANG
}

impl Area {
    pub fn new(memory: SharedMemory, start: u64, mirror_bits: u8) -> Self {
        Self { memory, start, mirror_bits: mirror_bits.into() }
    }

    pub fn mirror_bits(&self) -> u8 {
        self.mirror_bits.load(Acquire)
    }

    /// Only for a thread that will take a key frame before it uses the mirror again.
    pub fn set_mirror_bits(&self, bits: u8) {
        self.mirror_bits.store(bits, Release);
        self.set(MIRROR_MASK, (1 << bits) - 1);
    }

    /// The thread's `gs` base, which is where its mirror starts.
    pub fn base(&self) -> u64 {
        self.mirror_pages().start + SKEW as u64
    }

    pub fn mirror_pages(&self) -> Range<u64> {
        let start = self.start + AREA_SIZE as u64;
        start..start + mirror_pages_size(self.mirror_bits())
    }

    /// Prepares it for a new thread.
    pub fn reset(&self) {
        self.memory.write(WANTED.in_area(), &vec![0; TAIL.in_area() + 8 - WANTED.in_area()]);
        self.set(MIRROR_PAGES, self.mirror_pages().start);
        self.set_mirror_bits(self.mirror_bits());
        self.set(STACK_TOP, self.base().wrapping_add_signed(STASH.0.into()));
        self.set(DEADLINE, u64::MAX);
        self.set(REPEATS, REPEAT_INTERVAL);
        self.set(TABLE, super::Mode::Skipping.table() / 8);
        self.reset_calls();
        self.set(BACK, super::CACHE_ADDRESS);
        self.set(BUDGET, -STAMP_INTERVAL as u64);
        self.set(BASE, STAMP_INTERVAL as u64);
    }

    pub fn get(&self, slot: Slot) -> u64 {
        self.memory.word(slot.in_area()).load(Acquire)
    }

    pub fn set(&self, slot: Slot, value: u64) {
        self.memory.word(slot.in_area()).store(value, Release);
    }

    /// Only for slots that the thread is not using.
    pub fn add(&self, slot: Slot, amount: u64) {
        self.set(slot, self.get(slot).wrapping_add(amount));
    }

    pub fn read(&self, slot: Slot, bytes: &mut [u8]) {
        self.memory.read(slot.in_area(), bytes);
    }

    /// The instructions that the thread had retired when it entered its current block.
    pub fn position(&self) -> u64 {
        self.get(BASE).wrapping_add(self.get(BUDGET))
    }

    pub fn parked(&self) -> Option<Parked> {
        Parked::from_number(self.get(PARKED))
    }
}
