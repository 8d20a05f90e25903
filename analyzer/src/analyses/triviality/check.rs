//! Tests a rule's conditions on the operands of one execution.

use iced_x86::Register;

use super::rule::{Condition, Guard, Held, Lane, MAX_CONDITIONS, Operand, Rule, Value};
use crate::events::Probe;

/// The bytes of an operand, lowest word first. Those past its size are arbitrary.
pub type Words = [u64; 4];

/// Where an operand's first word is among those that a probe read.
fn offset(register: Register, probe: Probe) -> usize {
    if register.is_gpr() {
        probe.general_offset(register.full_register().number())
    } else {
        probe.vector_offset(register.number())
    }
}

/// A rule with one integer lane. Most checked operations are such, and whether they are trivial is
/// hard to predict, so this finds out without a branch.
pub struct Scalar {
    /// For each of two operands: the offset of its word, the bits that count, and the two values that
    /// it is compared with. An operand in memory has no offset.
    operands: [(Option<u8>, u64, [u64; 2]); 2],
    /// By the set of comparisons that were equal.
    held: [Held; 16],
}

impl Scalar {
    pub fn new(rule: &Rule, probe: Probe) -> Option<Self> {
        let (Lane::Integer(size), 1) = (rule.lane, rule.lanes) else { return None };
        let operand = |index: usize| {
            let is_last = index + 1 == rule.operands.len();
            let mask = rule.count_mask.filter(|_| is_last).unwrap_or(u64::MAX >> (64 - 8 * size));
            let (offset, mask) = match *rule.operands.get(index).unwrap_or(&Operand::Immediate) {
                Operand::Register(register) => {
                    (Some(offset(register, probe) as u8), mask << shift(register))
                }
                Operand::Memory | Operand::Immediate => (None, mask),
                Operand::Pair(..) => return None,
            };
            let conditions = rule.conditions.iter().filter(|c| c.operand == index);
            let mut values = conditions.map(|condition| condition.value.bits(mask));
            Some((offset, mask, std::array::from_fn(|_| values.next().unwrap_or(0))))
        };
        let bit = |number: usize| {
            let operand = rule.conditions[number].operand;
            2 * operand + rule.conditions[..number].iter().filter(|c| c.operand == operand).count()
        };
        let holds =
            |equal: usize, number| number < rule.conditions.len() && equal >> bit(number) & 1 != 0;
        let held = |equal| rule.held(&std::array::from_fn(|number| holds(equal, number).into()));
        Some(Self { operands: [operand(0)?, operand(1)?], held: std::array::from_fn(held) })
    }

    #[inline(always)]
    pub fn check(&self, registers: &[u64], memory: u64) -> Held {
        let compare = |&(offset, mask, values): &(Option<u8>, u64, [u64; 2])| {
            let word = offset.map_or(memory, |offset| registers[usize::from(offset)]) & mask;
            usize::from(word == values[0]) | usize::from(word == values[1]) << 1
        };
        self.held[compare(&self.operands[0]) | compare(&self.operands[1]) << 2]
    }
}

fn shift(register: Register) -> u32 {
    if (Register::AH..=Register::BH).contains(&register) { 8 } else { 0 }
}

/// Any rule, lane by lane.
pub struct Lanes<'a> {
    pub rule: &'a Rule,
    /// For each operand: the offset of its first word, if it is in a register.
    offsets: [Option<u8>; 3],
    probe: Probe,
    /// The greatest difference at which a floating-point value still matches.
    tolerance: f64,
    /// For each lane in a word: its bits but the sign, and what they are for 1. None unless only exact
    /// floating-point values match.
    exact: Option<[(u64, u64); 2]>,
    /// Where the vectors lie among the probe's words.
    vectors: (u8, u8),
    test: fn(&Self, &[Words; 3]) -> [u32; MAX_CONDITIONS],
}

impl<'a> Lanes<'a> {
    pub fn new(rule: &'a Rule, probe: Probe, tolerance: f64) -> Self {
        let offsets = std::array::from_fn(|index| match rule.operands.get(index)? {
            Operand::Register(register) => Some(offset(*register, probe) as u8),
            _ => None,
        });
        let test = match (rule.lane, rule.lanes) {
            (Lane::Float(4), 1) => Self::floats::<4, 1>,
            (Lane::Float(4), _) => Self::floats::<4, 8>,
            (Lane::Float(_), 1) => Self::floats::<8, 1>,
            (Lane::Float(_), _) => Self::floats::<8, 4>,
            (Lane::Integer(_), 1) => Self::division,
            (Lane::Integer(1), _) => Self::integers::<1, 32>,
            (Lane::Integer(2), _) => Self::integers::<2, 16>,
            (Lane::Integer(4), _) => Self::integers::<4, 8>,
            (Lane::Integer(_), _) => Self::integers::<8, 4>,
        };
        let single = (u64::from(u32::MAX >> 1), u64::from(1_f32.to_bits()));
        let exact = match (rule.lane, rule.lanes) {
            _ if tolerance > 0.0 => None,
            (Lane::Float(4), 1) => Some([single; 2]),
            (Lane::Float(4), _) => Some([single, (single.0 << 32, single.1 << 32)]),
            (Lane::Float(_), _) => Some([(u64::MAX >> 1, 1_f64.to_bits()); 2]),
            (Lane::Integer(_), _) => None,
        };
        let vectors = (probe.vector_offset(0) as u8, probe.words() as u8);
        let tolerance = tolerance.next_down().max(0.0);
        Self { rule, offsets, probe, tolerance, exact, vectors, test }
    }

    /// A quick test for a 0 or 1 in any lane, which lets most floating-point data pass. `memory` has
    /// the bytes of the operand in memory, if there is one.
    #[inline(always)]
    pub fn may_hold(&self, registers: &[u64], memory: &[u8]) -> bool {
        let Some([low, high]) = self.exact else { return true };
        let lane = |word: u64, (bits, one): (u64, u64)| (word & bits == 0) | (word & bits == one);
        let has_one = |found: bool, word: u64| found | lane(word, low) | lane(word, high);
        let (fours, rest) =
            registers[self.vectors.0.into()..self.vectors.1.into()].as_chunks::<4>();
        let found =
            fours.iter().fold(false, |found, four| four.iter().copied().fold(found, has_one));
        let found = rest.iter().copied().fold(found, has_one);
        match memory.as_chunks() {
            (&[a, b, c, d], []) => {
                [a, b, c, d].map(u64::from_le_bytes).into_iter().fold(found, has_one)
            }
            (words, []) => words.iter().copied().map(u64::from_le_bytes).fold(found, has_one),
            (_, single) => {
                single.try_into().map_or(true, |s| found | lane(u32::from_le_bytes(s).into(), low))
            }
        }
    }

    /// The lanes in which each condition holds.
    #[inline(never)]
    pub fn check(&self, registers: &[u64], memory: &Words) -> [u32; MAX_CONDITIONS] {
        let mut operands = [*memory; 3];
        for (words, offset) in operands.iter_mut().zip(self.offsets) {
            if let Some(rest) = offset.map(|offset| &registers[offset.into()..]) {
                *words = std::array::from_fn(|word| *rest.get(word).unwrap_or(&0));
            }
        }
        if let Operand::Pair(high, low) = self.rule.operands[0] {
            let value = |register| registers[offset(register, self.probe)] >> shift(register);
            operands[0][0] = value(high) | value(low);
            if let Operand::Register(divisor) = self.rule.operands[1] {
                operands[1][0] = value(divisor);
            }
        }
        let all = u32::MAX >> (32 - self.rule.lanes);
        (self.test)(self, &operands).map(|mask| mask & all)
    }

    #[inline]
    fn each_condition(&self, test: impl Fn(&Condition) -> u32) -> [u32; MAX_CONDITIONS] {
        let mut masks = [0; _];
        masks.iter_mut().zip(&self.rule.conditions).for_each(|(mask, c)| *mask = test(c));
        masks
    }

    fn division(&self, operands: &[Words; 3]) -> [u32; MAX_CONDITIONS] {
        let (Lane::Integer(size) | Lane::Float(size)) = self.rule.lane;
        let mask = u64::MAX >> (64 - 8 * size);
        self.each_condition(|c| (operands[c.operand][0] & mask == c.value.bits(mask)).into())
    }

    fn integers<const SIZE: usize, const N: usize>(
        &self,
        operands: &[Words; 3],
    ) -> [u32; MAX_CONDITIONS] {
        let mask = u64::MAX >> (64 - 8 * SIZE) >> if self.rule.low_halves { 32 } else { 0 };
        self.each_condition(|condition| {
            let words = &operands[condition.operand];
            if self.rule.one_count && condition.operand == 1 {
                return if words[0] == 0 { u32::MAX } else { 0 };
            }
            lanes_where::<N>(|lane| bits::<SIZE>(words, lane) & mask == condition.value.bits(mask))
        })
    }

    fn floats<const SIZE: usize, const N: usize>(
        &self,
        operands: &[Words; 3],
    ) -> [u32; MAX_CONDITIONS] {
        let value = |operand: usize, lane| match bits::<SIZE>(&operands[operand], lane) {
            bits if SIZE == 4 => f32::from_bits(bits as u32).into(),
            bits => f64::from_bits(bits),
        };
        let is = |operand, lane, constant: f64| {
            (value(operand, lane) - constant).abs() <= self.tolerance
        };
        self.each_condition(|&Condition { operand, value: constant, guard, .. }| {
            let constant = if constant == Value::One { 1.0 } else { 0.0 };
            let matches = lanes_where::<N>(|lane| is(operand, lane, constant));
            let invalid = |a, b, lane| is(a, lane, 0.0) && !value(b, lane).is_finite();
            matches
                & match guard {
                    _ if matches == 0 => 0,
                    Guard::Always => matches,
                    Guard::Finite(other) => lanes_where::<N>(|lane| value(other, lane).is_finite()),
                    Guard::Divides(other) => {
                        lanes_where::<N>(|lane| value(other, lane).abs() > self.tolerance)
                    }
                    Guard::Positive(other) => lanes_where::<N>(|lane| value(other, lane) > 0.0),
                    Guard::SoundProduct => {
                        lanes_where::<N>(|lane| !invalid(0, 1, lane) && !invalid(1, 0, lane))
                    }
                }
        })
    }
}

/// A lane in the low bits of a word.
#[inline]
fn bits<const SIZE: usize>(words: &Words, lane: usize) -> u64 {
    words[lane * SIZE / 8] >> (8 * (lane * SIZE % 8))
}

#[inline]
fn lanes_where<const N: usize>(test: impl Fn(usize) -> bool) -> u32 {
    (0..N).fold(0, |mask, lane| mask | u32::from(test(lane)) << lane)
}
