//! Arithmetic, logic and shifts on vectors of integers.

use super::{
    Row, rows,
    vector::{custom, halves, inspect, lanes},
};
use crate::{
    AccessKind::{Load, Store},
    bits::{Lane, build, resize},
    lower::File,
    machine::Flags,
    op::handler,
};

/// Shifts all lanes by one count: an immediate, or the low 64 bits of a vector.
macro_rules! shift {
    ($type:ty, |$a:ident, $count:ident| $body:expr) => {
        |l| {
            let run = handler!(|m, op| {
                let $count = capped(u64::at(m.vector(op.slots[2]), 0) | op.imm as u64);
                m.set_halves(op, |m, half| {
                    build(|i| {
                        let $a = <$type>::at(&m.half(op.slots[1], half), i);
                        $body
                    })
                })
            });
            l.model(run, l.instruction.op_count(), [Store, Load], File::Vector)
        }
    };
}

/// Combines neighbouring lanes: those of `a`, then those of `b`.
macro_rules! horizontal {
    ($type:ty, $combine:ident) => {
        halves!(|a, b| build(|i| {
            let lane = |i| <$type>::at([*a, *b].as_flattened(), i);
            lane(2 * i).$combine(lane(2 * i + 1))
        }))
    };
}

/// Narrows the lanes of `a`, then those of `b`, with saturation.
macro_rules! pack {
    ($from:ty => $to:ty) => {
        halves!(|a, b| build(|i| {
            let lane = <$from>::at([*a, *b].as_flattened(), i);
            lane.clamp(<$to>::MIN.into(), <$to>::MAX.into()) as $to
        }))
    };
}

/// Sets ZF and CF by the bits under a mask that repeats every 64 bits.
macro_rules! test {
    ($mask:expr) => {
        inspect!(|m, op, a, b| {
            let none = |flip: u64| {
                (0..op.vector_size() / 8)
                    .all(|i| (u64::at(a, i) ^ flip) & u64::at(b, i) & $mask == 0)
            };
            m.flags = Flags::new(none(0), false, none(u64::MAX));
        })
    };
}

/// Gathers the lanes' sign bits in a general register.
macro_rules! signs {
    ($type:ty) => {
        custom!(|m, op| {
            let (b, count) = (m.vector(op.slots[2]), op.vector_size() / <$type>::SIZE);
            let signs =
                (0..count).fold(0, |signs, i| signs | u64::from(<$type>::at(b, i) < 0) << i);
            m.set(64, op.slots[0], signs)
        })
    };
}

pub const ROWS: &[Row] = rows! {
    Pand | Vpand | Andps | Vandps | Andpd | Vandpd => lanes!(u64, |a, b| a & b),
    Pandn | Vpandn | Andnps | Vandnps | Andnpd | Vandnpd => lanes!(u64, |a, b| !a & b),
    Por | Vpor | Orps | Vorps | Orpd | Vorpd => lanes!(u64, |a, b| a | b),
    Pxor | Vpxor | Xorps | Vxorps | Xorpd | Vxorpd => lanes!(u64, |a, b| a ^ b),

    Paddb | Vpaddb => lanes!(u8, |a, b| a.wrapping_add(b)),
    Paddw | Vpaddw => lanes!(u16, |a, b| a.wrapping_add(b)),
    Paddd | Vpaddd => lanes!(u32, |a, b| a.wrapping_add(b)),
    Paddq | Vpaddq => lanes!(u64, |a, b| a.wrapping_add(b)),
    Paddsb | Vpaddsb => lanes!(i8, |a, b| a.saturating_add(b)),
    Paddsw | Vpaddsw => lanes!(i16, |a, b| a.saturating_add(b)),
    Paddusb | Vpaddusb => lanes!(u8, |a, b| a.saturating_add(b)),
    Paddusw | Vpaddusw => lanes!(u16, |a, b| a.saturating_add(b)),
    Psubb | Vpsubb => lanes!(u8, |a, b| a.wrapping_sub(b)),
    Psubw | Vpsubw => lanes!(u16, |a, b| a.wrapping_sub(b)),
    Psubd | Vpsubd => lanes!(u32, |a, b| a.wrapping_sub(b)),
    Psubq | Vpsubq => lanes!(u64, |a, b| a.wrapping_sub(b)),
    Psubsb | Vpsubsb => lanes!(i8, |a, b| a.saturating_sub(b)),
    Psubsw | Vpsubsw => lanes!(i16, |a, b| a.saturating_sub(b)),
    Psubusb | Vpsubusb => lanes!(u8, |a, b| a.saturating_sub(b)),
    Psubusw | Vpsubusw => lanes!(u16, |a, b| a.saturating_sub(b)),
    Phaddw | Vphaddw => horizontal!(i16, wrapping_add),
    Phaddd | Vphaddd => horizontal!(i32, wrapping_add),
    Phaddsw | Vphaddsw => horizontal!(i16, saturating_add),
    Phsubw | Vphsubw => horizontal!(i16, wrapping_sub),
    Phsubd | Vphsubd => horizontal!(i32, wrapping_sub),
    Phsubsw | Vphsubsw => horizontal!(i16, saturating_sub),

    Pmullw | Vpmullw => lanes!(u16, |a, b| a.wrapping_mul(b)),
    Pmulld | Vpmulld => lanes!(u32, |a, b| a.wrapping_mul(b)),
    Pmulhw | Vpmulhw => lanes!(i16, |a, b| ((i32::from(a) * i32::from(b)) >> 16) as i16),
    Pmulhuw | Vpmulhuw => lanes!(u16, |a, b| ((u32::from(a) * u32::from(b)) >> 16) as u16),
    Pmulhrsw | Vpmulhrsw => lanes!(i16, |a, b| ((i32::from(a) * i32::from(b) + 0x4000) >> 15) as i16),
    Pmuldq | Vpmuldq => lanes!(i64, |a, b| i64::from(a as i32) * i64::from(b as i32)),
    Pmuludq | Vpmuludq => lanes!(u64, |a, b| u64::from(a as u32) * u64::from(b as u32)),
    Pmaddwd | Vpmaddwd => halves!(|a, b| build(|i| {
        let product = |i| i32::from(i16::at(a, i)) * i32::from(i16::at(b, i));
        product(2 * i).wrapping_add(product(2 * i + 1))
    })),
    Pmaddubsw | Vpmaddubsw => halves!(|a, b| build(|i| {
        let product = |i: usize| i16::from(a[i]) * i16::from(b[i] as i8);
        product(2 * i).saturating_add(product(2 * i + 1))
    })),
    Psadbw | Vpsadbw => halves!(|a, b| build(|i| u64::from(distance(&a[8 * i..][..8], &b[8 * i..])))),
    Mpsadbw | Vmpsadbw => halves!(|a, b, imm, half| {
        let imm = imm >> (3 * half);
        build(|i| distance(&a[(imm & 4) + i..][..4], &b[4 * (imm & 3)..]))
    }),

    Pavgb | Vpavgb => lanes!(u8, |a, b| (u16::from(a) + u16::from(b)).div_ceil(2) as u8),
    Pavgw | Vpavgw => lanes!(u16, |a, b| (u32::from(a) + u32::from(b)).div_ceil(2) as u16),
    Pabsb | Vpabsb => lanes!(i8, |_, b| b.wrapping_abs()),
    Pabsw | Vpabsw => lanes!(i16, |_, b| b.wrapping_abs()),
    Pabsd | Vpabsd => lanes!(i32, |_, b| b.wrapping_abs()),
    Psignb | Vpsignb => lanes!(i8, |a, b| a.wrapping_mul(b.signum())),
    Psignw | Vpsignw => lanes!(i16, |a, b| a.wrapping_mul(b.signum())),
    Psignd | Vpsignd => lanes!(i32, |a, b| a.wrapping_mul(b.signum())),
    Pminub | Vpminub => lanes!(u8, |a, b| a.min(b)),
    Pminuw | Vpminuw => lanes!(u16, |a, b| a.min(b)),
    Pminud | Vpminud => lanes!(u32, |a, b| a.min(b)),
    Pminsb | Vpminsb => lanes!(i8, |a, b| a.min(b)),
    Pminsw | Vpminsw => lanes!(i16, |a, b| a.min(b)),
    Pminsd | Vpminsd => lanes!(i32, |a, b| a.min(b)),
    Pmaxub | Vpmaxub => lanes!(u8, |a, b| a.max(b)),
    Pmaxuw | Vpmaxuw => lanes!(u16, |a, b| a.max(b)),
    Pmaxud | Vpmaxud => lanes!(u32, |a, b| a.max(b)),
    Pmaxsb | Vpmaxsb => lanes!(i8, |a, b| a.max(b)),
    Pmaxsw | Vpmaxsw => lanes!(i16, |a, b| a.max(b)),
    Pmaxsd | Vpmaxsd => lanes!(i32, |a, b| a.max(b)),
    Phminposuw | Vphminposuw => halves!(|_, b| {
        let (value, index) = (0..8).map(|i| (u16::at(b, i), i as u8)).min().unwrap_or_default();
        resize(&[value as u8, (value >> 8) as u8, index])
    }),

    Pcmpeqb | Vpcmpeqb => lanes!(i8, |a, b| -i8::from(a == b)),
    Pcmpeqw | Vpcmpeqw => lanes!(i16, |a, b| -i16::from(a == b)),
    Pcmpeqd | Vpcmpeqd => lanes!(i32, |a, b| -i32::from(a == b)),
    Pcmpeqq | Vpcmpeqq => lanes!(i64, |a, b| -i64::from(a == b)),
    Pcmpgtb | Vpcmpgtb => lanes!(i8, |a, b| -i8::from(a > b)),
    Pcmpgtw | Vpcmpgtw => lanes!(i16, |a, b| -i16::from(a > b)),
    Pcmpgtd | Vpcmpgtd => lanes!(i32, |a, b| -i32::from(a > b)),
    Pcmpgtq | Vpcmpgtq => lanes!(i64, |a, b| -i64::from(a > b)),
    Ptest | Vptest => test!(u64::MAX),
    Vtestps => test!(1 << 63 | 1 << 31),
    Vtestpd => test!(1 << 63),
    Movmskps | Vmovmskps => signs!(i32),
    Movmskpd | Vmovmskpd => signs!(i64),
    Pmovmskb | Vpmovmskb => custom!(|m, op| {
        // The product moves the top bit of each of eight bytes into its top byte.
        let signs = |word: u64| (word & 0x8080_8080_8080_8080).wrapping_mul(0x2_0408_1020_4081) >> 56;
        let b = m.vector(op.slots[2]);
        let mask = (0..op.vector_size() / 8).fold(0, |mask, i| mask | signs(u64::at(b, i)) << (8 * i));
        m.set(64, op.slots[0], mask)
    }),

    Psllw | Vpsllw => shift!(u16, |a, count| a.unbounded_shl(count)),
    Pslld | Vpslld => shift!(u32, |a, count| a.unbounded_shl(count)),
    Psllq | Vpsllq => shift!(u64, |a, count| a.unbounded_shl(count)),
    Pslldq | Vpslldq => shift!(u128, |a, count| a.unbounded_shl(8 * count)),
    Psrlw | Vpsrlw => shift!(u16, |a, count| a.unbounded_shr(count)),
    Psrld | Vpsrld => shift!(u32, |a, count| a.unbounded_shr(count)),
    Psrlq | Vpsrlq => shift!(u64, |a, count| a.unbounded_shr(count)),
    Psrldq | Vpsrldq => shift!(u128, |a, count| a.unbounded_shr(8 * count)),
    Psraw | Vpsraw => shift!(i16, |a, count| a.unbounded_shr(count)),
    Psrad | Vpsrad => shift!(i32, |a, count| a.unbounded_shr(count)),
    Vpsllvd => lanes!(u32, |a, b| a.unbounded_shl(b)),
    Vpsllvq => lanes!(u64, |a, b| a.unbounded_shl(capped(b))),
    Vpsrlvd => lanes!(u32, |a, b| a.unbounded_shr(b)),
    Vpsrlvq => lanes!(u64, |a, b| a.unbounded_shr(capped(b))),
    Vpsravd => lanes!(i32, |a, b| a.unbounded_shr(b as u32)),

    Packsswb | Vpacksswb => pack!(i16 => i8),
    Packssdw | Vpackssdw => pack!(i32 => i16),
    Packuswb | Vpackuswb => pack!(i16 => u8),
    Packusdw | Vpackusdw => pack!(i32 => u16),
};

/// A shift count that has the same effect, and is small.
#[inline(always)]
fn capped(count: u64) -> u32 {
    count.min(64) as u32
}

#[inline(always)]
fn distance(a: &[u8], b: &[u8]) -> u16 {
    a.iter().zip(b).map(|(a, b)| u16::from(a.abs_diff(*b))).sum()
}
