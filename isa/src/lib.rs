//! What x86-64 instructions read, write and compute.
//!
//! One table holds a row for each modelled instruction. [`Routine`] lowers instructions through it
//! to small operations, and a [`Machine`] runs those against its registers and [`Mirror`]. Nothing
//! here depends on the CPU that it runs on. `docs/instructions.md` explains how to add a row.

mod bits;
mod float;
mod lower;
mod machine;
mod op;
mod routine;
mod table;
mod transfer;

pub use machine::{Access, AccessKind, Log, Machine, Mirror, Watch};
pub use routine::{Probe, Routine, Step, Style, successor};
pub use table::{is_modelled, is_repeated, undefined_flags};

/// The revision of the set of modelled instructions. It rises when the set grows.
pub const MODEL_REVISION: u32 = 1;
