//! Floating-point arithmetic as SSE does it, on any host.
//!
//! The host's arithmetic is right when MXCSR has its default modes and the result is a number.
//! Otherwise the result is computed in quadruple precision, rounded to odd so that no information
//! that matters is lost, and then rounded once more by MXCSR's rules.

use std::ops::{Add, Div, Mul, Neg, Sub};

use rustc_apfloat::{
    Float as Soft, FloatConvert, Round, Status, StatusAnd,
    ieee::{Double, Half, Quad, Single},
};

use crate::bits::Lane;

/// The control bits of MXCSR.
#[derive(Clone, Copy)]
pub struct Mode(pub u32);

const DENORMALS_ARE_ZERO: u32 = 1 << 6;
const ROUNDING: u32 = 3 << 13;
const FLUSH_TO_ZERO: u32 = 1 << 15;

impl Mode {
    /// The bits that are clear in the default modes.
    pub const SPECIAL: u32 = DENORMALS_ARE_ZERO | ROUNDING | FLUSH_TO_ZERO;

    #[inline(always)]
    pub fn is_default(self) -> bool {
        self.0 & Self::SPECIAL == 0
    }

    /// With the rounding that an immediate asks for, unless its bit 2 defers to MXCSR.
    #[inline(always)]
    pub fn overridden(self, imm: usize) -> Self {
        if imm & 4 == 0 { Self(self.0 & !ROUNDING | (imm as u32 & 3) << 13) } else { self }
    }

    #[inline(always)]
    pub fn truncating(self) -> Self {
        Self(self.0 | ROUNDING)
    }

    /// An operand as instructions see it.
    #[inline(always)]
    pub fn input<F: Float>(self, x: F) -> F {
        if self.0 & DENORMALS_ARE_ZERO != 0 && x.is_subnormal() { x.zeroed() } else { x }
    }

    #[inline(always)]
    fn rounding(self) -> Round {
        use Round::*;
        [NearestTiesToEven, TowardNegative, TowardPositive, TowardZero][(self.0 >> 13 & 3) as usize]
    }
}

/// `f32` or `f64`.
pub trait Float:
    Lane
    + PartialOrd
    + Into<f64>
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
{
    type Soft: Soft;
    const FRACTION_BITS: u32;
    const MIN_POSITIVE: f64;

    fn bits(self) -> u64;
    fn with_bits(bits: u64) -> Self;
    fn nearest(x: f64) -> Self;
    fn nearest_to_integer(x: i64) -> Self;
    fn narrow(x: Quad, mode: Mode) -> Self;
    fn is_nan(self) -> bool;
    fn is_subnormal(self) -> bool;
    fn sqrt(self) -> Self;
    fn mul_add(self, factor: Self, addend: Self) -> Self;

    /// Zero, with the same sign.
    #[inline(always)]
    fn zeroed(self) -> Self {
        Self::with_bits(self.bits() & 1 << (8 * Self::SIZE - 1))
    }

    /// The quiet form of a NaN.
    fn quieted(self) -> Self {
        Self::with_bits(self.bits() | 1 << (Self::FRACTION_BITS - 1))
    }
}

macro_rules! float {
    ($($type:ident: $soft:ty),*) => {$(
        impl Float for $type {
            type Soft = $soft;
            const FRACTION_BITS: u32 = $type::MANTISSA_DIGITS - 1;
            const MIN_POSITIVE: f64 = $type::MIN_POSITIVE as f64;

            #[inline(always)]
            fn bits(self) -> u64 { self.to_bits().into() }
            #[inline(always)]
            fn with_bits(bits: u64) -> Self { Self::from_bits(bits as _) }
            #[inline(always)]
            fn nearest(x: f64) -> Self { x as Self }
            #[inline(always)]
            fn nearest_to_integer(x: i64) -> Self { x as Self }
            fn narrow(x: Quad, mode: Mode) -> Self { Self::with_bits(narrow::<$soft>(x, mode)) }
            #[inline(always)]
            fn is_nan(self) -> bool { self.is_nan() }
            #[inline(always)]
            fn is_subnormal(self) -> bool { self.is_subnormal() }
            #[inline(always)]
            fn sqrt(self) -> Self { self.sqrt() }
            #[inline(always)]
            fn mul_add(self, factor: Self, addend: Self) -> Self { self.mul_add(factor, addend) }
        }
    )*};
}

float!(f32: Single, f64: Double);

/// An operation and its operands, in the order in which a NaN among them wins.
#[derive(Clone, Copy)]
pub enum Operation<F> {
    Add(F, F),
    Subtract(F, F),
    Multiply(F, F),
    Divide(F, F),
    Root(F),
    /// Two factors and an addend, and whether the product and the addend are negated.
    Fused(F, F, F, [bool; 2]),
}

impl<F: Float> Operation<F> {
    /// The host's result.
    #[inline(always)]
    pub fn quick(self) -> F {
        let negate = |x: F, negated| if negated { -x } else { x };
        match self {
            Self::Add(a, b) => a + b,
            Self::Subtract(a, b) => a - b,
            Self::Multiply(a, b) => a * b,
            Self::Divide(a, b) => a / b,
            Self::Root(a) => a.sqrt(),
            Self::Fused(a, b, c, [product, addend]) => {
                negate(a, product).mul_add(b, negate(c, addend))
            }
        }
    }

    /// The result in any mode, for any operands.
    #[inline(never)]
    pub fn careful(mut self, mode: Mode) -> F {
        let operands: &mut [&mut F] = match &mut self {
            Self::Add(a, b) | Self::Subtract(a, b) | Self::Multiply(a, b) | Self::Divide(a, b) => {
                &mut [a, b]
            }
            Self::Root(a) => &mut [a],
            Self::Fused(a, b, c, _) => &mut [a, b, c],
        };
        for operand in operands {
            if operand.is_nan() {
                return operand.quieted();
            }
            **operand = mode.input(**operand);
        }
        let quick = self.quick();
        if quick.is_nan() {
            return F::with_bits((-F::Soft::NAN).to_bits() as u64);
        }
        let magnitude = quick.into().abs();
        if mode.0 & ROUNDING == 0 && (magnitude > F::MIN_POSITIVE || magnitude == 0.0) {
            return quick;
        }
        let truncated = self.quadruple(Round::TowardZero);
        let result = if truncated.status.contains(Status::INEXACT) {
            Quad::from_bits(truncated.value.to_bits() | 1)
        } else {
            // The rounding decides the sign of an exact zero.
            self.quadruple(mode.rounding()).value
        };
        F::narrow(result, mode)
    }

    fn quadruple(self, round: Round) -> StatusAnd<Quad> {
        let negate = |x: F, negated| widen(if negated { -x } else { x });
        match self {
            Self::Add(a, b) => widen(a).add_r(widen(b), round),
            Self::Subtract(a, b) => widen(a).sub_r(widen(b), round),
            Self::Multiply(a, b) => widen(a).mul_r(widen(b), round),
            Self::Divide(a, b) => widen(a).div_r(widen(b), round),
            Self::Fused(a, b, c, [product, addend]) => {
                // The product of two doubles is exact in quadruple precision.
                (negate(a, product) * widen(b)).value.add_r(negate(c, addend), round)
            }
            Self::Root(a) => {
                // The true root is never halfway, so it is enough to know on which side it lies.
                let root = widen(a.sqrt());
                Status::OK.and(match (root * root).value {
                    square if square < widen(a) => root.next_up().value,
                    square if square > widen(a) => root.next_down().value,
                    _ => root,
                })
            }
        }
    }
}

fn widen(x: impl Float) -> Quad {
    Double::from_bits(x.into().to_bits().into()).convert(&mut false).value
}

/// The bits of a number, rounded to a smaller format.
fn narrow<S: Soft>(x: Quad, mode: Mode) -> u64
where
    Quad: FloatConvert<S>,
{
    let round = |x: Quad| -> S { x.convert_r(mode.rounding(), &mut false).value };
    // A result is tiny if it would be even with no lower limit on the exponent.
    let is_tiny = || round(x.scalbn(1)).abs() < S::smallest_normalized().scalbn(1);
    let flushed = mode.0 & FLUSH_TO_ZERO != 0 && is_tiny();
    if flushed { S::ZERO.copy_sign(round(x)) } else { round(x) }.to_bits() as u64
}

/// A NaN in another format, each given as its size and that of its fraction, in bits.
fn convert_nan(nan: u64, from: (u32, u32), to: (u32, u32)) -> u64 {
    let sign = nan >> (from.0 - 1) << (to.0 - 1);
    let exponent_and_quiet_bit = (1 << (to.0 - 1)) - (1 << (to.1 - 1));
    sign | exponent_and_quiet_bit | nan << (64 - from.1) >> (64 - to.1)
}

const HALF_FORMAT: (u32, u32) = (16, 10);

fn format<F: Float>() -> (u32, u32) {
    (8 * F::SIZE as u32, F::FRACTION_BITS)
}

#[inline(always)]
pub fn convert<F: Float, T: Float>(x: F, mode: Mode) -> T {
    if x.is_nan() {
        T::with_bits(convert_nan(x.bits(), format::<F>(), format::<T>()))
    } else if mode.is_default() || T::SIZE > F::SIZE {
        T::nearest(mode.input(x).into())
    } else {
        T::narrow(widen(mode.input(x)), mode)
    }
}

/// No mode applies.
pub fn from_half(bits: u16) -> f32 {
    let half = Half::from_bits(bits.into());
    let single: Single = half.convert(&mut false).value;
    f32::with_bits(match half.is_nan() {
        true => convert_nan(bits.into(), HALF_FORMAT, format::<f32>()),
        false => single.to_bits() as u64,
    })
}

/// Tiny results are never flushed.
pub fn to_half(x: f32, mode: Mode) -> u16 {
    (match x.is_nan() {
        true => convert_nan(x.bits(), format::<f32>(), HALF_FORMAT),
        false => narrow::<Half>(widen(mode.input(x)), Mode(mode.0 & !FLUSH_TO_ZERO)),
    }) as u16
}

#[inline(always)]
pub fn from_integer<F: Float>(x: i64, mode: Mode) -> F {
    match mode.0 & ROUNDING {
        0 => F::nearest_to_integer(x),
        _ => F::narrow(Quad::from_i128(x.into()).value, mode),
    }
}

/// Rounds to an integer of `bits` bits. What does not fit gives the most negative one.
#[inline(always)]
pub fn to_integer<F: Float>(bits: u32, x: F, mode: Mode) -> i64 {
    let (x, lowest) = (mode.input(x).into(), -1i64 << (bits - 1));
    // The cast truncates by itself.
    let x = if mode.0 & ROUNDING == ROUNDING { x } else { round(x, mode) };
    if x.abs() < -(lowest as f64) { x as i64 } else { lowest }
}

/// Rounds to a whole number.
#[inline(always)]
pub fn round<F: Float>(x: F, mode: Mode) -> F {
    if x.is_nan() {
        return x.quieted();
    }
    let x: f64 = mode.input(x).into();
    F::nearest(match mode.rounding() {
        Round::TowardNegative => x.floor(),
        Round::TowardPositive => x.ceil(),
        Round::TowardZero => x.trunc(),
        _ => x.round_ties_even(),
    })
}
