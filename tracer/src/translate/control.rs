//! How a block is entered and left.
//!
//! Each exit adds the instructions that it retired to the budget. A direct exit is a jump that the
//! cache patches once its target exists; all others go through the look-up table.

use iced_x86::{ConditionCode as If, OpKind, code_asm::*};

use super::{
    access::Access,
    block::{Link, Translator, call_routine},
    classify::Form,
    flags::FlagNeeds,
    scratch::FlagsAt,
    stack::Pushed,
};
use crate::runtime::{
    emitter::{Emitted, Emitter, Gpr},
    routines::{flags_from_their_slot, look_up, routines},
    state::{self, Entry, Parked, Tag, home},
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
    match i32::try_from(ip) {
        Ok(short) => e.cmp(rcx, short)?,
        Err(_) => {
            e.mov(rax, ip)?;
            e.cmp(rcx, rax)?;
        }
    }
    let jump_end = e.patchable_jump(If::ne, Some(next))?;
    if needs.read != 0 {
        e.load(8, Gpr::RAX, state::FLAGS)?;
        e.store(8, state::STASH, Gpr::RAX)?;
        call_routine(
            e,
            routines().log,
            Tag { entry: Entry::Flags, size: 4, index: 0 }.encode(),
            None,
        )?;
    }
    if needs.live != 0 {
        flags_from_their_slot(e)?;
    }
    e.load(8, Gpr::RAX, home(0))?;
    e.load(8, Gpr::RCX, home(1))?;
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
        if instruction.near_branch_target() > instruction.ip() {
            let taken = self.side_exit(Self::exit_to_target);
            return self.e.jump_if(instruction.condition_code(), taken);
        }
        // A backward branch is the block's last, and is mostly taken.
        instruction.negate_condition_code();
        let not_taken = self.e.label();
        self.e.jump_if(instruction.condition_code(), not_taken)?;
        let displaced = self.displaced;
        self.exit_to_target()?;
        self.displaced = displaced;
        self.e.bind(not_taken).map(drop)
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
                self.e.mov(copy.q(), rsp)?;
                Some(copy)
            }
            other => other,
        };
        if step.form == Form::Call {
            self.push_value(Pushed::Constant(instruction.next_ip()), push)?;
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
        self.borrow(Gpr::RCX)?;
        let top = self.address_at(Gpr::RSP, 0)?;
        self.checked_load(Gpr::RCX, 8, top, Access::LOAD)?;
        let bytes = instruction.stack_pointer_increment().into();
        if self.plan.policy.follows_calls {
            self.pop_frame(bytes)?
        } else {
            self.move_stack(bytes)?
        }
        self.exit_indirect(Destination::Register(Gpr::RCX))
    }

    pub fn syscall(&mut self) -> Emitted {
        self.leave_for(Destination::Constant(self.step().instruction.ip()), self.index)?;
        self.e.jump(routines().screen)
    }

    /// Leaves the block before this step, and parks the thread at `ip`.
    pub fn park(&mut self, reason: Parked, ip: u64) -> Emitted {
        self.leave_for(Destination::Constant(ip), self.index)?;
        self.e.mov(eax, reason.number())?;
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
        if needs.live != 0 {
            return self.exit_keeping_flags(target);
        }
        let retired = self.index as i32 + 1;
        match self.loop_head.filter(|_| target == self.plan.start) {
            Some((head, kept)) => {
                self.bring_back(!kept.general, !(kept.narrow | kept.wide))?;
                self.e.add(state::BUDGET.q(), retired)?;
                self.e.jump_if(If::s, head)?;
                self.bring_back(u16::MAX, u16::MAX)?;
            }
            None => {
                self.bring_back(u16::MAX, u16::MAX)?;
                self.e.add(state::BUDGET.q(), retired)?;
                self.link(If::s, target)?;
            }
        }
        self.dispatch_to(target, routines().dispatch_with_rax)
    }

    fn exit_keeping_flags(&mut self, target: u64) -> Emitted {
        self.borrow(Gpr::RAX)?;
        self.flags_to_slot()?;
        self.bring_back(!Gpr::RAX.bit(), u16::MAX)?;
        self.e.add(state::BUDGET.q(), self.index as i32 + 1)?;
        let stamp_due = self.e.label();
        self.e.jump_if(If::ns, stamp_due)?;
        flags_from_their_slot(self.e)?;
        self.bring_back(u16::MAX, 0)?;
        self.link(If::None, target)?;
        self.e.bind(stamp_due)?;
        self.dispatch_to(target, routines().dispatch)
    }

    fn link(&mut self, condition: If, target: u64) -> Emitted {
        let jump_end = self.e.patchable_jump(condition, None)?;
        self.links.push(Link { target, jump_end });
        Ok(())
    }

    fn dispatch_to(&mut self, target: u64, routine: u64) -> Emitted {
        self.e.store(8, home(1), Gpr::RCX)?;
        self.e.constant(Gpr::RCX, target)?;
        self.e.jump(routine)
    }

    fn exit_indirect(&mut self, destination: Destination) -> Emitted {
        self.leave_for(destination, self.index + 1)?;
        self.e.jump_if(If::ns, routines().dispatch)?;
        look_up(self.e, Some(self.plan.policy.mode))
    }

    /// Sets up the dispatch convention, then adds `retired` to the budget, which sets the flags.
    fn leave_for(&mut self, destination: Destination, retired: usize) -> Emitted {
        self.borrow(Gpr::RAX)?;
        self.borrow(Gpr::RCX)?;
        match destination {
            Destination::Constant(ip) => self.e.constant(Gpr::RCX, ip)?,
            Destination::Register(Gpr::RCX) => {}
            Destination::Register(register) => self.e.mov(rcx, register.q())?,
        }
        self.flags_to_slot()?;
        self.displaced.flags = FlagsAt::Slot;
        self.bring_back(!(Gpr::RAX.bit() | Gpr::RCX.bit()), u16::MAX)?;
        self.e.add(state::BUDGET.q(), retired as i32)
    }
}
