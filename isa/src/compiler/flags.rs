//! The status flags in compiled code. They are the host's own, but wait in the frame while a check runs,
//! and between paths. They are saved only where something may read them.

use iced_x86::{FlowControl, Instruction, Register::*};

use super::{assembler::emit, emitter::Emitter, frame::local, registers::SCRATCH};
use crate::table::{STATUS_FLAGS, may_keep_flags};

/// The bit of rflags that `lahf` leaves out.
const OVERFLOW: u32 = 11;

/// Where those flags are that may yet be read.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Whereabouts {
    #[default]
    Frame,
    Host,
    Both,
}

/// The form in which the frame holds rflags.
pub fn pack(rflags: u32) -> u64 {
    ((rflags & 0xff) << 8 | rflags >> OVERFLOW & 1).into()
}

pub fn unpack(packed: u64) -> u32 {
    (packed >> 8 & 0xff | (packed & 1) << OVERFLOW) as u32
}

/// Whether code that starts with these instructions may read a status flag that it has not written.
pub fn may_read_flags(instructions: impl Iterator<Item = Instruction>) -> bool {
    let mut old = STATUS_FLAGS;
    for instruction in instructions {
        if instruction.rflags_read() & old != 0
            || instruction.flow_control() == FlowControl::ConditionalBranch
        {
            return true;
        }
        old = live_before(&instruction, old) & old;
        if old == 0 {
            return false;
        }
    }
    true
}

/// The flags that may be read from the start of an instruction, given those from its end.
pub fn live_before(instruction: &Instruction, after: u32) -> u32 {
    let written = if may_keep_flags(instruction) { 0 } else { instruction.rflags_modified() };
    (after & !written | instruction.rflags_read()) & STATUS_FLAGS
}

impl Emitter<'_> {
    /// Comes before code that changes the host's flags. It may change `SCRATCH`.
    pub fn vacate_flags(&mut self, are_live: bool) {
        if are_live && self.path.flags == Whereabouts::Host {
            emit!(self, Mov_r64_rm64, SCRATCH, RAX);
            emit!(self, Lahf);
            emit!(self, Seto_rm8, AL);
            emit!(self, Mov_rm32_r32, local!(frame.flags), EAX);
            emit!(self, Mov_r64_rm64, RAX, SCRATCH);
        }
        self.path.flags = Whereabouts::Frame;
    }

    /// Comes before the current instruction, and brings the flags that it reads or passes on. It may
    /// change `SCRATCH`.
    pub fn provide_flags(&mut self) {
        let instruction = self.instruction();
        let modifies = instruction.rflags_modified() & STATUS_FLAGS != 0;
        let passed_on = if modifies { self.at.live_after } else { 0 };
        if live_before(instruction, passed_on) != 0 && self.path.flags == Whereabouts::Frame {
            emit!(self, Mov_r64_rm64, SCRATCH, RAX);
            emit!(self, Mov_r32_rm32, EAX, local!(frame.flags));
            // The sum overflows if `seto` has left 1.
            emit!(self, Add_AL_imm8, AL, i32::from(i8::MAX));
            emit!(self, Sahf);
            emit!(self, Mov_r64_rm64, RAX, SCRATCH);
            self.path.flags = Whereabouts::Both;
        }
        if modifies {
            self.path.flags = Whereabouts::Host;
        }
    }
}
