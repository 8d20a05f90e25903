//! The state of one thread: registers, flags and mirror.

mod flags;
mod granule;
mod mirror;
mod snapshot;
mod watch;

use std::mem::offset_of;

pub(crate) use flags::Flags;
use iced_x86::{Instruction, Register};
pub use mirror::Mirror;
pub use snapshot::MachineSnapshot;
pub use watch::{Access, AccessKind, Block, Log, Transfer, Watch};

use crate::{
    bits::{resize, truncate},
    op::{FS_BASE, Op, Width},
};

const DIRECTION_FLAG: u32 = 1 << 10;

/// Half of a vector register. Most instructions treat the two halves alike and apart.
pub(crate) type Half = [u8; 16];

/// A thread that [`Routine`](crate::Routine)s can run on.
pub struct Machine {
    /// The general registers, then the other slots. Any `u8` is a valid index, which saves a check.
    general: [u64; 256],
    vectors: [[u8; 32]; 32],
    pub(crate) flags: Flags,
    /// The direction flag.
    pub(crate) backwards: bool,
    /// How many instructions the running routine retires.
    pub(crate) retired: usize,
    /// How many elements a paused string instruction has done.
    pub(crate) elements: u64,
    /// The address of the next instruction.
    pub ip: u64,
    /// The SSE control and status register. Its exception bits are not followed.
    pub mxcsr: u32,
    /// The memory that instructions see.
    pub mirror: Mirror,
    /// What is to happen during the next instruction.
    pub watch: Watch,
    /// What watched routines did.
    pub log: Log,
}

impl Default for Machine {
    fn default() -> Self {
        Self {
            general: [0; _],
            vectors: [[0; _]; _],
            flags: Flags::default(),
            backwards: false,
            retired: 0,
            elements: 0,
            ip: 0,
            mxcsr: 0,
            mirror: Mirror::new(mirror::Frozen::default()),
            watch: Watch::default(),
            log: Log::default(),
        }
    }
}

impl Machine {
    /// Where compiled code finds the fields.
    pub(crate) const GENERAL: usize = offset_of!(Self, general);
    pub(crate) const VECTORS: usize = offset_of!(Self, vectors);

    /// rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8 to r15.
    #[inline]
    pub fn general(&mut self) -> &mut [u64; 16] {
        self.general.first_chunk_mut().expect("there are more slots than registers")
    }

    /// ymm0 to ymm15, least significant byte first.
    #[inline]
    pub fn vectors(&mut self) -> &mut [[u8; 32]; 16] {
        self.vectors.first_chunk_mut().expect("there are more slots than registers")
    }

    /// The base of the `fs` segment.
    pub fn fs_base(&mut self) -> &mut u64 {
        &mut self.general[usize::from(FS_BASE)]
    }

    /// CF, PF, ZF, SF, DF and OF, at their places in rflags.
    pub fn rflags(&self) -> u32 {
        self.flags.to_rflags() | if self.backwards { DIRECTION_FLAG } else { 0 }
    }

    /// Takes CF, PF, ZF, SF and OF from rflags.
    pub fn set_status_flags(&mut self, rflags: u32) {
        self.flags = Flags::from_rflags(rflags);
    }

    /// Takes those and DF from rflags.
    pub fn set_rflags(&mut self, rflags: u32) {
        self.set_status_flags(rflags);
        self.backwards = rflags & DIRECTION_FLAG != 0;
    }

    /// How many elements the paused string instruction has done; 0 if there is none.
    pub fn elements(&self) -> u64 {
        self.elements
    }

    /// Forgets what was to happen during the current instruction, and how far it got.
    #[inline]
    pub fn finish_instruction(&mut self) {
        self.watch.clear();
        self.elements = 0;
    }

    /// The address of the first memory operand of any instruction, modelled or not.
    pub fn operand_address(&self, instruction: &Instruction) -> Option<u64> {
        let value = |register: Register, _, _| match register {
            Register::FS => Some(self.get(64, FS_BASE)),
            _ if register.is_segment_register() => Some(0),
            _ if register.is_gpr() => {
                Some(self.get(8 * register.size() as u32, register.full_register().number() as u8))
            }
            _ => None,
        };
        (0..instruction.op_count())
            .filter(|&operand| crate::table::is_in_memory(instruction.op_kind(operand)))
            .find_map(|operand| instruction.virtual_address(operand, 0, value))
    }

    #[inline(always)]
    pub(crate) fn get(&self, bits: u32, slot: u8) -> u64 {
        truncate(bits, self.general[usize::from(slot)])
    }

    /// Writes as instructions do: 32 bits clear the rest of the register, and fewer leave it.
    #[inline(always)]
    pub(crate) fn set(&mut self, bits: u32, slot: u8, value: u64) {
        let register = &mut self.general[usize::from(slot)];
        let kept = if bits < 32 { *register >> bits << bits } else { 0 };
        *register = kept | truncate(bits, value);
    }

    /// The two sources of an integer operation.
    #[inline(always)]
    pub(crate) fn sources(&self, bits: u32, op: &Op) -> (u64, u64) {
        let second = self.get(64, op.slots[2]).wrapping_add_signed(op.imm.into());
        (self.get(bits, op.slots[1]), truncate(bits, second))
    }

    /// The address of an operation's memory operand.
    #[inline(always)]
    pub(crate) fn address(&self, op: &Op, indexed: bool) -> u64 {
        let index = if indexed { self.get(64, op.slots[2]) } else { 0 };
        let base = self.get(64, op.slots[1]).wrapping_add(op.wide);
        base.wrapping_add(index.wrapping_mul(op.scale.into()))
    }

    #[inline(always)]
    pub(crate) fn vector(&self, slot: u8) -> &[u8; 32] {
        &self.vectors[usize::from(slot % 32)]
    }

    #[inline(always)]
    pub(crate) fn half(&self, slot: u8, half: usize) -> Half {
        self.vector(slot).as_chunks().0[half]
    }

    #[inline(always)]
    pub(crate) fn set_half(&mut self, slot: u8, half: usize, value: Half) {
        self.vectors[usize::from(slot % 32)].as_chunks_mut().0[half] = value;
    }

    /// Writes a result, padded with zeros or cut to the width.
    #[inline(always)]
    pub(crate) fn set_vector(&mut self, slot: u8, width: Width, value: &[u8]) {
        self.set_half(slot, 0, resize(value));
        match width {
            Width::Legacy => {}
            Width::Xmm => self.set_half(slot, 1, [0; 16]),
            Width::Ymm => self.set_half(slot, 1, resize(value.get(16..).unwrap_or_default())),
        }
    }

    /// Writes an operation's result half by half. The high half must not depend on the low one.
    #[inline(always)]
    pub(crate) fn set_halves(&mut self, op: &Op, value: impl Fn(&Self, usize) -> Half) {
        self.set_half(op.slots[0], 0, value(self, 0));
        match op.width {
            Width::Legacy => {}
            Width::Xmm => self.set_half(op.slots[0], 1, [0; 16]),
            Width::Ymm => self.set_half(op.slots[0], 1, value(self, 1)),
        }
    }
}
