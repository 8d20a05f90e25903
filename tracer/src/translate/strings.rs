//! String instructions, as a loop that checks one element at a time.

use iced_x86::{Code, ConditionCode as If, Instruction, Mnemonic, OpKind, code_asm::*};

use super::{
    access::Access,
    block::{Recovery, Translator},
    flags::is_repeated,
    scratch::FlagsAt,
};
use crate::runtime::{
    emitter::{Emitted, Gpr, Label},
    state::{self, Parked},
};

impl Translator<'_> {
    pub fn string(&mut self) -> Emitted {
        let instruction = &self.step().instruction;
        let size = instruction.memory_size().size();
        let has = |kind| instruction.op0_kind() == kind || instruction.op1_kind() == kind;
        let has_source = has(OpKind::MemorySegRSI);
        let has_destination = has(OpKind::MemoryESRDI);
        let compares = self.step().flags.changed != 0;
        let repeats = is_repeated(instruction);

        self.free_flags()?;
        let first = self.scratch()?;
        let second = self.scratch()?;
        let stride = self.scratch()?;
        let in_mirror = self.mirror_scratch()?;
        self.find_stride(stride, size)?;
        let done = self.e.label();
        if repeats {
            if compares {
                self.flags_for_step()?;
            }
            self.e.short_branch(Code::Jrcxz_rel8_64, done)?;
            self.free_flags()?;
        }

        let next_element = self.e.here()?;
        if has_source {
            let source = self.address_in_loop(Gpr::RSI, in_mirror)?;
            self.checked_load(first, size, source, Access::LOAD)?;
        }
        let value = if has_source { first } else { Gpr::RAX };
        if has_destination {
            let destination = self.address_in_loop(Gpr::RDI, in_mirror)?;
            let access = Access { second: has_source, is_store: !compares };
            self.checked_load(second, size, destination, access)?;
            if !compares {
                self.may_fault(Recovery::Deliver { accesses: has_source.into() })?;
                self.e.store(size, destination.real, value)?;
                self.e.store(size, destination.mirror, value)?;
            }
            self.e.add(rdi, stride.q())?;
        }
        if matches!(
            instruction.mnemonic(),
            Mnemonic::Lodsb | Mnemonic::Lodsw | Mnemonic::Lodsd | Mnemonic::Lodsq
        ) {
            let code =
                [Code::Mov_r8_rm8, Code::Mov_r16_rm16, Code::Mov_r32_rm32, Code::Mov_r64_rm64];
            let code = code[size.ilog2() as usize];
            self.e.add_instruction(Instruction::with2(
                code,
                Gpr::RAX.sized(size),
                first.sized(size),
            )?)?;
        }
        if has_source {
            self.e.add(rsi, stride.q())?;
        }

        if repeats {
            self.e.add(state::ACCESS.q(), i32::from(has_source) + i32::from(has_destination))?;
            self.e.dec(rcx)?;
        }
        if compares {
            self.e.compare_registers(size, value, second)?;
            self.displaced.flags = FlagsAt::Register;
        }
        if repeats {
            self.repeat(next_element, done, compares)?;
        }
        Ok(())
    }

    /// Ends an element: goes back for the next one, or on to `done`.
    fn repeat(&mut self, next_element: u64, done: Label, compares: bool) -> Emitted {
        let instruction = &self.step().instruction;
        if compares {
            self.e.jump_if(if instruction.has_repne_prefix() { If::e } else { If::ne }, done)?;
            self.e.short_branch(Code::Jrcxz_rel8_64, done)?;
        } else {
            self.e.jump_if(If::e, done)?;
        }
        // Another element follows, so a comparison's flags are dead.
        self.e.dec(state::REPEATS.q())?;
        self.e.jump_if(If::g, next_element)?;
        let ip = instruction.ip();
        let pause = self.out_of_line(move |t| t.park(Parked::MidString, ip));
        self.e.jump(pause)?;
        self.e.bind(done)?;
        self.e.mov(state::ACCESS.q(), 0)
    }

    /// Sets `stride` to plus or minus `size`, by letting `scas` show the direction flag.
    fn find_stride(&mut self, stride: Gpr, size: usize) -> Emitted {
        self.e.mov(stride.q(), rdi)?;
        self.e.mov(rdi, state::STACK_TOP.q())?;
        self.e.scasb()?;
        self.e.sub(rdi, state::STACK_TOP.q())?;
        self.e.shl(rdi, size.ilog2())?;
        self.e.xchg(stride.q(), rdi)
    }
}
