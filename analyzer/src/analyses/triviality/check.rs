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

/// Finds the floating-point lanes of a word that are 0 or 1, whatever their signs.
#[derive(Clone, Copy)]
struct Sieve {
    /// The sign bit of each lane, its other bits, and what those are for 1.
    signs: u64,
    magnitudes: u64,
    ones: u64,
}

impl Sieve {
    const HALVES: u64 = 1 << 32 | 1;
    const DOUBLE: Self = Self::new(1 << 63, 1_f64.to_bits(), 1);
    const SINGLE: Self = Self::new(1 << 31, 1_f32.to_bits() as u64, 1);
    const SINGLES: Self = Self::new(1 << 31, 1_f32.to_bits() as u64, Self::HALVES);

    /// `lanes` has the lowest bit of each.
    const fn new(sign: u64, one: u64, lanes: u64) -> Self {
        Self { signs: sign * lanes, magnitudes: (sign - 1) * lanes, ones: one * lanes }
    }

    /// Sets the sign bit of each lane that is neither. Adding all ones carries into that unless the
    /// lane is zero.
    #[inline(always)]
    fn others(self, word: u64) -> u64 {
        let magnitudes = word & self.magnitudes;
        (magnitudes + self.magnitudes) & ((magnitudes ^ self.ones) + self.magnitudes)
    }
}

/// Any rule, lane by lane.
pub struct Lanes<'a> {
    pub rule: &'a Rule,
    /// For each operand: the offset of its first word, if it is in a register.
    offsets: [Option<u8>; 3],
    probe: Probe,
    /// The greatest difference at which a floating-point value still matches.
    tolerance: f64,
    /// None unless only exact floating-point values match.
    exact: Option<Sieve>,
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
        let exact = match (rule.lane, rule.lanes) {
            _ if tolerance > 0.0 => None,
            (Lane::Float(4), 1) => Some(Sieve::SINGLE),
            (Lane::Float(4), _) => Some(Sieve::SINGLES),
            (Lane::Float(_), _) => Some(Sieve::DOUBLE),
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
        let Some(sieve) = self.exact else { return true };
        let mut others = [u64::MAX; 4];
        let mut sift =
            |words: Words| others = std::array::from_fn(|at| others[at] & sieve.others(words[at]));
        let (fours, rest) = registers[self.vectors.0.into()..self.vectors.1.into()].as_chunks();
        fours.iter().for_each(|&four| sift(four));
        rest.iter().for_each(|&word| sift([word; 4]));
        match memory.as_chunks() {
            (&[a, b, c, d], []) => sift([a, b, c, d].map(u64::from_le_bytes)),
            (words, []) => words.iter().for_each(|&word| sift([u64::from_le_bytes(word); 4])),
            (_, &[a, b, c, d]) => {
                sift([u64::from(u32::from_le_bytes([a, b, c, d])) * Sieve::HALVES; 4])
            }
            _ => return true,
        }
        others.into_iter().fold(sieve.signs, |all, others| all & others) != sieve.signs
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
