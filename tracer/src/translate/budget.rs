//! Counts a block's instructions against the thread's budget.
//!
//! The slot holds the budget as it was when the block began, which is what the log and the recorder
//! go by. The sum is carried on in a register: adding to the slot would make each block wait for the
//! store of the one before it.

use iced_x86::ConditionCode as If;

use super::block::Translator;
use crate::runtime::{
    emitter::{Emitted, Gpr},
    routines::routines,
    state,
};

/// A register that holds the budget.
#[derive(Clone, Copy)]
pub(super) struct Budget {
    pub register: Gpr,
    /// How many of the block's instructions have been added to it.
    pub counted: usize,
}

impl Budget {
    pub const AT_ENTRY: Self = Self { register: Gpr::R11, counted: 0 };
}

impl Translator<'_> {
    /// Begins a block: leaves it at once if a stamp is due.
    pub fn check_budget(&mut self) -> Emitted {
        self.e.store(8, state::BUDGET, Gpr::R11)?;
        self.e.test_register(Gpr::R11)?;
        let due = self.out_of_line(|t| {
            t.e.program_address(Gpr::R10, t.plan.start)?;
            t.e.jump(routines().dispatch)
        });
        self.e.jump_if(If::ns, due)
    }

    /// The register that holds the budget, as a set.
    pub fn budget_bit(&self) -> u16 {
        self.budget.map_or(0, |budget| budget.register.bit())
    }

    /// Has a displaced register hold the budget after `retired` instructions. It keeps the flags.
    pub fn budget_to_register(&mut self, register: Gpr, retired: usize) -> Emitted {
        if self.budget.is_none() {
            self.e.load(8, register, state::BUDGET)?;
        }
        let from = self.budget.unwrap_or(Budget { register, counted: 0 });
        if (from.register, from.counted) != (register, retired) {
            self.e.load_address(register, from.register.at((retired - from.counted) as i64))?;
        }
        self.give_up(register.bit());
        self.budget = Some(Budget { register, counted: retired });
        Ok(())
    }
}
