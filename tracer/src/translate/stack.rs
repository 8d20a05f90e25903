//! `push`, `pop` and `leave`. A fault always finds the stack pointer unchanged.

use iced_x86::{MemoryOperand, OpKind, Register};

use super::{
    access::{Access, Address},
    block::{Recovery, Translator},
};
use crate::runtime::emitter::{Emitted, Gpr};

/// What a `push` or `call` puts on the stack.
#[derive(Clone, Copy)]
pub(super) enum Pushed {
    Register(Gpr),
    Constant(u64),
    ReturnAddress(u64),
}

impl Translator<'_> {
    pub fn push(&mut self) -> Emitted {
        let instruction = &self.step().instruction;
        match instruction.op0_kind() {
            OpKind::Register => self
                .push_value(Pushed::Register(Gpr::of(instruction.op0_register())), Access::STORE),
            OpKind::Memory => {
                let value = self.load_operand()?;
                self.push_value(Pushed::Register(value), Access::STORE.second())
            }
            _ => self.push_value(Pushed::Constant(instruction.immediate(0)), Access::STORE),
        }
    }

    /// Loads and checks the step's 8-byte memory operand.
    pub fn load_operand(&mut self) -> Emitted<Gpr> {
        let address = self.address()?;
        let value = self.value_scratch(address)?;
        self.checked_load(value, 8, address, Access::LOAD)?;
        Ok(value)
    }

    pub fn push_value(&mut self, value: Pushed, access: Access) -> Emitted {
        let slot = self.address_at(Gpr::RSP, -8)?;
        let old = self.scratch()?;
        if self.records() {
            self.checked_load(old, 8, slot, access)?;
        }
        let register = match value {
            Pushed::Register(Gpr::RSP) => self.e.copy_register(old, Gpr::RSP).map(|()| old)?,
            Pushed::Register(register) => register,
            Pushed::ReturnAddress(ip) => self.e.program_address(old, ip).map(|()| old)?,
            Pushed::Constant(constant) => self.e.constant(old, constant).map(|()| old)?,
        };
        self.may_fault(Recovery::Deliver { accesses: access.second.into() })?;
        self.e.push_register(register)?;
        self.taken.0 &= !old.bit();
        if self.records() { self.e.store(8, mirror_after_move(slot, -8), register) } else { Ok(()) }
    }

    /// Pops into a register other than rsp, and checks the value.
    pub fn pop_register(&mut self, value: Gpr) -> Emitted {
        let top = self.address_at(Gpr::RSP, 0)?;
        self.may_fault(Access::LOAD.recovery())?;
        self.e.pop_register(value)?;
        self.retired();
        self.check_value(value, 8, mirror_after_move(top, 8), Access::LOAD)
    }

    pub fn pop(&mut self) -> Emitted {
        let instruction = &self.step().instruction;
        if instruction.op0_kind() == OpKind::Register && instruction.op0_register() != Register::RSP
        {
            return self.pop_register(Gpr::of(instruction.op0_register()));
        }
        let top = self.address_at(Gpr::RSP, 0)?;
        let value = self.scratch()?;
        self.checked_load(value, 8, top, Access::LOAD)?;
        if instruction.op0_kind() == OpKind::Register {
            return self.e.mov(Gpr::RSP.q(), value.q());
        }
        // The operand's address counts from the stack pointer after the pop.
        let moved = if instruction.memory_base().full_register() == Register::RSP { 8 } else { 0 };
        let base = self.address_in_register()?;
        let address = self.address_at(base, moved)?;
        let old = self.scratch()?;
        self.checked_load(old, 8, address, Access::STORE.second())?;
        self.may_fault(Recovery::Deliver { accesses: 1 })?;
        self.e.store(8, address.real, value)?;
        self.e.store(8, address.mirror, value)?;
        self.move_stack(8)
    }

    pub fn leave(&mut self) -> Emitted {
        let value = self.scratch()?;
        let frame = self.address_at(Gpr::RBP, 0)?;
        self.checked_load(value, 8, frame, Access::LOAD)?;
        self.e.load_address(Gpr::RSP, Gpr::RBP.at(8))?;
        self.e.mov(Gpr::RBP.q(), value.q())
    }

    pub fn move_stack(&mut self, bytes: i64) -> Emitted {
        self.e.load_address(Gpr::RSP, Gpr::RSP.at(bytes))
    }
}

/// The place in the mirror for a slot of the stack, once the stack pointer has moved by `bytes`.
fn mirror_after_move(slot: Address, bytes: i64) -> MemoryOperand {
    let follows_stack = slot.mirror.base == Register::ESP;
    let displacement = slot.mirror.displacement - if follows_stack { bytes } else { 0 };
    MemoryOperand { displacement, ..slot.mirror }
}
