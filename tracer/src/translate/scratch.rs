//! Borrows the program's registers and flags for generated code.
//!
//! A borrowed register's value goes to its slot and stays there until the program needs it or the
//! block ends, so neighbouring checks share one spill. Nothing is ever thrown away, so a fault
//! handler sees every register as it should be. Only flags that are dead may differ.

use iced_x86::{Register, code_asm::al};
use rewake_formats::trace::AccessKind;

use super::{
    block::Translator,
    classify::{Form, is_legacy},
    plan::PlannedInstruction,
};
use crate::{
    runtime::{
        emitter::{Emitted, Gpr},
        routines::flags_from_their_slot,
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
        if free & !used == 0 {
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
        let uses = self.plan.steps[self.index..].iter().map(|step| step.uses);
        let register = Gpr(longest_unused(if spilled == 0 { free } else { spilled }, uses));
        self.borrow(register)?;
        Ok(register)
    }

    /// Puts a register's value in its slot, and reserves it for this step. It keeps the value too,
    /// unless it was displaced already.
    pub fn borrow(&mut self, register: Gpr) -> Emitted {
        if self.displaced.general & register.bit() == 0 {
            self.e.store(8, home(register.0), register)?;
        }
        self.displaced.general |= register.bit();
        self.taken.0 |= register.bit();
        Ok(())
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

    fn borrow_vector(&mut self, number: u8, legacy: bool) -> Emitted {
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
        if (self.step().uses | self.taken.0) & Gpr::RAX.bit() == 0 {
            self.borrow(Gpr::RAX)?;
            self.taken.0 &= !Gpr::RAX.bit();
            return body(self);
        }
        self.e.store(8, state::SPARE, Gpr::RAX)?;
        body(self)?;
        self.e.load(8, Gpr::RAX, state::SPARE)
    }

    /// Copies the flags to their slot through rax, which must be free, unless they are there.
    pub fn flags_to_slot(&mut self) -> Emitted {
        if self.displaced.flags == FlagsAt::Register {
            self.e.lahf()?;
            self.e.seto(al)?;
            self.e.store(4, state::FLAGS, Gpr::RAX)?;
            self.displaced.flags = FlagsAt::Both;
        }
        Ok(())
    }

    /// Lets generated code clobber the flags.
    pub fn free_flags(&mut self) -> Emitted {
        if self.live != 0 && self.displaced.flags == FlagsAt::Register {
            self.with_rax(Self::flags_to_slot)?;
        }
        if self.displaced.flags == FlagsAt::Both {
            self.displaced.flags = FlagsAt::Slot;
        }
        Ok(())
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

    /// If the block branches back to its own start, borrows scratch registers once, before the loop.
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
        if self.plan.policy.masks_addresses && steps.iter().any(|step| step.has_access) {
            general += 1;
        }
        let unused = !steps.iter().fold(Gpr::RSP.bit(), |used, step| used | step.uses);
        for register in Gpr::each(unused).take(general) {
            self.borrow(register)?;
        }
        let unused = !steps.iter().fold(0, |used, step| used | step.vectors);
        for (count, Gpr(number)) in Gpr::each(unused).take(legacy + wide).enumerate() {
            self.borrow_vector(number, count < legacy)?;
        }
        self.loop_head = Some((self.e.here()?, self.displaced));
        Ok(())
    }
}
