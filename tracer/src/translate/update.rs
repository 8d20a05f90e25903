//! Instructions that read and write their memory operand, atomics among them.

use iced_x86::{Code, ConditionCode as If, Instruction};

use super::{
    access::{Access, Address, on_register, redirect},
    block::{Recovery, Translator},
    classify::has_bit_offset,
};
use crate::runtime::{
    emitter::{Emitted, Gpr},
    routines::{STAMP_SIZE, flags_from_their_slot, routines},
    state::{self, Entry, Tag, home},
};

const FAULT: Recovery = Recovery::Deliver { accesses: 0 };

impl Translator<'_> {
    pub fn update_form(&mut self, size: usize) -> Emitted {
        let step = self.step();
        let instruction = &step.instruction;
        let is_atomic = step.is_atomic();
        // If its store faults, such an instruction has changed nothing that it needs to run again.
        let can_restart = step.writes == 0 && step.flags.read == 0 && step.capture.is_none();
        let has_register_form = on_register(instruction, Gpr::RAX).is_some();
        if can_restart && has_register_form && !is_atomic && !has_bit_offset(instruction) {
            return self.update_in_register(size);
        }

        // Find the old value as the real instruction would, then run it on the mirror.
        self.free_flags()?;
        self.reserved = Gpr::RAX.bit();
        let base = self.address_in_register()?;
        let instruction = self.reach_bit(base, size)?;
        let address = self.address_at(base, 0)?;
        if is_atomic {
            self.stamp_atomic(0)?;
        }
        match size {
            16 => self.exchange_pair(address, is_atomic)?,
            _ => self.exchange_in_loop(&instruction, size, address, is_atomic)?,
        }
        self.run(Some(redirect(&instruction, address.mirror)))?;
        if step.capture.is_some() {
            self.retired();
            self.stash_stored(size, address)?;
        }
        Ok(())
    }

    fn update_in_register(&mut self, size: usize) -> Emitted {
        let address = self.address()?;
        let value = self.scratch()?;
        self.checked_load(value, size, address, Access::STORE)?;
        self.run(on_register(&self.step().instruction, value))?;
        self.may_fault(FAULT)?;
        self.e.store(size, address.real, value)?;
        self.e.store(size, address.mirror, value)
    }

    /// Runs the instruction on a copy of the old value, and swaps the result in if memory still
    /// holds that value. The program's registers and flags end up as they began.
    fn exchange_in_loop(
        &mut self,
        instruction: &Instruction,
        size: usize,
        address: Address,
        is_atomic: bool,
    ) -> Emitted {
        let step = self.step();
        let old = self.scratch()?;
        let new = self.scratch()?;
        let changed = step.writes | Gpr::RAX.bit();
        Gpr::each(changed).try_for_each(|register| self.borrow(register))?;
        self.may_fault(Access::STORE.recovery())?;
        self.e.load(size, Gpr::RAX, address.real)?;
        let again = self.e.here()?;
        self.e.mov(old.q(), Gpr::RAX.q())?;
        self.e.store(8, state::OPERAND, old)?;
        if step.flags.read != 0 {
            flags_from_their_slot(self.e)?;
        }
        for register in Gpr::each(changed) {
            self.e.load(8, register, home(register.0))?;
        }
        self.e.add_instruction(redirect(instruction, state::OPERAND))?;
        self.e.load(size, new, state::OPERAND)?;
        self.e.mov(Gpr::RAX.q(), old.q())?;
        let code = [
            Code::Cmpxchg_rm8_r8,
            Code::Cmpxchg_rm16_r16,
            Code::Cmpxchg_rm32_r32,
            Code::Cmpxchg_rm64_r64,
        ];
        let mut swap =
            Instruction::with2(code[size.ilog2() as usize], address.real, new.sized(size))?;
        swap.set_has_lock_prefix(is_atomic);
        self.may_fault(FAULT)?;
        self.e.add_instruction(swap)?;
        self.e.jump_if(If::ne, again)?;
        self.bring_back(changed, 0)?;
        self.check_value(old, size, address.mirror, Access::STORE)
    }

    /// `cmpxchg16b` leaves the old value in rdx:rax, whether it succeeds or not.
    fn exchange_pair(&mut self, address: Address, is_atomic: bool) -> Emitted {
        self.borrow(Gpr::RAX)?;
        self.borrow(Gpr::RDX)?;
        let mut real = redirect(&self.step().instruction, address.real);
        real.set_has_lock_prefix(is_atomic);
        self.may_fault(FAULT)?;
        self.e.add_instruction(real)?;
        self.e.store(8, state::STASH, Gpr::RAX)?;
        self.e.store(8, state::STASH.plus(8), Gpr::RDX)?;
        self.bring_back(Gpr::RAX.bit() | Gpr::RDX.bit(), 0)?;
        self.check_stash(16, address)
    }

    /// Stamps the time before (0) or after (1) an atomic step.
    pub fn stamp_atomic(&mut self, after: usize) -> Emitted {
        self.free_flags()?;
        let tag = Tag { entry: Entry::Atomic, size: STAMP_SIZE, index: self.index + after };
        self.call_routine(routines().stamp, tag.encode(), None)
    }
}
