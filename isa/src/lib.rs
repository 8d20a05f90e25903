//! What x86-64 instructions read, write and compute.
//!
//! One table holds a row for each modelled instruction. [`Routine`] lowers instructions through it
//! to small operations, and a [`Machine`] runs those against its registers and [`Mirror`].
//! [`Linked`] compiles hot blocks. No result depends on the CPU that computes it.
//! `docs/instructions.md` explains how to add a row.
//!
//! [`syscalls`] says what each system call does to the memory of its caller.

mod bits;
mod compiler;
mod float;
mod lower;
mod machine;
mod op;
mod operands;
mod routine;
pub mod syscalls;
mod table;
mod transfer;

pub use compiler::{
    BasicBlock, Duties, Entry, Linked, MAX_UNIT_LENGTH, Progress, can_compile, jump_code,
    may_read_flags,
};
pub use machine::{
    Access, AccessKind, Block, Log, Machine, MachineSnapshot, Mirror, Transfer, Watch,
};
pub use operands::has_known_operands;
pub use routine::{Probe, Routine, Step, Style, successor};
pub use table::{is_modelled, is_repeated, undefined_flags};

/// The revision of the set of modelled instructions. It rises when the set grows.
pub const MODEL_REVISION: u32 = 1;
