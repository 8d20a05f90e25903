//! Floating-point arithmetic, comparisons and conversions.

use std::cmp::Ordering;

use iced_x86::EncodingKind;

use super::{
    Model, Row, rows,
    vector::{custom, inspect},
};
use crate::{
    AccessKind::Store,
    Machine,
    bits::{Lane, build, signed, with},
    float::{
        Float, Mode,
        Operation::{self, Add, Divide, Fused, Multiply, Root, Subtract},
        convert, from_half, from_integer, round, to_half, to_integer,
    },
    lower::Lowering,
    machine::Flags,
    op::{Handler, Op, Rest, Width, handler, next, specialise},
};

/// The handler for an [`Operation`] on each of `$lanes` lanes, from the same half of `a`, `b` and
/// `c`. It leaves special modes and NaNs to a second handler, and so needs no stack frame.
macro_rules! operations {
    ($type:ty, $lanes:expr, $rest_from:expr, |$a:pat_param, $b:pat_param, $c:pat_param, $i:pat_param| $body:expr) => {{
        #[inline(always)]
        fn operation(m: &Machine, op: &Op, lane: usize) -> Operation<$type> {
            let source = |slot: usize| m.half(op.slots[slot], lane * <$type>::SIZE / 16);
            let ($a, $b, $c) = (&source(1), &source(2), &source(3));
            let $i = lane % (16 / <$type>::SIZE);
            $body
        }
        #[inline(never)]
        fn careful(m: &mut Machine, op: &Op, rest: Rest) {
            let mode = Mode(m.mxcsr);
            let lanes = std::array::from_fn(|lane| operation(m, op, lane).careful(mode));
            set_lanes::<$type, { $lanes }>(m, op, $rest_from, lanes);
            next(m, rest)
        }
        fn quick(m: &mut Machine, op: &Op, rest: Rest) {
            let lanes: [$type; $lanes] = std::array::from_fn(|lane| operation(m, op, lane).quick());
            if !Mode(m.mxcsr).is_default() || lanes.iter().fold(false, |any, x| any | x.is_nan()) {
                return careful(m, op, rest);
            }
            set_lanes(m, op, $rest_from, lanes);
            next(m, rest)
        }
        quick as Handler
    }};
}

/// [`operations`] for all lanes of the instruction's width.
macro_rules! all_lanes {
    ($l:ident, $type:ty, $($operation:tt)*) => {
        specialise!(SIZE: usize = $l.bits(0) as usize / 8, [16, 32], {
            operations!($type, SIZE / <$type>::SIZE, 0, $($operation)*)
        })
    };
}

/// An [`Operation`] on each pair of lanes.
macro_rules! packed {
    ($type:ty, |$a:pat_param, $b:pat_param| $body:expr) => {
        packed!($type, |$a, $b, _| $body)
    };
    ($type:ty, |$a:pat_param, $b:pat_param, $i:pat_param| $body:expr) => {
        |l| {
            let run = all_lanes!(l, $type, |a, b, _, i| {
                let ($a, $b, $i) = (<$type>::at(a, i), <$type>::at(b, i), i);
                $body
            });
            l.vector(run, Store)
        }
    };
}

/// An [`Operation`] on the lowest lanes. The others come from `a`.
macro_rules! scalar {
    ($type:ty, |$a:pat_param, $b:pat_param| $body:expr) => {
        |l| {
            let run = operations!($type, 1, 1, |a, b, _, _| {
                let ($a, $b) = (<$type>::at(a, 0), <$type>::at(b, 0));
                $body
            });
            l.vector(run, Store)
        }
    };
}

/// The lowest lane is a function of the lowest lanes, and the others come from `a`.
macro_rules! lowest {
    ($type:ty, |$a:pat_param, $b:pat_param, $mode:pat_param, $imm:pat_param| $body:expr) => {
        custom!(|m, op| {
            let a = m.half(op.slots[1], 0);
            let ($a, $b) = (<$type>::at(&a, 0), <$type>::at(m.vector(op.slots[2]), 0));
            let ($mode, $imm) = (Mode(m.mxcsr), op.imm as usize);
            m.set_vector(op.slots[0], op.width, &with(a, 0, $body))
        })
    };
}

/// Each lane is a function of the same lanes.
macro_rules! each {
    ($type:ty, |$a:pat_param, $b:pat_param, $mode:pat_param, $imm:pat_param| $body:expr) => {
        custom!(|m, op| m.set_halves(op, |m, half| build(|i| {
            let lane = |slot: usize| <$type>::at(&m.half(op.slots[slot], half), i);
            let ($a, $b, $mode, $imm) = (lane(1), lane(2), Mode(m.mxcsr), op.imm as usize);
            $body
        })))
    };
}

/// An [`Operation`] on neighbouring lanes: those of `a`, then those of `b`.
macro_rules! horizontal {
    ($type:ty, $operation:ident) => {
        |l| {
            let run = all_lanes!(l, $type, |a, b, _, i| {
                let lane = |i| <$type>::at([*a, *b].as_flattened(), i);
                $operation(lane(2 * i), lane(2 * i + 1))
            });
            l.vector(run, Store)
        }
    };
}

/// A fused multiply-add, by the signs of the product and of the addend in even and odd lanes.
/// Its row lists the forms 132, 213 and 231 in that order.
macro_rules! fused {
    ($type:ty, $product:tt, $even:tt, $odd:tt) => {
        |l| {
            let run = all_lanes!(l, $type, |a, b, c, i| {
                let addend = if i % 2 == 0 { negates!($even) } else { negates!($odd) };
                Fused(Lane::at(a, i), Lane::at(b, i), Lane::at(c, i), [negates!($product), addend])
            });
            lower_fused(l, run)
        }
    };
    ($type:ty, $product:tt, $addend:tt) => {
        |l| {
            let run = operations!($type, 1, 0, |a, b, c, _| {
                let signs = [negates!($product), negates!($addend)];
                Fused(Lane::at(a, 0), Lane::at(b, 0), Lane::at(c, 0), signs)
            });
            lower_fused(l, run)
        }
    };
}

macro_rules! negates {
    (+) => {
        false
    };
    (-) => {
        true
    };
}

/// Converts as many lanes as the wider of the two types fits in the vector, and clears the rest.
macro_rules! conversion {
    ($from:ty => $to:ty, |$x:ident, $mode:pat_param, $imm:pat_param| $body:expr) => {
        custom!(|m, op| {
            let (b, mut result) = (m.vector(op.slots[2]), [0; 32]);
            for i in 0..op.vector_size() / <$from>::SIZE.max(<$to>::SIZE) {
                let ($x, $mode, $imm) = (<$from>::at(b, i), Mode(m.mxcsr), op.imm as usize);
                <$to>::put($body, &mut result, i);
            }
            m.set_vector(op.slots[0], op.width, &result)
        })
    };
}

macro_rules! from_general {
    ($type:ty) => {
        |l| l.mixed(specialise!(BITS: u32 = l.bits(l.places() - 1), [32, 64], handler!(|m, op| {
            let x: $type = from_integer(signed(BITS, m.get(64, op.slots[2])), Mode(m.mxcsr));
            m.set_vector(op.slots[0], op.width, &with(m.half(op.slots[1], 0), 0, x))
        })))
    };
}

macro_rules! to_general {
    ($type:ty, $adjust:expr) => {
        |l| l.vector(specialise!(BITS: u32 = l.bits(0), [32, 64], handler!(|m, op| {
            let x = <$type>::at(m.vector(op.slots[2]), 0);
            m.set(BITS, op.slots[0], to_integer(BITS, x, $adjust(Mode(m.mxcsr))) as u64)
        })), Store)
    };
}

macro_rules! compare_to_flags {
    ($type:ty) => {
        inspect!(|m, op, a, b| {
            let (a, b) =
                (Mode(m.mxcsr).input(<$type>::at(a, 0)), Mode(m.mxcsr).input(<$type>::at(b, 0)));
            let unordered = a.is_nan() | b.is_nan();
            m.flags = Flags::new(unordered | (a == b), unordered, unordered | (a < b));
        })
    };
}

pub const ROWS: &[Row] = rows! {
    Addps | Vaddps => packed!(f32, |a, b| Add(a, b)),
    Addpd | Vaddpd => packed!(f64, |a, b| Add(a, b)),
    Addss | Vaddss => scalar!(f32, |a, b| Add(a, b)),
    Addsd | Vaddsd => scalar!(f64, |a, b| Add(a, b)),
    Subps | Vsubps => packed!(f32, |a, b| Subtract(a, b)),
    Subpd | Vsubpd => packed!(f64, |a, b| Subtract(a, b)),
    Subss | Vsubss => scalar!(f32, |a, b| Subtract(a, b)),
    Subsd | Vsubsd => scalar!(f64, |a, b| Subtract(a, b)),
    Mulps | Vmulps => packed!(f32, |a, b| Multiply(a, b)),
    Mulpd | Vmulpd => packed!(f64, |a, b| Multiply(a, b)),
    Mulss | Vmulss => scalar!(f32, |a, b| Multiply(a, b)),
    Mulsd | Vmulsd => scalar!(f64, |a, b| Multiply(a, b)),
    Divps | Vdivps => packed!(f32, |a, b| Divide(a, b)),
    Divpd | Vdivpd => packed!(f64, |a, b| Divide(a, b)),
    Divss | Vdivss => scalar!(f32, |a, b| Divide(a, b)),
    Divsd | Vdivsd => scalar!(f64, |a, b| Divide(a, b)),
    Sqrtps | Vsqrtps => packed!(f32, |_, b| Root(b)),
    Sqrtpd | Vsqrtpd => packed!(f64, |_, b| Root(b)),
    Sqrtss | Vsqrtss => scalar!(f32, |_, b| Root(b)),
    Sqrtsd | Vsqrtsd => scalar!(f64, |_, b| Root(b)),
    Haddps | Vhaddps => horizontal!(f32, Add),
    Haddpd | Vhaddpd => horizontal!(f64, Add),
    Hsubps | Vhsubps => horizontal!(f32, Subtract),
    Hsubpd | Vhsubpd => horizontal!(f64, Subtract),
    Addsubps | Vaddsubps => packed!(f32, |a, b, i| if i % 2 == 0 { Subtract(a, b) } else { Add(a, b) }),
    Addsubpd | Vaddsubpd => packed!(f64, |a, b, i| if i % 2 == 0 { Subtract(a, b) } else { Add(a, b) }),

    Minps | Vminps => each!(f32, |a, b, mode, _| extreme(a, b, mode, PartialOrd::lt)),
    Minpd | Vminpd => each!(f64, |a, b, mode, _| extreme(a, b, mode, PartialOrd::lt)),
    Minss | Vminss => lowest!(f32, |a, b, mode, _| extreme(a, b, mode, PartialOrd::lt)),
    Minsd | Vminsd => lowest!(f64, |a, b, mode, _| extreme(a, b, mode, PartialOrd::lt)),
    Maxps | Vmaxps => each!(f32, |a, b, mode, _| extreme(a, b, mode, PartialOrd::gt)),
    Maxpd | Vmaxpd => each!(f64, |a, b, mode, _| extreme(a, b, mode, PartialOrd::gt)),
    Maxss | Vmaxss => lowest!(f32, |a, b, mode, _| extreme(a, b, mode, PartialOrd::gt)),
    Maxsd | Vmaxsd => lowest!(f64, |a, b, mode, _| extreme(a, b, mode, PartialOrd::gt)),
    Roundps | Vroundps => each!(f32, |_, b, mode, imm| round(b, mode.overridden(imm))),
    Roundpd | Vroundpd => each!(f64, |_, b, mode, imm| round(b, mode.overridden(imm))),
    Roundss | Vroundss => lowest!(f32, |_, b, mode, imm| round(b, mode.overridden(imm))),
    Roundsd | Vroundsd => lowest!(f64, |_, b, mode, imm| round(b, mode.overridden(imm))),

    Cmpps | Vcmpps => |l| lower_predicate(l, each!(f32, |a, b, mode, imm| predicate(a, b, mode, imm))),
    Cmppd | Vcmppd => |l| lower_predicate(l, each!(f64, |a, b, mode, imm| predicate(a, b, mode, imm))),
    Cmpss | Vcmpss => |l| lower_predicate(l, lowest!(f32, |a, b, mode, imm| predicate(a, b, mode, imm))),
    Cmpsd | Vcmpsd => |l| lower_predicate(l, lowest!(f64, |a, b, mode, imm| predicate(a, b, mode, imm))),
    Comiss | Vcomiss | Ucomiss | Vucomiss => compare_to_flags!(f32),
    Comisd | Vcomisd | Ucomisd | Vucomisd => compare_to_flags!(f64),

    Cvtss2sd | Vcvtss2sd => lowest!(f32, |_, b, mode, _| convert::<_, f64>(b, mode)),
    Cvtsd2ss | Vcvtsd2ss => lowest!(f64, |_, b, mode, _| convert::<_, f32>(b, mode)),
    Cvtsi2ss | Vcvtsi2ss => from_general!(f32),
    Cvtsi2sd | Vcvtsi2sd => from_general!(f64),
    Cvtss2si | Vcvtss2si => to_general!(f32, std::convert::identity),
    Cvtsd2si | Vcvtsd2si => to_general!(f64, std::convert::identity),
    Cvttss2si | Vcvttss2si => to_general!(f32, Mode::truncating),
    Cvttsd2si | Vcvttsd2si => to_general!(f64, Mode::truncating),
    Cvtps2pd | Vcvtps2pd => conversion!(f32 => f64, |x, mode, _| convert(x, mode)),
    Cvtpd2ps | Vcvtpd2ps => conversion!(f64 => f32, |x, mode, _| convert(x, mode)),
    Cvtdq2ps | Vcvtdq2ps => conversion!(i32 => f32, |x, mode, _| from_integer(x.into(), mode)),
    Cvtdq2pd | Vcvtdq2pd => conversion!(i32 => f64, |x, _, _| x.into()),
    Cvtps2dq | Vcvtps2dq => conversion!(f32 => i32, |x, mode, _| to_integer(32, x, mode) as i32),
    Cvtpd2dq | Vcvtpd2dq => conversion!(f64 => i32, |x, mode, _| to_integer(32, x, mode) as i32),
    Cvttps2dq | Vcvttps2dq => conversion!(f32 => i32, |x, mode, _| to_integer(32, x, mode.truncating()) as i32),
    Cvttpd2dq | Vcvttpd2dq => conversion!(f64 => i32, |x, mode, _| to_integer(32, x, mode.truncating()) as i32),
    Vcvtph2ps => conversion!(u16 => f32, |x, _, _| from_half(x)),
    Vcvtps2ph => conversion!(f32 => u16, |x, mode, imm| to_half(x, mode.overridden(imm))),

    Vfmadd132ps | Vfmadd213ps | Vfmadd231ps => fused!(f32, +, +, +),
    Vfmadd132pd | Vfmadd213pd | Vfmadd231pd => fused!(f64, +, +, +),
    Vfmadd132ss | Vfmadd213ss | Vfmadd231ss => fused!(f32, +, +),
    Vfmadd132sd | Vfmadd213sd | Vfmadd231sd => fused!(f64, +, +),
    Vfmsub132ps | Vfmsub213ps | Vfmsub231ps => fused!(f32, +, -, -),
    Vfmsub132pd | Vfmsub213pd | Vfmsub231pd => fused!(f64, +, -, -),
    Vfmsub132ss | Vfmsub213ss | Vfmsub231ss => fused!(f32, +, -),
    Vfmsub132sd | Vfmsub213sd | Vfmsub231sd => fused!(f64, +, -),
    Vfnmadd132ps | Vfnmadd213ps | Vfnmadd231ps => fused!(f32, -, +, +),
    Vfnmadd132pd | Vfnmadd213pd | Vfnmadd231pd => fused!(f64, -, +, +),
    Vfnmadd132ss | Vfnmadd213ss | Vfnmadd231ss => fused!(f32, -, +),
    Vfnmadd132sd | Vfnmadd213sd | Vfnmadd231sd => fused!(f64, -, +),
    Vfnmsub132ps | Vfnmsub213ps | Vfnmsub231ps => fused!(f32, -, -, -),
    Vfnmsub132pd | Vfnmsub213pd | Vfnmsub231pd => fused!(f64, -, -, -),
    Vfnmsub132ss | Vfnmsub213ss | Vfnmsub231ss => fused!(f32, -, -),
    Vfnmsub132sd | Vfnmsub213sd | Vfnmsub231sd => fused!(f64, -, -),
    Vfmaddsub132ps | Vfmaddsub213ps | Vfmaddsub231ps => fused!(f32, +, -, +),
    Vfmaddsub132pd | Vfmaddsub213pd | Vfmaddsub231pd => fused!(f64, +, -, +),
    Vfmsubadd132ps | Vfmsubadd213ps | Vfmsubadd231ps => fused!(f32, +, +, -),
    Vfmsubadd132pd | Vfmsubadd213pd | Vfmsubadd231pd => fused!(f64, +, +, -),
};

/// Writes the result's lanes. A lone lane is merged into the vector in slot `rest_from`.
#[inline(always)]
fn set_lanes<F: Float, const N: usize>(m: &mut Machine, op: &Op, rest_from: usize, lanes: [F; N]) {
    if N == 1 {
        m.set_vector(op.slots[0], op.width, &with(m.half(op.slots[rest_from], 0), 0, lanes[0]));
    } else if N * F::SIZE == 16 {
        m.set_vector(op.slots[0], op.width, &build::<F, 16>(|i| lanes[i]));
    } else {
        m.set_vector(op.slots[0], Width::Ymm, &build::<F, 32>(|i| lanes[i]));
    }
}

/// The second operand wins ties, and if either is a NaN.
#[inline(always)]
fn extreme<F: Float>(a: F, b: F, mode: Mode, beats: impl Fn(&F, &F) -> bool) -> F {
    let (a, b) = (mode.input(a), mode.input(b));
    if beats(&a, &b) { a } else { b }
}

/// All ones if `accepted` has the bit for how `a` compares to `b`.
#[inline(always)]
fn predicate<F: Float>(a: F, b: F, mode: Mode, accepted: usize) -> F {
    let outcome = match mode.input(a).partial_cmp(&mode.input(b)) {
        Some(Ordering::Less) => LESS,
        Some(Ordering::Equal) => EQUAL,
        Some(Ordering::Greater) => GREATER,
        None => UNORDERED,
    };
    F::with_bits(if accepted & outcome != 0 { u64::MAX } else { 0 })
}

const LESS: usize = 1;
const EQUAL: usize = 2;
const GREATER: usize = 4;
const UNORDERED: usize = 8;

/// Replaces the predicate's number with the outcomes that it accepts.
fn lower_predicate(l: &mut Lowering, model: Model) {
    let number = l.immediate() & if l.instruction.encoding() == EncodingKind::VEX { 15 } else { 7 };
    let mut accepted = [EQUAL, LESS, LESS | EQUAL, UNORDERED][number as usize % 4];
    if number & 4 != 0 {
        accepted ^= LESS | EQUAL | GREATER | UNORDERED;
    }
    if number & 8 != 0 {
        accepted ^= UNORDERED;
    }
    model(l);
    l.last().imm = accepted as i32;
}

/// Puts the factors in slots 1 and 2, and the addend in slot 3.
fn lower_fused(l: &mut Lowering, run: Handler) {
    l.vector(run, Store);
    let order = [[0, 0, 2, 1], [0, 1, 0, 2], [0, 1, 2, 0]][l.variant];
    let op = l.last();
    op.slots = order.map(|operand: usize| op.slots[operand]);
}
