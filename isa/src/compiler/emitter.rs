//! The state of a unit that is being compiled, and its registers.
//!
//! Registers live in the machine. A path through a unit loads each once, and writes changed ones back
//! before anything that can stop it.

use std::collections::HashMap;

use cranelift_codegen::{
    cursor::{Cursor, FuncCursor},
    ir::{Block, Function, InstBuilder, MemFlagsData, Type, Value, types::*},
    isa::TargetIsa,
};
use iced_x86::{Instruction, InstructionInfoFactory, Register};

use super::{
    BasicBlock, Duties, Logged, Stop, flags::Pending, logging::Columns, memory::Checked,
    paths::Paths,
};
use crate::{Machine, Routine, Step};

pub struct Emitter<'a> {
    pub at: FuncCursor<'a>,
    pub isa: &'a dyn TargetIsa,
    pub id: u32,
    pub paths: Paths<'a>,
    /// By block: its code, if it is a head.
    pub heads: Vec<Option<Block>>,
    /// What returns the name of a stop.
    pub end: Option<Block>,
    pub machine: Value,
    /// The current block's.
    pub steps: &'a [Step],
    pub duties: Duties,
    /// The current instruction, and the flags that may be read from its start and from its end.
    pub index: usize,
    pub live_before: u32,
    pub live_after: u32,
    /// Where to go to stop before it, once something has needed that.
    pub stop: Option<Block>,
    /// What was logged before it.
    pub logged_before: Logged,
    pub path: Path,
    /// The values that are another plus a constant.
    pub offsets: HashMap<Value, (Value, u64)>,
    pub facts: InstructionInfoFactory,
    pub stops: Vec<Stop>,
    #[allow(clippy::vec_box)]
    pub interpreted: Vec<Box<Routine>>,
}

/// What is known on the way from a head.
#[derive(Clone, Default)]
pub struct Path {
    /// The instructions of the blocks before the current one, and how many the budget is known to allow.
    pub retired: u32,
    pub prepaid: u32,
    pub logged: Logged,
    pub flags: Pending,
    pub columns: Columns,
    pub checked: Checked,
    /// Whether MXCSR is known to have its default modes.
    pub default_modes: bool,
    general: [Option<Value>; 16],
    changed: u16,
    vectors: [[Option<Value>; 2]; 16],
}

pub fn integer_type(bytes: usize) -> Type {
    Type::int_with_byte_size(bytes as u16).expect("it is the size of an integer")
}

pub fn unaligned() -> MemFlagsData {
    MemFlagsData::new().with_notrap()
}

impl<'a> Emitter<'a> {
    pub fn new(
        function: &'a mut Function,
        isa: &'a dyn TargetIsa,
        id: u32,
        blocks: &'a [BasicBlock],
    ) -> Self {
        let entry = function.layout.entry_block().expect("the function has begun");
        let machine = function.dfg.block_params(entry)[0];
        Self {
            at: FuncCursor::new(function).at_bottom(entry),
            isa,
            id,
            paths: Paths::new(blocks),
            heads: Vec::new(),
            end: None,
            machine,
            steps: &blocks[0].steps,
            duties: blocks[0].duties,
            index: 0,
            live_before: 0,
            live_after: 0,
            stop: None,
            logged_before: Logged::default(),
            path: Path::default(),
            offsets: HashMap::default(),
            facts: InstructionInfoFactory::new(),
            stops: Vec::new(),
            interpreted: Vec::new(),
        }
    }

    pub fn instruction(&self) -> &'a Instruction {
        &self.steps[self.index].instruction
    }

    pub fn type_of(&self, value: Value) -> Type {
        self.at.func.dfg.value_type(value)
    }

    pub fn constant(&mut self, ty: Type, value: u64) -> Value {
        self.at.ins().iconst(ty, (value & u64::MAX >> (64 - ty.bits())) as i64)
    }

    /// A constant of the same type as a value.
    pub fn like(&mut self, other: Value, value: u64) -> Value {
        self.constant(self.type_of(other), value)
    }

    pub fn plus(&mut self, value: Value, constant: u64) -> Value {
        if constant == 0 {
            return value;
        }
        let addend = self.like(value, constant);
        let sum = self.at.ins().iadd(value, addend);
        let (root, offset) = self.root(value);
        self.offsets.insert(sum, (root, offset.wrapping_add(constant)));
        sum
    }

    /// A value as another plus a constant.
    pub fn root(&self, value: Value) -> (Value, u64) {
        self.offsets.get(&value).copied().unwrap_or((value, 0))
    }

    pub fn masked(&mut self, value: Value, mask: u64) -> Value {
        let mask = self.like(value, mask);
        self.at.ins().band(value, mask)
    }

    pub fn shifted_left(&mut self, value: Value, count: u32) -> Value {
        let count = self.constant(I8, count.into());
        self.at.ins().ishl(value, count)
    }

    pub fn shifted_right(&mut self, value: Value, count: u32) -> Value {
        let count = self.constant(I8, count.into());
        self.at.ins().ushr(value, count)
    }

    /// Cuts an integer, or pads it with zeros.
    pub fn resized(&mut self, value: Value, ty: Type) -> Value {
        match self.type_of(value).bits().cmp(&ty.bits()) {
            std::cmp::Ordering::Less => self.at.ins().uextend(ty, value),
            std::cmp::Ordering::Equal => value,
            std::cmp::Ordering::Greater => self.at.ins().ireduce(ty, value),
        }
    }

    pub fn sign_extended(&mut self, value: Value, ty: Type) -> Value {
        if self.type_of(value) == ty { value } else { self.at.ins().sextend(ty, value) }
    }

    /// Reads the field of the machine at an offset.
    pub fn field(&mut self, ty: Type, offset: usize) -> Value {
        self.at.ins().load(ty, unaligned(), self.machine, offset as i32)
    }

    pub fn set_field(&mut self, offset: usize, value: Value) {
        self.at.ins().store(unaligned(), value, self.machine, offset as i32);
    }

    /// Adds a constant to a word of the machine.
    pub fn add_to_field(&mut self, offset: usize, constant: u64) {
        let old = self.field(I64, offset);
        let new = self.plus(old, constant);
        self.set_field(offset, new);
    }

    /// All 64 bits of a general register.
    pub fn general(&mut self, number: usize) -> Value {
        let known = self.path.general[number];
        let value = known.unwrap_or_else(|| self.field(I64, Machine::GENERAL + 8 * number));
        *self.path.general[number].insert(value)
    }

    pub fn set_general(&mut self, number: usize, value: Value) {
        self.path.general[number] = Some(value);
        self.path.changed |= 1 << number;
    }

    pub fn register(&mut self, register: Register) -> Value {
        let mut value = self.general(register.full_register().number());
        if is_high_byte(register) {
            value = self.shifted_right(value, 8);
        }
        self.resized(value, integer_type(register.size()))
    }

    /// Writes as instructions do: 32 bits clear the rest of the register, and fewer leave it.
    pub fn set_register(&mut self, register: Register, value: Value) {
        let number = register.full_register().number();
        let mut value = self.resized(value, I64);
        if register.size() < 4 {
            let mut mask = (1 << (8 * register.size())) - 1;
            if is_high_byte(register) {
                value = self.shifted_left(value, 8);
                mask <<= 8;
            }
            let old = self.general(number);
            let kept = self.masked(old, !mask);
            value = self.at.ins().bor(kept, value);
        }
        self.set_general(number, value);
    }

    /// Half of a vector register, as two words.
    pub fn half(&mut self, number: usize, half: usize) -> Value {
        let known = self.path.vectors[number][half];
        let offset = vector_offset(number, half);
        let value = known.unwrap_or_else(|| self.field(I64X2, offset));
        *self.path.vectors[number][half].insert(value)
    }

    pub fn set_half(&mut self, number: usize, half: usize, value: Value) {
        self.set_field(vector_offset(number, half), value);
        self.path.vectors[number][half] = Some(value);
    }

    /// Writes the changed general registers to the machine.
    pub fn write_back(&mut self) {
        for number in 0..16 {
            if let Some(value) =
                self.path.general[number].filter(|_| self.path.changed >> number & 1 != 0)
            {
                self.set_field(Machine::GENERAL + 8 * number, value);
            }
        }
        self.path.changed = 0;
    }

    /// After the interpreter, which may have changed anything but MXCSR.
    pub fn forget(&mut self) {
        let Path { retired, prepaid, logged, default_modes, .. } = self.path;
        self.path = Path { retired, prepaid, logged, default_modes, ..Path::default() };
    }
}

fn vector_offset(number: usize, half: usize) -> usize {
    Machine::VECTORS + 32 * number + 16 * half
}

fn is_high_byte(register: Register) -> bool {
    (Register::AH..=Register::BH).contains(&register)
}
