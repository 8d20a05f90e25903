//! A block that branches back to its own start sets its registers up once, before the loop.

use iced_x86::{Code, ConditionCode as If, Instruction, MemoryOperand};
use rewake_formats::trace::AccessKind;

use super::{
    access::Address,
    block::Translator,
    budget::Budget,
    classify::{Form, is_legacy},
    plan::PlannedInstruction,
    scratch::Displaced,
    shortcuts,
};
use crate::runtime::{
    emitter::{Emitted, Gpr},
    state,
};

/// How many bytes ahead of a loop its data is fetched.
const PREFETCH_DISTANCE: i64 = 1024;

/// Where the branch back goes, and how things must stand there.
#[derive(Clone, Copy)]
pub(super) struct LoopHead {
    address: u64,
    displaced: Displaced,
    /// The register that holds the budget, if the loop leaves one free.
    budget: Option<Gpr>,
}

impl Translator<'_> {
    pub fn prepare_loop(&mut self) -> Emitted {
        let steps = &self.plan.steps;
        let loops = |last: &PlannedInstruction| {
            last.form != Form::Call && last.direct_target() == Some(self.plan.start)
        };
        if !steps.last().is_some_and(loops) || self.plan.entry_needs.live != 0 {
            return Ok(());
        }
        let mut general = 0;
        let mut legacy = 0;
        let mut wide = 0;
        for step in steps {
            match step.form {
                Form::Access(_, 16) if is_legacy(&step.instruction) => legacy = 2,
                Form::Access(_, 16 | 32) => wide = 1,
                Form::Access(AccessKind::Load, _) if step.loads_in_place() => {}
                Form::Access(..) | Form::Push => general = 1,
                _ => {}
            }
        }
        let needs_register_for_mirror = |step: &PlannedInstruction| {
            step.has_access && (self.plan.policy.masks_addresses || step.uses & Gpr::RSP.bit() != 0)
        };
        if steps.iter().any(needs_register_for_mirror) {
            general += 1;
        }
        let used = steps.iter().fold(Gpr::RSP.bit(), |used, step| used | step.uses);
        let written = steps.iter().fold(0, |written, step| written | step.writes);
        let displaced = self.displaced.general;
        let unused = Gpr::each(!used & displaced).chain(Gpr::each(!used & !displaced));
        let mut borrowed = unused.take(general + 1).collect::<Vec<_>>();
        borrowed.iter().try_for_each(|register| self.displace(register.bit()))?;
        let budget = borrowed.pop().filter(|_| borrowed.len() == general);
        match budget {
            Some(register) => self.budget_to_register(register, 0)?,
            None => self.budget = None,
        }
        self.unchanged = displaced & used & !written;
        self.bring_back(used, 0)?;

        let unused = !steps.iter().fold(0, |used, step| used | step.vectors);
        for (count, Gpr(number)) in Gpr::each(unused).take(legacy + wide).enumerate() {
            self.borrow_vector(number, count < legacy)?;
        }
        let address = self.e.here()?;
        self.loop_head = Some(LoopHead { address, displaced: self.displaced, budget });
        Ok(())
    }

    /// Fetches what a loop will come to later. With the checks, too few rounds fit in the CPU's window
    /// to hide the wait for memory.
    pub fn prefetch(&mut self, address: Address) -> Emitted {
        let direction =
            self.loop_head.and_then(|_| shortcuts::direction(self.step(), &self.plan.steps));
        let Some(direction) = direction else { return Ok(()) };
        for place in [address.real, address.mirror] {
            let displacement =
                i64::from((place.displacement + direction * PREFETCH_DISTANCE) as i32);
            let ahead =
                MemoryOperand { displacement, displ_size: place.displ_size.max(1), ..place };
            self.e.add_instruction(Instruction::with1(Code::Prefetcht0_m8, ahead)?)?;
        }
        Ok(())
    }

    /// Goes round again unless a stamp is due. Otherwise it falls through, as if at the loop's head.
    pub fn repeat_loop(&mut self, head: LoopHead) -> Emitted {
        let kept = head.displaced;
        let retired = self.index + 1;
        self.displace(kept.general)?;
        match head.budget {
            Some(register) => {
                self.budget_to_register(register, retired)?;
                self.e.store(8, state::BUDGET, register)?;
                self.e.test_register(register)?;
            }
            None => self.e.add(state::BUDGET.q(), retired as i32)?,
        }
        self.bring_back(!kept.general, !(kept.narrow | kept.wide))?;
        self.budget = head.budget.map(|register| Budget { register, counted: 0 });
        self.e.jump_if(If::s, head.address)
    }
}
