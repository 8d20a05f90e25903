//! How a block is entered and left.
//!
//! Each exit adds the instructions that it retired to the budget. A direct exit is a jump that the
//! cache patches once its target exists; all others go through the look-up table.

use iced_x86::{ConditionCode as If, OpKind};

use super::{
    access::Access,
    block::{Translator, call_routine},
    classify::Form,
    flags::FlagNeeds,
    scratch::FlagsAt,
    stack::Pushed,
};
use crate::runtime::{
    emitter::{Emitted, Emitter, Gpr},
    routines::{OWN_REGISTERS, look_up, routines},
    state::{self, Entry, Parked, Tag},
};

/// Where an indirect exit finds its target.
#[derive(Clone, Copy)]
enum Destination {
    Constant(u64),
    Register(Gpr),
}

/// Emits the way from the look-up table into the block at `ip`, which follows it or is at `block`.
/// For another target it goes on to `next`, by a jump whose end is returned.
pub(super) fn entry(
    e: &mut Emitter,
    ip: u64,
    needs: FlagNeeds,
    next: u64,
    block: Option<u64>,
) -> Emitted<u64> {
    e.program_address(Gpr::R9, ip)?;
    e.compare_registers(8, Gpr::R10, Gpr::R9)?;
    let jump_end = e.patchable_jump(If::ne, next)?;
    if needs.read != 0 {
        // After a stamp the thread comes here again, and the flags are to be logged once.
        e.test_register(Gpr::R11)?;
        e.jump_if(If::ns, routines().dispatch)?;
        e.store(8, state::BUDGET, Gpr::R11)?;
        e.load(8, Gpr::R9, state::FLAGS)?;
        e.store(8, state::STASH, Gpr::R9)?;
        call_routine(
            e,
            routines().log,
            Tag { entry: Entry::Flags, size: 4, index: 0 }.encode(),
            None,
        )?;
    }
    block.map_or(Ok(()), |block| e.jump(block))?;
    Ok(jump_end)
}

impl Translator<'_> {
    pub fn branch(&mut self) -> Emitted {
        let step = self.step();
        let mut instruction = step.instruction;
        self.flags_for_step()?;
        self.live = step.live_after;
        if !instruction.is_jcc_short_or_near() {
            let taken = self.side_exit(Self::exit_to_target);
            return self.e.short_branch(instruction.code(), taken);
        }
        let target = instruction.near_branch_target();
        if self.can_branch_straight() {
            self.prepare_exit(self.index + 1)?;
            return self.link(instruction.condition_code(), target);
        }
        if target > instruction.ip() {
            let taken = self.side_exit(Self::exit_to_target);
            return self.e.jump_if(instruction.condition_code(), taken);
        }
        // A backward branch is the block's last, and is mostly taken.
        instruction.negate_condition_code();
        let not_taken = self.e.label();
        self.e.jump_if(instruction.condition_code(), not_taken)?;
        let state = self.state();
        self.exit_to_target()?;
        self.restore(state);
        self.e.bind(not_taken).map(drop)
    }

    /// Whether the step's conditional branch can itself be the jump to the next block, at no cost
    /// to the path that stays in this one.
    fn can_branch_straight(&self) -> bool {
        let step = self.step();
        let displaced = self.displaced;
        let is_last = self.index + 1 == self.plan.steps.len();
        let is_ready = displaced.general == OWN_REGISTERS && displaced.narrow | displaced.wide == 0;
        step.target_needs.live == 0 && self.loop_head.is_none() && (is_ready || is_last)
    }

    pub fn jump_or_call(&mut self) -> Emitted {
        let step = self.step();
        let instruction = &step.instruction;
        let (target, push) = match instruction.op0_kind() {
            OpKind::Memory => (Some(self.load_operand()?), Access::STORE.second()),
            OpKind::Register => (Some(Gpr::of(instruction.op0_register())), Access::STORE),
            _ => (None, Access::STORE),
        };
        let target = match target {
            Some(Gpr::RSP) => {
                let copy = self.scratch()?;
                self.e.copy_register(copy, Gpr::RSP)?;
                Some(copy)
            }
            other => other,
        };
        if step.form == Form::Call {
            self.push_value(Pushed::ReturnAddress(instruction.next_ip()), push)?;
            if self.plan.policy.follows_calls {
                self.push_frame(instruction.next_ip())?;
            }
        }
        match target {
            Some(target) => self.exit_indirect(Destination::Register(target)),
            None => self.exit_to_target(),
        }
    }

    pub fn ret(&mut self) -> Emitted {
        let instruction = &self.step().instruction;
        let bytes = instruction.stack_pointer_increment().into();
        self.borrow(Gpr::R10)?;
        if self.plan.policy.follows_calls || bytes != 8 {
            let top = self.address_at(Gpr::RSP, 0)?;
            self.checked_load(Gpr::R10, 8, top, Access::LOAD)?;
            match self.plan.policy.follows_calls {
                true => self.pop_frame(bytes)?,
                false => self.move_stack(bytes)?,
            }
        } else {
            self.pop_register(Gpr::R10)?;
        }
        self.exit_indirect(Destination::Register(Gpr::R10))
    }

    pub fn syscall(&mut self) -> Emitted {
        self.leave_for(Destination::Constant(self.step().instruction.ip()), self.index)?;
        self.e.jump(routines().screen)
    }

    /// Leaves the block before this step, and parks the thread at `ip`.
    pub fn park(&mut self, reason: Parked, ip: u64) -> Emitted {
        self.leave_for(Destination::Constant(ip), self.index)?;
        self.e.constant(Gpr::R9, reason.number() as u64)?;
        self.e.jump(routines().park)
    }

    fn exit_to_target(&mut self) -> Emitted {
        let step = self.step();
        self.exit_direct(step.instruction.near_branch_target(), step.target_needs)
    }

    pub fn exit_to_next(&mut self) -> Emitted {
        self.exit_direct(self.plan.end, self.plan.next_needs)
    }

    fn exit_direct(&mut self, target: u64, needs: FlagNeeds) -> Emitted {
        if needs.read & self.step().undefined_after != 0 {
            // The target's entry logs the flags.
            return self.exit_indirect(Destination::Constant(target));
        }
        if let Some(head) = self.loop_head.filter(|_| target == self.plan.start) {
            self.repeat_loop(head)?;
            return self.exit_for_stamp();
        }
        if needs.live != 0 {
            self.taken = (0, 0);
            self.flags_to_slot()?;
        }
        self.prepare_exit(self.index + 1)?;
        self.link(If::None, target)
    }

    /// Leaves a loop from its head.
    fn exit_for_stamp(&mut self) -> Emitted {
        self.prepare_exit(0)?;
        self.e.program_address(Gpr::R10, self.plan.start)?;
        self.e.jump(routines().dispatch)
    }

    /// Puts the registers as the next block expects them. It keeps the flags.
    fn prepare_exit(&mut self, retired: usize) -> Emitted {
        self.displace(OWN_REGISTERS)?;
        self.budget_to_register(Gpr::R11, retired)?;
        self.bring_back(!OWN_REGISTERS, u16::MAX)
    }

    fn exit_indirect(&mut self, destination: Destination) -> Emitted {
        self.leave_for(destination, self.index + 1)?;
        look_up(self.e, Some(self.plan.policy.mode))
    }

    /// Sets up the dispatch convention.
    fn leave_for(&mut self, destination: Destination, retired: usize) -> Emitted {
        self.flags_to_slot()?;
        self.displaced.flags = FlagsAt::Slot;
        self.borrow(Gpr::R10)?;
        match destination {
            Destination::Constant(ip) => self.e.program_address(Gpr::R10, ip)?,
            Destination::Register(Gpr::R10) => {}
            Destination::Register(register) => self.e.copy_register(Gpr::R10, register)?,
        }
        self.prepare_exit(retired)
    }
}
