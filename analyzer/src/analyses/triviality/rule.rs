//! The conditions under which one instruction or call is trivial.

use iced_x86::{Instruction, OpKind, Register};

use super::operations::Operation;
pub use crate::dataflow::Constant as Value;
use crate::events::Probe;

/// The most conditions that an operation has.
pub const MAX_CONDITIONS: usize = 5;
/// In place of a condition: every lane has an absorbing operand, but not the same one.
pub const MIXED_ABSORBING: usize = MAX_CONDITIONS;
/// In place of a condition: every lane is trivial, but not for the same reason.
pub const MIXED: usize = MAX_CONDITIONS + 1;

/// What made one execution trivial: a bit for each condition that held in all lanes, or for one of
/// the mixed ones. If any is absorbing, the others are left out.
pub type Held = u8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Absorbing,
    Identical,
    Functional,
}

/// What else a floating-point lane needs, so that no NaN or infinity decides the result instead.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Guard {
    Always,
    /// This operand is finite.
    Finite(usize),
    /// This operand is neither zero nor NaN.
    Divides(usize),
    /// This operand is above zero.
    Positive(usize),
    /// The first two operands are not zero and something that is not finite.
    SoundProduct,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Condition {
    pub kind: Kind,
    pub operand: usize,
    pub value: Value,
    pub guard: Guard,
}

/// The type of a lane, with its size in bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lane {
    Integer(usize),
    Float(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operand {
    Register(Register),
    /// The high and low half of a dividend.
    Pair(Register, Register),
    Memory,
    Immediate,
}

impl Operand {
    /// An instruction's operand, unless it is a register that replay does not follow.
    pub fn of(instruction: &Instruction, operand: u32) -> Option<Self> {
        match instruction.op_kind(operand) {
            OpKind::Register => {
                let register = instruction.op_register(operand);
                let is_vector = (register.is_xmm() || register.is_ymm()) && register.number() < 16;
                (register.is_gpr() || is_vector).then_some(Self::Register(register))
            }
            OpKind::Memory => Some(Self::Memory),
            _ => instruction.try_immediate(operand).ok().map(|_| Self::Immediate),
        }
    }

    fn name(self) -> String {
        let name = |register| format!("{register:?}").to_lowercase();
        // iced calls the low byte of r8 `r8l`; assemblers call it `r8b`.
        let low_byte = |register: Register| (Register::R8L..=Register::R15L).contains(&register);
        match self {
            Self::Register(register) if low_byte(register) => name(register).replace('l', "b"),
            Self::Register(register) => name(register),
            Self::Pair(high, low) => format!("{}:{}", name(high), name(low)),
            Self::Memory | Self::Immediate => "in memory".into(),
        }
    }
}

pub struct Rule {
    pub operation: &'static Operation,
    /// For a call, the function's name.
    pub function: Option<String>,
    /// By role.
    pub operands: Vec<Operand>,
    pub lane: Lane,
    pub lanes: usize,
    /// The operation's conditions that can be findings here.
    pub conditions: Vec<Condition>,
    /// For a scalar shift, the bits of its last operand that count.
    pub count_mask: Option<u64>,
    /// Whether the low word of the last operand is the count of every lane.
    pub one_count: bool,
    /// Whether only the low half of each lane is an operand.
    pub low_halves: bool,
    /// Whether a multiply-add subtracts its addend in any lane.
    pub negates_addend: bool,
}

impl Rule {
    /// The rule for an instruction; none for an idiom, whose result is known without running it.
    pub fn new(
        operation: &'static Operation,
        instruction: &Instruction,
        operands: Vec<Operand>,
        lane: Lane,
        lanes: usize,
    ) -> Option<Self> {
        let repeats = |operand: usize| operands[..operand].contains(&operands[operand]);
        let is_bitwise = matches!(operation.name, "and" | "and not" | "or" | "xor" | "subtract");
        if is_bitwise && repeats(1) {
            return None;
        }
        let immediate = operands.iter().position(|&operand| operand == Operand::Immediate);
        if let Some(position) = immediate {
            let value = instruction.try_immediate(instruction.op_count() - 1).ok()?;
            let (Lane::Integer(size) | Lane::Float(size)) = lane;
            let mut conditions = operation.conditions.iter();
            let mask = u64::MAX >> (64 - 8 * size);
            if conditions.any(|c| c.operand == position && c.value.bits(mask) == value & mask) {
                return None;
            }
        }
        let is_finding = |condition: &Condition| {
            // An identity beside an immediate would only give the immediate.
            let is_constant = immediate.is_some_and(|position| {
                position == condition.operand || condition.kind == Kind::Identical
            });
            let role = |operand: usize| (operands[operand], operation.roles[operand]);
            !is_constant
                && !(0..condition.operand).any(|other| role(other) == role(condition.operand))
        };
        let conditions: Vec<_> = operation.conditions.iter().copied().filter(is_finding).collect();
        let rule = Self { conditions, ..Self::plain(operation, operands, lane, lanes) };
        (!rule.conditions.is_empty() && (1..=32).contains(&rule.bytes())).then_some(rule)
    }

    /// The rule for a math function whose arguments have `size` bytes.
    pub fn call(name: &str, operation: &'static Operation, size: usize) -> Self {
        let arguments = [Register::XMM0, Register::XMM1].map(Operand::Register);
        let operands = arguments[..operation.roles.len()].to_vec();
        Self {
            function: Some(name.into()),
            ..Self::plain(operation, operands, Lane::Float(size), 1)
        }
    }

    fn plain(
        operation: &'static Operation,
        operands: Vec<Operand>,
        lane: Lane,
        lanes: usize,
    ) -> Self {
        Self {
            operation,
            function: None,
            operands,
            lane,
            lanes,
            conditions: operation.conditions.to_vec(),
            count_mask: None,
            one_count: false,
            low_halves: false,
            negates_addend: false,
        }
    }

    /// The size of an operand.
    fn bytes(&self) -> usize {
        let (Lane::Integer(size) | Lane::Float(size)) = self.lane;
        size * self.lanes
    }

    /// What held in an execution, given the lanes in which each condition did.
    pub fn held(&self, masks: &[u32; MAX_CONDITIONS]) -> Held {
        let all = u32::MAX >> (32 - self.lanes);
        let absorbing = self.conditions.iter().take_while(|c| c.kind == Kind::Absorbing).count();
        for (count, mixed) in [(absorbing, MIXED_ABSORBING), (self.conditions.len(), MIXED)] {
            let masks = &masks[..count];
            if masks.iter().fold(0, |union, mask| union | mask) == all {
                let held =
                    masks.iter().rev().fold(0, |held, &mask| held << 1 | u8::from(mask == all));
                return if held == 0 { 1 << mixed } else { held };
            }
        }
        0
    }

    /// The registers among its operands.
    pub fn probe(&self) -> Probe {
        let mut probe = Probe::default();
        for &operand in &self.operands {
            let registers = match operand {
                Operand::Register(register) => [register; 2],
                Operand::Pair(high, low) => [high, low],
                Operand::Memory | Operand::Immediate => continue,
            };
            for register in registers {
                if register.is_gpr() {
                    probe.general |= 1 << register.full_register().number();
                } else {
                    probe.vectors |= 1 << register.number();
                    probe.vector_words = self.bytes().div_ceil(8) as u8;
                }
            }
        }
        probe
    }

    /// The `operation` column.
    pub fn operation_name(&self) -> String {
        match &self.function {
            Some(function) => format!("call of {function}"),
            None => self.operation.name.into(),
        }
    }

    /// The `kind` and `condition` columns for a condition's number.
    pub fn describe(&self, number: usize) -> (&'static str, String) {
        let Some(&Condition { kind, operand, value, .. }) = self.conditions.get(number) else {
            let (kind, text) = match (number, self.operation.conditions[0].kind) {
                (MIXED_ABSORBING, _) => (Kind::Absorbing, "each lane has an absorbing operand"),
                (_, Kind::Functional) => (Kind::Functional, "each lane is 0 or 1"),
                _ => (Kind::Identical, "each lane has a trivial operand"),
            };
            return (kind.name(), text.into());
        };
        let role = self.operation.roles[operand];
        let value = ["0", "1", "all ones"][value as usize];
        let text = match self.function {
            Some(_) => format!("{role} == {value}"),
            None => format!("{role} {} == {value}", self.operands[operand].name()),
        };
        (kind.name(), text)
    }

    /// The operands that a guard for a condition's number has to test.
    pub fn tested(&self, number: usize) -> Vec<Operand> {
        let tests = |(index, condition): &(usize, &Condition)| match number {
            MIXED_ABSORBING => condition.kind == Kind::Absorbing,
            MIXED => true,
            _ => *index == number,
        };
        let conditions = self.conditions.iter().enumerate().filter(tests);
        conditions.map(|(_, condition)| self.operands[condition.operand]).collect()
    }
}

impl Kind {
    fn name(self) -> &'static str {
        ["absorbing", "identical", "functional"][self as usize]
    }
}
