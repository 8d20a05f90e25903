//! The entries of a drmemtrace file, after `clients/drcachesim/common/trace_entry.h` in DynamoRIO.

/// The newest version of the format that is known here.
pub const VERSION: u64 = 7;

/// Types of entry.
pub mod kind {
    pub const READ: u16 = 0;
    pub const WRITE: u16 = 1;
    pub const FIRST_PREFETCH: u16 = 2;
    pub const LAST_PREFETCH: u16 = 9;
    pub const INSTRUCTION: u16 = 10;
    pub const DIRECT_JUMP: u16 = 11;
    pub const INDIRECT_JUMP: u16 = 12;
    pub const CONDITIONAL_JUMP: u16 = 13;
    pub const DIRECT_CALL: u16 = 14;
    pub const INDIRECT_CALL: u16 = 15;
    pub const RETURN: u16 = 16;
    pub const BUNDLE: u16 = 17;
    pub const INSTRUCTION_FLUSH: u16 = 18;
    pub const INSTRUCTION_FLUSH_END: u16 = 19;
    pub const DATA_FLUSH: u16 = 20;
    pub const DATA_FLUSH_END: u16 = 21;
    pub const THREAD: u16 = 22;
    pub const THREAD_EXIT: u16 = 23;
    pub const PROCESS: u16 = 24;
    pub const HEADER: u16 = 25;
    pub const FOOTER: u16 = 26;
    pub const HARDWARE_PREFETCH: u16 = 27;
    pub const MARKER: u16 = 28;
    pub const NO_FETCH: u16 = 29;
    pub const MAYBE_FETCH: u16 = 30;
    pub const SYSENTER: u16 = 31;
    pub const FIRST_LATER_PREFETCH: u16 = 32;
    pub const LAST_LATER_PREFETCH: u16 = 46;
    pub const ENCODING: u16 = 47;
    pub const TAKEN_JUMP: u16 = 48;
    pub const UNTAKEN_JUMP: u16 = 49;
}

/// Types of marker. They take the place of the size.
pub mod marker {
    pub const TIME: u16 = 2;
    pub const CPU: u16 = 3;
    pub const FILE_TYPE: u16 = 9;
    pub const LINE_SIZE: u16 = 10;
    pub const INSTRUCTION_COUNT: u16 = 11;
    pub const VERSION: u16 = 12;
    pub const WINDOW: u16 = 14;
    pub const PAGE_SIZE: u16 = 18;
    pub const CHUNK_END: u16 = 21;
    pub const FILTER_END: u16 = 23;
    pub const BRANCH_TARGET: u16 = 29;
    pub const CORE_WAIT: u16 = 32;
    pub const CORE_IDLE: u16 = 33;
}

/// Bits of the file type.
pub mod file_type {
    /// What older versions set in place of both of the other filters' bits.
    pub const FILTERED: u64 = 0x1;
    pub const INSTRUCTIONS_ONLY: u64 = 0x4;
    pub const X86_64: u64 = 0x40;
    pub const INSTRUCTIONS_FILTERED: u64 = 0x80;
    pub const DATA_FILTERED: u64 = 0x100;
    pub const ENCODINGS: u64 = 0x200;
    /// The filters hold only up to a marker in each window.
    pub const FILTERED_WARM_UP: u64 = 0x2000;
    pub const KERNEL_TEMPLATES: u64 = 0x4000;
    pub const KERNEL_INSTRUCTIONS_ONLY: u64 = 0x8000;
    pub const CORE_SHARDED: u64 = 0x10000;
    /// System calls with or without their accesses, or the whole system.
    pub const KERNEL: u64 = 0x1000 | KERNEL_INSTRUCTIONS_ONLY | 0x40000;
    /// AArch64, 32-bit Arm and x86, and the abstract instructions that hide a program's code.
    pub const OTHER_MACHINES: u64 = 0x8 | 0x10 | 0x20 | 0x20000;
}

/// What a file holds if its type has all of these bits. The first that fits counts.
pub const FILTERS: [(u64, &str); 10] = {
    use file_type::*;
    const BOTH: u64 = INSTRUCTIONS_FILTERED | DATA_FILTERED;
    const MISSES: &str = "only the references that missed the first-level cache";
    const WARM_UP: &str =
        "only the references that missed the first-level cache during its warm-up";
    [
        (INSTRUCTIONS_ONLY, "only instructions, without their accesses"),
        (FILTERED_WARM_UP | BOTH, WARM_UP),
        (FILTERED_WARM_UP | INSTRUCTIONS_FILTERED, WARM_UP),
        (FILTERED_WARM_UP | DATA_FILTERED, WARM_UP),
        (FILTERED_WARM_UP | FILTERED, WARM_UP),
        (BOTH, MISSES),
        (FILTERED, MISSES),
        (DATA_FILTERED, "only the accesses that missed the first-level cache"),
        (INSTRUCTIONS_FILTERED, "only the instructions that missed the first-level cache"),
        (KERNEL_INSTRUCTIONS_ONLY, "only the program's own accesses, and not the kernel's"),
    ]
};

#[derive(Clone, Copy)]
pub struct Entry {
    pub kind: u16,
    pub size: u16,
    pub value: u64,
}

impl Entry {
    pub const SIZE: usize = 12;

    pub fn parse(&[a, b, c, d, value @ ..]: &[u8; Self::SIZE]) -> Self {
        let kind = u16::from_le_bytes([a, b]);
        let size = u16::from_le_bytes([c, d]);
        Self { kind, size, value: u64::from_le_bytes(value) }
    }

    pub fn bytes(self) -> [u8; Self::SIZE] {
        let mut bytes = [0; Self::SIZE];
        bytes[..2].copy_from_slice(&self.kind.to_le_bytes());
        bytes[2..4].copy_from_slice(&self.size.to_le_bytes());
        bytes[4..].copy_from_slice(&self.value.to_le_bytes());
        bytes
    }
}
