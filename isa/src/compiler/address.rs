//! The addresses of accesses, in the terms of the program's registers.

use iced_x86::{Instruction, Register};

use super::registers::number;
use crate::table::has_short_address;

/// The part of an address that is known only when the code runs.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Form {
    pub base: Option<usize>,
    /// With its scale.
    pub index: Option<(usize, u32)>,
    pub is_in_fs: bool,
    /// Whether the sum is cut to 32 bits, before the segment is added.
    pub is_short: bool,
}

#[derive(Clone, Copy)]
pub struct Address {
    pub form: Form,
    pub displacement: i64,
}

/// What an instruction does to the general registers.
#[derive(Clone, Copy, Default)]
pub struct Change {
    /// A bit for each that it may change, but for the next.
    pub written: u16,
    /// One to which it only adds a constant.
    pub moved: Option<(usize, i64)>,
}

impl Form {
    pub fn is_constant(self) -> bool {
        self == Self::default()
    }

    /// By how much its value grows, if that is known.
    pub fn growth(self, change: Change) -> Option<i64> {
        let terms = self.base.map(|base| (base, 1)).into_iter().chain(self.index);
        let grows = |(number, scale): (usize, u32)| match change.moved {
            _ if change.written >> number & 1 != 0 => None,
            Some((moved, step)) if moved == number => Some(step * i64::from(scale)),
            _ => Some(0),
        };
        terms.map(grows).sum()
    }
}

impl Address {
    /// That of the operand in memory.
    pub fn of(instruction: &Instruction) -> Self {
        let term = |register: Register| register.is_gpr().then(|| number(register));
        let base = term(instruction.memory_base());
        let index = term(instruction.memory_index());
        let index = index.map(|index| (index, instruction.memory_index_scale()));
        let has_terms = base.is_some() || index.is_some();
        let whole = instruction.memory_displacement64();
        let displacement = match has_short_address(instruction) {
            _ if has_terms => i64::from(whole as i32),
            true => i64::from(whole as u32),
            false => whole as i64,
        };
        let is_in_fs = instruction.memory_segment() == Register::FS;
        let is_short = has_terms && has_short_address(instruction);
        Self { form: Form { base, index, is_in_fs, is_short }, displacement }
    }

    /// At a distance from the register with a number.
    pub fn near(base: u8, displacement: i64) -> Self {
        Self { form: Form { base: Some(base.into()), ..Form::default() }, displacement }
    }
}
