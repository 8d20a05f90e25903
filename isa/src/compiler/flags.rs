//! The status flags in compiled code. They are computed only where something may read them.

use cranelift_codegen::ir::{InstBuilder, Value, condcodes::IntCC, types::*};
use iced_x86::{ConditionCode, FlowControl, Instruction};

use super::emitter::Emitter;
use crate::{
    Machine,
    machine::Flags,
    table::{STATUS_FLAGS, may_keep_flags},
};

/// What the flags follow from.
#[derive(Clone, Copy, Default)]
pub enum Pending {
    /// They are in the machine.
    #[default]
    Stored,
    Sum {
        a: Value,
        b: Value,
        result: Value,
    },
    Difference {
        a: Value,
        b: Value,
    },
    /// A result, with CF and OF clear.
    Logic(Value),
}

/// Whether code that starts with these instructions may read a status flag that it has not written.
pub fn may_read_flags(instructions: impl Iterator<Item = Instruction>) -> bool {
    let mut old = STATUS_FLAGS;
    for instruction in instructions {
        if instruction.rflags_read() & old != 0
            || instruction.flow_control() == FlowControl::ConditionalBranch
        {
            return true;
        }
        old = live_before(&instruction, old) & old;
        if old == 0 {
            return false;
        }
    }
    true
}

/// The flags that may be read from the start of an instruction, given those from its end.
pub fn live_before(instruction: &Instruction, after: u32) -> u32 {
    let written = if may_keep_flags(instruction) { 0 } else { instruction.rflags_modified() };
    (after & !written | instruction.rflags_read()) & STATUS_FLAGS
}

impl Emitter<'_> {
    /// The flags that the current instruction writes and that may be read.
    pub fn needed_flags(&self) -> u32 {
        self.instruction().rflags_modified() & self.live_after
    }

    /// Flags that are not needed must not hide older ones that are.
    pub fn set_flags(&mut self, flags: Pending) {
        if self.needed_flags() != 0 {
            self.path.flags = flags;
        }
    }

    /// Writes pending flags to the machine. They stay pending, as this may be on a side path.
    pub fn store_flags(&mut self) {
        if let Some(result) = self.result() {
            let result = self.sign_extended(result, I64);
            let carry = self.carry();
            let overflow = self.overflow();
            self.store_each_flag([result, result, carry, overflow]);
        }
    }

    /// Writes the fields of [`Flags`], in their order.
    pub fn store_each_flag(&mut self, values: [Value; 4]) {
        for (offset, value) in Flags::OFFSETS.into_iter().zip(values) {
            self.set_field(Machine::FLAGS + offset, value);
        }
    }

    /// One if the condition holds, else zero.
    pub fn condition(&mut self, condition: ConditionCode) -> Value {
        use {ConditionCode as C, IntCC::*};
        let comparison = match condition {
            C::e => Some(Equal),
            C::ne => Some(NotEqual),
            C::b => Some(UnsignedLessThan),
            C::ae => Some(UnsignedGreaterThanOrEqual),
            C::be => Some(UnsignedLessThanOrEqual),
            C::a => Some(UnsignedGreaterThan),
            C::l => Some(SignedLessThan),
            C::ge => Some(SignedGreaterThanOrEqual),
            C::le => Some(SignedLessThanOrEqual),
            C::g => Some(SignedGreaterThan),
            _ => None,
        };
        match (self.path.flags, comparison) {
            (Pending::Difference { a, b }, Some(how)) => return self.at.ins().icmp(how, a, b),
            (Pending::Logic(result), Some(how)) => return self.against_zero(how, result),
            _ => {}
        }
        match condition {
            C::o => self.overflow(),
            C::b => self.carry(),
            C::e => self.result_field(0, Equal),
            C::ne => self.result_field(0, NotEqual),
            C::s => self.result_field(1, SignedLessThan),
            C::ns => self.result_field(1, SignedGreaterThanOrEqual),
            C::np => {
                let result = self.result().unwrap_or_else(|| self.stored(1));
                let result = self.resized(result, I8);
                let ones = self.at.ins().popcnt(result);
                self.masked(ones, 1)
            }
            C::be | C::le => {
                let below = self.condition(if condition == C::be { C::b } else { C::l });
                let equal = self.condition(C::e);
                self.at.ins().bor(below, equal)
            }
            C::l => {
                let sign = self.condition(C::s);
                let overflow = self.overflow();
                self.at.ins().bxor(sign, overflow)
            }
            C::no => self.unless(C::o),
            C::ae => self.unless(C::b),
            C::a => self.unless(C::be),
            C::p => self.unless(C::np),
            C::ge => self.unless(C::l),
            C::g => self.unless(C::le),
            C::None => self.constant(I8, 1),
        }
    }

    pub fn against_zero(&mut self, how: IntCC, value: Value) -> Value {
        let zero = self.like(value, 0);
        self.at.ins().icmp(how, value, zero)
    }

    fn unless(&mut self, condition: ConditionCode) -> Value {
        let holds = self.condition(condition);
        self.against_zero(IntCC::Equal, holds)
    }

    fn stored(&mut self, field: usize) -> Value {
        self.field(if field < 2 { I64 } else { I8 }, Machine::FLAGS + Flags::OFFSETS[field])
    }

    fn result_field(&mut self, field: usize, how: IntCC) -> Value {
        let result = self.result().unwrap_or_else(|| self.stored(field));
        self.against_zero(how, result)
    }

    fn result(&mut self) -> Option<Value> {
        match self.path.flags {
            Pending::Stored => None,
            Pending::Sum { result, .. } | Pending::Logic(result) => Some(result),
            Pending::Difference { a, b } => Some(self.at.ins().isub(a, b)),
        }
    }

    fn carry(&mut self) -> Value {
        match self.path.flags {
            Pending::Stored => self.stored(2),
            Pending::Sum { a, result, .. } => {
                self.at.ins().icmp(IntCC::UnsignedLessThan, result, a)
            }
            Pending::Difference { a, b } => self.at.ins().icmp(IntCC::UnsignedLessThan, a, b),
            Pending::Logic(_) => self.constant(I8, 0),
        }
    }

    fn overflow(&mut self) -> Value {
        // A sum overflows if its sign differs from that of both terms.
        let (sum, terms) = match self.path.flags {
            Pending::Stored => return self.stored(3),
            Pending::Logic(_) => return self.constant(I8, 0),
            Pending::Sum { a, b, result } => (result, [a, b]),
            Pending::Difference { a, b } => (a, [b, self.at.ins().isub(a, b)]),
        };
        let [first, second] = terms.map(|term| self.at.ins().bxor(sum, term));
        let both = self.at.ins().band(first, second);
        self.against_zero(IntCC::SignedLessThan, both)
    }
}
