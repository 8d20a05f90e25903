//! The way from Rust into compiled code, and back.

use std::mem::offset_of;

use iced_x86::{ConditionCode, Register, Register::*};

use super::{
    assembler::{Assembler, at, emit},
    frame::{Frame, Locals, local, local_at},
    registers::{CURSOR, Home, POINTER, SCRATCH, home},
};
use crate::Machine;

/// Those that the host's convention has a function preserve.
const PRESERVED: [Register; 6] = [RBX, RBP, R12, R13, R14, R15];

/// Code that starts with a function of a [`Frame`] and the address of some compiled code.
pub struct Gate {
    pub code: Vec<u8>,
    /// The offset of what stands in for a missing unit. It returns 0, with `POINTER` as the machine's `ip`.
    pub leave: usize,
    /// That of what returns `SCRATCH`.
    pub exit: usize,
}

impl Gate {
    pub fn new() -> Option<Self> {
        let mut code = Assembler::new();
        enter(&mut code);
        let leave = code.length();
        emit!(code, Xor_r32_rm32, SCRATCH.full_register32(), SCRATCH.full_register32());
        let exit = code.length();
        go_back(&mut code);
        Some(Self { code: code.finish()?, leave, exit })
    }
}

fn enter(code: &mut Assembler) {
    PRESERVED.into_iter().for_each(|register| emit!(code, Push_r64, register));
    emit!(code, Sub_rm64_imm32, RSP, size_of::<Locals>() as i32);
    emit!(code, Mov_rm64_r64, local!(original), RDI);
    for offset in (0..size_of::<Frame>()).step_by(8) {
        emit!(code, Mov_r64_rm64, RAX, at(RDI, offset as i32));
        emit!(code, Mov_rm64_r64, local_at(offset_of!(Locals, frame) + offset), RAX);
    }
    emit!(code, Mov_r64_rm64, CURSOR, RSI);
    emit!(code, Mov_r64_rm64, SCRATCH, at(RDI, offset_of!(Frame, machine) as i32));
    with_special_modes(code, |code| {
        emit!(code, VEX_Vstmxcsr_m32, local!(host_modes));
        emit!(code, VEX_Vldmxcsr_m32, local!(frame.modes));
    });
    load_vectors(code);
    for number in 0..16 {
        match home(number) {
            Home::Host(register) => emit!(code, Mov_r64_rm64, register, general(SCRATCH, number)),
            Home::Spilled(slot) => {
                emit!(code, Mov_r64_rm64, POINTER, general(SCRATCH, number));
                emit!(code, Mov_rm64_r64, slot, POINTER);
            }
        }
    }
    emit!(code, Mov_r64_rm64, POINTER, at(SCRATCH, offset_of!(Machine, ip) as i32));
    emit!(code, Jmp_rm64, CURSOR);
}

/// Intel's CPUs are slow to run SSE code until they are told that the upper halves are zero.
fn load_vectors(code: &mut Assembler) {
    emit!(code, VEX_Vmovups_xmm_xmmm128, XMM0, half(SCRATCH, 0, 1));
    (1..16).for_each(|it| emit!(code, VEX_Vorps_xmm_xmm_xmmm128, XMM0, XMM0, half(SCRATCH, it, 1)));
    emit!(code, VEX_Vptest_xmm_xmmm128, XMM0, XMM0);
    for number in 0..16 {
        emit!(code, VEX_Vmovups_ymm_ymmm256, YMM0 + number as u32, half(SCRATCH, number, 0));
    }
    let done = code.label();
    code.jump_if(ConditionCode::ne, done);
    emit!(code, VEX_Vzeroupper);
    code.bind(done);
}

fn go_back(code: &mut Assembler) {
    emit!(code, Mov_r64_rm64, CURSOR, local!(frame.machine));
    emit!(code, Mov_rm64_r64, at(CURSOR, offset_of!(Machine, ip) as i32), POINTER);
    for number in 0..16 {
        match home(number) {
            Home::Host(register) => emit!(code, Mov_rm64_r64, general(CURSOR, number), register),
            Home::Spilled(slot) => {
                emit!(code, Mov_r64_rm64, POINTER, slot);
                emit!(code, Mov_rm64_r64, general(CURSOR, number), POINTER);
            }
        }
        emit!(code, VEX_Vmovups_ymmm256_ymm, half(CURSOR, number, 0), YMM0 + number as u32);
    }
    emit!(code, VEX_Vzeroupper);
    with_special_modes(code, |code| emit!(code, VEX_Vldmxcsr_m32, local!(host_modes)));
    emit!(code, Mov_r64_rm64, RDI, local!(original));
    for offset in (0..Frame::CHANGED).step_by(8) {
        emit!(code, Mov_r64_rm64, RAX, local_at(offset_of!(Locals, frame) + offset));
        emit!(code, Mov_rm64_r64, at(RDI, offset as i32), RAX);
    }
    emit!(code, Mov_r64_rm64, RAX, SCRATCH);
    emit!(code, Add_rm64_imm32, RSP, size_of::<Locals>() as i32);
    PRESERVED.into_iter().rev().for_each(|register| emit!(code, Pop_r64, register));
    emit!(code, Retnq);
}

/// Skips some code if the program has the default modes, since a change of MXCSR is slow.
fn with_special_modes(code: &mut Assembler, emit: impl FnOnce(&mut Assembler)) {
    let done = code.label();
    emit!(code, Cmp_rm32_imm8, local!(frame.modes), 0);
    code.jump_if(ConditionCode::e, done);
    emit(code);
    code.bind(done);
}

fn general(machine: Register, number: usize) -> iced_x86::MemoryOperand {
    at(machine, (Machine::GENERAL + 8 * number) as i32)
}

fn half(machine: Register, number: usize, half: usize) -> iced_x86::MemoryOperand {
    at(machine, (Machine::VECTORS + 32 * number + 16 * half) as i32)
}
