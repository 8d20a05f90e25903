//! Borrows the program's registers and flags for generated code.
//!
//! A borrowed register's value goes to its slot and stays there until the program needs it or the
//! block ends, so neighbouring checks share one spill. Three registers come in borrowed already.
//! Nothing is ever thrown away, so a fault handler sees every register as it should be. Only flags that
//! are dead may differ.

use iced_x86::Register;

use super::{block::Translator, classify::is_legacy, plan::PlannedInstruction};
use crate::{
    runtime::{
        emitter::{Emitted, Gpr},
        routines::{flags_from_their_slot, flags_to_their_slot},
        state::{self, home, vector_home},
    },
    sys::host,
};

/// The parts of the program's state that are in slots, not in their registers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Displaced {
    pub general: u16,
    /// Vector registers of which SSE code has borrowed the low 16 bytes.
    pub narrow: u16,
    /// Vector registers that are borrowed whole.
    pub wide: u16,
    pub flags: FlagsAt,
}

/// Where the live status flags are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FlagsAt {
    #[default]
    Register,
    Slot,
    Both,
}

impl Displaced {
    /// Each displaced vector register, with how many of its bytes are in its slot.
    pub fn vectors(self) -> impl Iterator<Item = (u8, usize)> {
        let whole = if host::features().avx512 { 64 } else { 32 };
        let narrow = Gpr::each(self.narrow).map(|Gpr(number)| (number, 16));
        narrow.chain(Gpr::each(self.wide).map(move |Gpr(number)| (number, whole)))
    }
}

pub(super) fn vector(number: u8, size: usize) -> Register {
    let first = match size {
        ..=16 => Register::XMM0,
        32 => Register::YMM0,
        _ => Register::ZMM0,
    };
    first + u32::from(number)
}

/// Of the registers in `free`, the one that the steps leave alone for longest.
fn longest_unused(mut free: u16, uses: impl Iterator<Item = u16>) -> u8 {
    for used in uses {
        if free.is_power_of_two() || free & !used == 0 {
            break;
        }
        free &= !used;
    }
    free.ilog2() as u8
}

impl Translator<'_> {
    /// A general register that this step may use as it likes.
    pub fn scratch(&mut self) -> Emitted<Gpr> {
        self.scratch_among(u16::MAX)
    }

    pub fn scratch_among(&mut self, allowed: u16) -> Emitted<Gpr> {
        let free = allowed & !(self.step().uses | self.taken.0 | self.reserved | Gpr::RSP.bit());
        let spilled = free & self.displaced.general;
        let choices = [spilled & !self.zero & !self.budget_bit(), spilled & !self.zero, spilled];
        let best = choices.into_iter().find(|&choice| choice != 0).unwrap_or(free);
        let uses = self.plan.steps[self.index..].iter().map(|step| step.uses);
        let register = Gpr(longest_unused(best, uses));
        self.borrow(register)?;
        Ok(register)
    }

    /// Puts a register's value in its slot, and reserves it for this step. It keeps the value too,
    /// unless it was displaced already.
    pub fn borrow(&mut self, register: Gpr) -> Emitted {
        self.displace(register.bit())?;
        self.give_up(register.bit());
        self.taken.0 |= register.bit();
        Ok(())
    }

    /// Notes that these registers are about to hold something else.
    pub fn give_up(&mut self, registers: u16) {
        self.budget.take_if(|budget| budget.register.bit() & registers != 0);
        self.zero &= !registers;
    }

    /// A scratch register that holds 0, among those that are `allowed`.
    pub fn zero_among(&mut self, allowed: u16) -> Emitted<Gpr> {
        if let Some(register) = Gpr::each(self.zero & allowed).next() {
            self.taken.0 |= register.bit();
            return Ok(register);
        }
        let register = self.scratch_among(allowed)?;
        match self.has_flags_to_keep() {
            true => self.e.constant(register, 0)?,
            false => self.e.clear(register)?,
        }
        self.zero |= register.bit();
        Ok(register)
    }

    /// Makes the slots hold these registers' values.
    pub fn displace(&mut self, registers: u16) -> Emitted {
        for register in Gpr::each(registers & !self.displaced.general & !self.unchanged) {
            self.e.store(8, home(register.0), register)?;
        }
        self.displaced.general |= registers;
        Ok(())
    }

    /// Gives the step the registers that it reads.
    pub fn prepare_registers(&mut self) -> Emitted {
        let step = self.step();
        self.give_up(step.uses);
        self.unchanged |= self.displaced.general & step.needs;
        self.unchanged &= !step.writes;
        self.bring_back(step.needs, step.vectors)
    }

    /// A vector register of `size` bytes, for instructions in the step's own encoding: mixing SSE
    /// and AVX encodings is slow on some CPUs.
    pub fn vector_scratch(&mut self, size: usize) -> Emitted<Register> {
        let legacy = is_legacy(&self.step().instruction);
        let Displaced { narrow, wide, .. } = self.displaced;
        let (same, other) = if legacy { (narrow, wide) } else { (wide, narrow) };
        let free = !(self.step().vectors | self.taken.1 | other);
        let uses = self.plan.steps[self.index..].iter().map(|step| step.vectors);
        let number = longest_unused(if free & same == 0 { free } else { free & same }, uses);
        self.borrow_vector(number, legacy)?;
        Ok(vector(number, size))
    }

    pub fn borrow_vector(&mut self, number: u8, legacy: bool) -> Emitted {
        let mut new = Displaced::default();
        let (all, added) = match legacy {
            true => (&mut self.displaced.narrow, &mut new.narrow),
            false => (&mut self.displaced.wide, &mut new.wide),
        };
        *added = 1 << number & !*all;
        *all |= 1 << number;
        self.taken.1 |= 1 << number;
        new.vectors().try_for_each(|(number, size)| {
            self.e.store_vector(legacy, vector_home(number), vector(number, size))
        })
    }

    /// Gives registers their values back.
    pub fn bring_back(&mut self, general: u16, vectors: u16) -> Emitted {
        for register in Gpr::each(self.displaced.general & general) {
            self.e.load(8, register, home(register.0))?;
        }
        let Displaced { narrow, wide, .. } = self.displaced;
        if (narrow | wide) & vectors != 0 {
            for (number, size) in
                (Displaced { narrow: narrow & vectors, wide: wide & vectors, ..self.displaced })
                    .vectors()
            {
                self.e.load_vector(size == 16, vector(number, size), vector_home(number))?;
            }
        }
        self.give_up(general);
        self.displaced.general &= !general;
        self.displaced.narrow &= !vectors;
        self.displaced.wide &= !vectors;
        Ok(())
    }

    /// Notes that the step has written its results.
    pub fn retired(&mut self) {
        self.displaced.general &= !self.step().uses;
        self.live = self.step().live_after;
    }

    /// Runs `body` with rax at its disposal.
    fn with_rax(&mut self, body: impl FnOnce(&mut Self) -> Emitted) -> Emitted {
        let busy = self.step().uses | self.taken.0 | self.budget_bit();
        let spare = Gpr::each(self.displaced.general & !busy).next();
        self.give_up(spare.map_or(0, Gpr::bit));
        match spare {
            Some(Gpr::RAX) => body(self),
            Some(spare) => {
                self.e.copy_register(spare, Gpr::RAX)?;
                body(self)?;
                self.e.copy_register(Gpr::RAX, spare)
            }
            None => {
                self.e.store(8, state::SPARE, Gpr::RAX)?;
                body(self)?;
                self.e.load(8, Gpr::RAX, state::SPARE)
            }
        }
    }

    /// Copies the flags to their slot, unless they are there.
    pub fn flags_to_slot(&mut self) -> Emitted {
        if self.displaced.flags == FlagsAt::Register {
            self.with_rax(|t| flags_to_their_slot(t.e))?;
            self.displaced.flags = FlagsAt::Both;
        }
        Ok(())
    }

    /// Lets generated code clobber the flags.
    pub fn free_flags(&mut self) -> Emitted {
        if self.live != 0 {
            self.flags_to_slot()?;
        }
        if self.displaced.flags == FlagsAt::Both {
            self.displaced.flags = FlagsAt::Slot;
        }
        Ok(())
    }

    /// Whether the flags register is taken to hold flags that may be read.
    fn has_flags_to_keep(&self) -> bool {
        self.live != 0 && self.displaced.flags != FlagsAt::Slot
    }

    /// Lets `body`, which cannot fault, clobber the flags.
    pub fn clobbering_flags(&mut self, body: impl FnOnce(&mut Self) -> Emitted) -> Emitted {
        let comparison = self.step().comparison.map(|index| &self.plan.steps[usize::from(index)]);
        let has_its_registers =
            |step: &&PlannedInstruction| step.uses & self.displaced.general == 0;
        let is_due = self.has_flags_to_keep() && self.step().flags.changed == 0;
        let Some(comparison) = comparison.filter(has_its_registers).filter(|_| is_due) else {
            self.free_flags()?;
            return body(self);
        };
        body(self)?;
        self.e.copy(comparison.encoding())
    }

    pub fn flags_to_register(&mut self) -> Emitted {
        if self.displaced.flags == FlagsAt::Slot {
            self.with_rax(|t| flags_from_their_slot(t.e))?;
            self.displaced.flags = FlagsAt::Both;
        }
        Ok(())
    }

    /// Brings the flags back if the step reads them, or changes some and leaves others live.
    pub fn flags_for_step(&mut self) -> Emitted {
        let PlannedInstruction { flags, live_after, .. } = *self.step();
        if flags.read != 0 || flags.changed != 0 && live_after & !flags.replaced != 0 {
            self.flags_to_register()?;
        }
        Ok(())
    }

    pub fn flags_after_step(&mut self) {
        if self.step().flags.changed != 0 {
            self.displaced.flags = FlagsAt::Register;
            self.live = self.step().live_after;
        }
    }
}
