//! The type of an object's elements, as its accesses show it, and the range of their values.

use iced_x86::{Instruction, MemorySize, OpKind, Register};
use serde::{Deserialize, Serialize};

use crate::{
    dataflow::plain_name,
    events::{Block, Program},
};

/// How far from a vector move the arithmetic on its register may be.
const REACH: u32 = 24;

/// How the names of the vector instructions start whose lanes are those of the data.
const ARITHMETIC: [&str; 16] = [
    "add", "sub", "mul", "div", "min", "max", "sqrt", "fm", "fnm", "padd", "psub", "pmull", "pmin",
    "pmax", "pcmp", "pabs",
];

/// An object has a type if that of this many in a hundred of its typed bytes is the same.
const AGREEMENT: u64 = 90;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    Int8,
    Int16,
    Int32,
    Int64,
    Float,
    Double,
}

use Element::*;

impl Element {
    const ALL: [Self; 6] = [Int8, Int16, Int32, Int64, Float, Double];

    pub fn size(self) -> usize {
        [1, 2, 4, 8, 4, 8][self as usize]
    }

    pub fn name(self) -> &'static str {
        ["int8", "int16", "int32", "int64", "float", "double"][self as usize]
    }

    /// A value of this type as text.
    pub fn show(self, bits: u64) -> String {
        match self {
            Float => format!("{:?}", f32::from_bits(bits as u32)),
            Double => format!("{:?}", f64::from_bits(bits)),
            _ => self.signed(bits).to_string(),
        }
    }

    fn signed(self, bits: u64) -> i64 {
        let unused = 64 - 8 * self.size();
        (bits << unused) as i64 >> unused
    }

    fn of(size: MemorySize) -> Option<Self> {
        match size.element_type() {
            MemorySize::Float32 => Some(Float),
            MemorySize::Float64 => Some(Double),
            other => Self::ALL.into_iter().find(|element| element.size() == other.size()),
        }
    }
}

/// The bits of an element.
#[inline]
pub fn bits(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte))
}

/// By site: the type of what it accesses. A move of a whole vector carries any type, so it takes that
/// of the arithmetic on its register.
pub fn of_sites(program: &Program) -> Vec<Option<Element>> {
    let mut elements = vec![None; program.site_count()];
    for (site, instruction) in program.instructions() {
        let later = || program.sites(Block { first: site, length: REACH }).skip(1);
        let register = instruction.op0_register().full_register();
        let uses = |&other: &_| uses(program.instruction(other), register);
        let has_memory = instruction.op_kinds().any(|kind| kind == OpKind::Memory);
        if has_memory && !is_vector_move(instruction) {
            let is_typed = !instruction.is_stack_instruction();
            elements[site.index()] = Element::of(instruction.memory_size()).filter(|_| is_typed);
        }
        if !register.is_vector_register() {
            continue;
        }
        let Some(user) = later().find(uses) else { continue };
        if has_memory && is_vector_move(instruction) {
            elements[site.index()] = lanes(program.instruction(user));
        } else if let store = program.instruction(user)
            && store.op0_kind() == OpKind::Memory
            && is_vector_move(store)
        {
            elements[user.index()] = elements[user.index()].or(lanes(instruction));
        }
    }
    elements
}

fn uses(instruction: &Instruction, register: Register) -> bool {
    (0..instruction.op_count()).any(|n| instruction.op_register(n).full_register() == register)
}

fn lanes(instruction: &Instruction) -> Option<Element> {
    let name = plain_name(instruction.mnemonic());
    let is_arithmetic = ARITHMETIC.iter().any(|start| name.starts_with(start));
    Element::of(instruction.memory_size()).filter(|_| is_arithmetic)
}

/// Whether it moves bits of a vector register without saying what they are.
fn is_vector_move(instruction: &Instruction) -> bool {
    let name = plain_name(instruction.mnemonic());
    let is_vector = (0..2).any(|operand| instruction.op_register(operand).is_vector_register());
    let starts = ["movap", "movups", "movdq", "movnt", "movlps", "movhps", "movq", "lddqu"];
    let logic = ["pand", "por", "pxor", "andp", "andnp", "orp", "xorp", "insert", "extract"];
    is_vector && starts.iter().chain(&logic).any(|start| name.starts_with(start))
}

/// What an object's accesses say of its type. The type is only known at the end, so each access is
/// read as every type at once.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ranges {
    /// By type: the bytes of the accesses that have it.
    bytes: [u64; 6],
    /// By type: the bits of all magnitudes, above one for a negative value. All if one is not whole.
    spans: [u64; 6],
    /// Whether some `double` is no `float`.
    needs_double: bool,
}

impl Ranges {
    /// Takes the bytes at an offset in a block.
    #[inline]
    pub fn see(&mut self, element: Option<Element>, offset: u64, bytes: &[u8]) {
        if let Some(element) = element {
            self.bytes[element as usize] += bytes.len() as u64;
        }
        self.read::<2>(Int16, offset, bytes);
        self.read::<4>(Int32, offset, bytes);
        self.read::<8>(Int64, offset, bytes);
        self.read::<4>(Float, offset, bytes);
        self.read::<8>(Double, offset, bytes);
    }

    #[inline(always)]
    fn read<const SIZE: usize>(&mut self, element: Element, offset: u64, bytes: &[u8]) {
        let span = &mut self.spans[element as usize];
        if *span >> (4 * SIZE + 1) != 0 && (element != Double || self.needs_double) {
            return;
        }
        let aligned = bytes.get(offset.wrapping_neg() as usize % SIZE..).unwrap_or_default();
        for bits in aligned.as_chunks::<SIZE>().0.iter().map(|bytes| bits(bytes)) {
            let whole = match element {
                Float => whole(f32::from_bits(bits as u32).into()),
                Double => {
                    let number = f64::from_bits(bits);
                    self.needs_double |= f64::from(number as f32) != number;
                    whole(number)
                }
                _ => Some(element.signed(bits)),
            };
            *span |= whole.map_or(u64::MAX, |n| ((n ^ n >> 63) as u64) << 1 | u64::from(n < 0));
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.bytes.iter_mut().zip(other.bytes).for_each(|(sum, bytes)| *sum += bytes);
        self.spans.iter_mut().zip(other.spans).for_each(|(all, span)| *all |= span);
        self.needs_double |= other.needs_double;
    }

    /// The type of nearly all typed accesses. Compilers copy floating-point numbers as integers too.
    pub fn element(&self) -> Option<Element> {
        let of = |element: Element| self.bytes[element as usize];
        let agreeing = |element| match element {
            Float if of(Float) > 0 => of(Float) + of(Int32),
            Double if of(Double) > 0 => of(Double) + of(Int64),
            _ => of(element),
        };
        let best = Element::ALL.into_iter().max_by_key(|&element| agreeing(element))?;
        let all = self.bytes.iter().sum::<u64>();
        (all > 0 && agreeing(best) >= all - all / 100 * (100 - AGREEMENT)).then_some(best)
    }

    /// The smallest type that is smaller than the elements' and holds all their values exactly.
    pub fn narrower(&self) -> Option<String> {
        let element = self.element().filter(|&element| element != Int8)?;
        let span = self.spans[element as usize];
        let is_signed = span & 1 != 0;
        let needed = 64 - (span >> 1).leading_zeros() as usize + usize::from(is_signed);
        match [8, 16, 32].into_iter().find(|&bits| needed <= bits && bits < 8 * element.size()) {
            None | Some(32) if element == Double && !self.needs_double => Some("float".into()),
            bits => bits.map(|bits| format!("{}int{bits}", if is_signed { "" } else { "u" })),
        }
    }
}

/// A number as an integer, if it is one. Minus zero is not.
#[inline]
fn whole(number: f64) -> Option<i64> {
    Some(number as i64).filter(|&whole| (whole as f64).to_bits() == number.to_bits())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn narrower<const N: usize>(element: Element, values: &[[u8; N]]) -> Option<String> {
        let mut ranges = Ranges::default();
        values.iter().for_each(|value| ranges.see(Some(element), 0, value));
        ranges.narrower()
    }

    #[test]
    fn a_narrower_type_holds_every_value_to_the_last() {
        for (low, high, expected) in [
            (0, 255, Some("uint8")),
            (-1, 127, Some("int8")),
            (-128, 0, Some("int8")),
            (-1, 128, Some("int16")),
            (0, 256, Some("uint16")),
            (0, 65_535, Some("uint16")),
            (-1, 65_535, None),
            (65_536, 0, None),
        ] {
            let values = [low, high].map(i32::to_le_bytes);
            assert_eq!(narrower(Int32, &values).as_deref(), expected, "{low} {high}");
        }
        for (value, expected) in [
            (-3.0, Some("int8")),
            (0.5, Some("float")),
            (-0.0, Some("float")),
            (16_777_217.0, Some("uint32")),
            (0.1, None),
            (f64::NAN, None),
        ] {
            let values = [value, 1.0].map(f64::to_le_bytes);
            assert_eq!(narrower(Double, &values).as_deref(), expected, "{value}");
        }
    }
}
