//! The data of a run, which compiled code keeps on the host's stack.

use std::mem::offset_of;

use iced_x86::{MemoryOperand, Register};

use super::assembler::at;

/// The log's columns, by their places in a [`Frame`].
pub const ACCESSES: usize = 0;
pub const WIDE: usize = 1;
pub const OPERANDS: usize = 2;
pub const BLOCKS: usize = 3;
pub const BLOCK_ENDS: usize = 4;
pub const TRANSFERS: usize = 5;
pub const COLUMNS: usize = 6;

/// How many checked stretches of the mirror a path remembers.
pub const WINDOWS: usize = 6;

/// What compiled code gets from its caller, in the form of plain addresses.
#[derive(Default)]
#[repr(C)]
pub struct Frame {
    /// How many more instructions may run. A path through a unit pays when it ends.
    pub budget: i64,
    /// What `lahf` and `seto al` leave in `rax`.
    pub flags: u64,
    /// Where each column's rows end.
    pub ends: [usize; COLUMNS],
    /// It and all below do not change.
    pub granules: usize,
    pub cells: usize,
    pub links: usize,
    pub leave: usize,
    /// Negated, since only a sum can be had without a change of the flags.
    pub negated_starts: [usize; COLUMNS],
    pub machine: usize,
    pub exit: usize,
    pub fs_base: u64,
    /// The program's MXCSR, or 0 if it has the default modes.
    pub modes: u64,
}

/// What lies at the host's stack pointer.
#[repr(C)]
pub struct Locals {
    /// The program's registers that have none of the host's.
    pub spilled: [u64; 4],
    pub frame: Frame,
    /// Where each window lies in the host's memory.
    pub windows: [usize; WINDOWS],
    /// A value on its way between two accesses.
    pub held: u64,
    /// The address of the caller's frame, and its MXCSR.
    pub original: usize,
    pub host_modes: u64,
}

impl Frame {
    /// How many of its first bytes a run changes.
    pub const CHANGED: usize = offset_of!(Self, granules);
}

/// A field of the [`Locals`], or an element of an array there.
macro_rules! local {
    ($($field:ident).+ $([$index:expr])?) => {
        super::frame::local_at(std::mem::offset_of!(super::frame::Locals, $($field).+) $(+ 8 * $index)?)
    };
}
pub(super) use local;

pub fn local_at(offset: usize) -> MemoryOperand {
    at(Register::RSP, offset as i32)
}
