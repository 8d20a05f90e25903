//! Instructions that move vectors or their lanes without computing on them.

use super::{
    Model, Row, rows,
    vector::{custom, halves, whole},
};
use crate::{
    AccessKind::{Load, Store},
    bits::{Lane, build, resize, with},
    lower::{File, Lowering},
    op::{ADDRESS, Width, handler},
};

/// Interleaves the low (0) or high (1) lanes of `a` and `b`.
macro_rules! unpack {
    ($type:ty, $part:expr) => {
        halves!(|a, b| build(|i| <$type>::at([a, b][i % 2], $part * 8 / <$type>::SIZE + i / 2)))
    };
}

/// Takes lanes from `b` where the immediate has a bit set.
macro_rules! blend {
    ($type:ty) => {
        halves!(|a, b, imm, half| build(|i| {
            let index = (half * 16 / <$type>::SIZE + i) % 8;
            <$type>::at([a, b][imm >> index & 1], i)
        }))
    };
}

/// Takes lanes from `b` where the fourth operand is negative.
macro_rules! blend_by_sign {
    ($type:ty) => {
        custom!(|m, op| m.set_halves(op, |m, half| build(|i| {
            let lane = |slot: usize| <$type>::at(&m.half(op.slots[slot], half), i);
            if lane(3) < 0 { lane(2) } else { lane(1) }
        })))
    };
}

macro_rules! widen {
    ($from:ty => $to:ty) => {
        whole!(|_, b, _| build(|i| <$to>::from(<$from>::at(b, i))))
    };
}

macro_rules! broadcast {
    ($type:ty) => {
        whole!(|_, b, _| build(|_| <$type>::at(b, 0)))
    };
}

macro_rules! insert {
    ($type:ty) => {
        |l| {
            l.mixed(handler!(|m, op| {
                let (index, lane) =
                    (op.imm as usize % (16 / <$type>::SIZE), m.get(64, op.slots[2]));
                m.set_vector(
                    op.slots[0],
                    op.width,
                    &with(m.half(op.slots[1], 0), index, lane as $type),
                )
            }))
        }
    };
}

macro_rules! extract {
    ($type:ty) => {
        |l| {
            l.mixed(handler!(|m, op| {
                let index = op.imm as usize % (16 / <$type>::SIZE);
                m.set(64, op.slots[0], <$type>::at(m.vector(op.slots[2]), index).into())
            }))
        }
    };
}

/// Replaces the low lane of `a` with that of `b`.
macro_rules! merge {
    ($type:ty) => {
        halves!(|a, b| with(*a, 0, <$type>::at(b, 0)))
    };
}

pub const ROWS: &[Row] = rows! {
    Movaps | Vmovaps | Movapd | Vmovapd | Movups | Vmovups | Movupd | Vmovupd | Movdqa | Vmovdqa
    | Movdqu | Vmovdqu | Lddqu | Vlddqu | Movntdqa | Vmovntdqa | Movntdq | Vmovntdq | Movntps
    | Vmovntps | Movntpd | Vmovntpd => |l| copy(l, halves!(|_, b| *b)),
    Movss | Vmovss => |l| copy(l, merge!(u32)),
    Movsd | Vmovsd => |l| copy(l, merge!(u64)),
    Movd | Vmovd => |l| copy(l, copy_low::<32>),
    Movq | Vmovq => |l| copy(l, copy_low::<64>),
    Movlps | Vmovlps | Movlpd | Vmovlpd => |l| by_destination(l, merge!(u64), merge!(u64)),
    Movhps | Vmovhps | Movhpd | Vmovhpd => |l| by_destination(l, unpack!(u64, 0), halves!(|_, b| resize(&b[8..]))),
    Movhlps | Vmovhlps => halves!(|a, b| with(*a, 0, u64::at(b, 1))),
    Movddup | Vmovddup => halves!(|_, b| build(|_| u64::at(b, 0))),
    Movsldup | Vmovsldup => halves!(|_, b| build(|i| u32::at(b, i & !1))),
    Movshdup | Vmovshdup => halves!(|_, b| build(|i| u32::at(b, i | 1))),
    Vzeroupper => |l| l.plain(handler!(|m, _| (0..16).for_each(|slot| m.set_half(slot, 1, [0; 16])))),
    Vzeroall => |l| l.plain(handler!(|m, _| m.vectors().fill([0; 32]))),

    Punpcklbw | Vpunpcklbw => unpack!(u8, 0),
    Punpcklwd | Vpunpcklwd => unpack!(u16, 0),
    Punpckldq | Vpunpckldq | Unpcklps | Vunpcklps => unpack!(u32, 0),
    Punpcklqdq | Vpunpcklqdq | Unpcklpd | Vunpcklpd | Movlhps | Vmovlhps => unpack!(u64, 0),
    Punpckhbw | Vpunpckhbw => unpack!(u8, 1),
    Punpckhwd | Vpunpckhwd => unpack!(u16, 1),
    Punpckhdq | Vpunpckhdq | Unpckhps | Vunpckhps => unpack!(u32, 1),
    Punpckhqdq | Vpunpckhqdq | Unpckhpd | Vunpckhpd => unpack!(u64, 1),

    Pshufb | Vpshufb => halves!(|a, b| b.map(|index| if index < 0x80 { a[usize::from(index % 16)] } else { 0 })),
    Pshufd | Vpshufd => SHUFFLE_WORDS,
    Pshuflw | Vpshuflw => halves!(|_, b, imm, _| build(|i| u16::at(b, if i < 4 { pick(imm, i) } else { i }))),
    Pshufhw | Vpshufhw => halves!(|_, b, imm, _| build(|i| u16::at(b, if i < 4 { i } else { 4 + pick(imm, i - 4) }))),
    Shufps | Vshufps => halves!(|a, b, imm, _| build(|i| u32::at([a, b][i / 2], pick(imm, i)))),
    Shufpd | Vshufpd => halves!(|a, b, imm, half| build(|i| u64::at([a, b][i], imm >> (2 * half + i) & 1))),
    Palignr | Vpalignr => halves!(|a, b, imm, _| resize(&[*b, *a, [0; 16]].as_flattened()[imm.min(32)..][..16])),
    Vpermilps => |l| by_control(l, SHUFFLE_WORDS, halves!(|a, b| build(|i| u32::at(a, usize::from(b[4 * i] % 4))))),
    Vpermilpd => |l| by_control(
        l,
        halves!(|_, b, imm, half| build(|i| u64::at(b, imm >> (2 * half + i) & 1))),
        halves!(|a, b| build(|i| u64::at(a, usize::from(b[8 * i] >> 1 & 1)))),
    ),
    Vpermd | Vpermps => whole!(|a, b, _| build(|i| u32::at(b, usize::from(a[4 * i] % 8)))),
    Vpermq | Vpermpd => whole!(|_, b, imm| build(|i| u64::at(b, pick(imm, i)))),
    Vperm2f128 | Vperm2i128 => whole!(|a, b, imm| build(|i| match imm >> (4 * i) {
        control if control & 8 != 0 => 0,
        control => u128::at([a, b][control >> 1 & 1], control & 1),
    })),

    Pblendw | Vpblendw => blend!(u16),
    Blendps | Vblendps | Vpblendd => blend!(u32),
    Blendpd | Vblendpd => blend!(u64),
    Pblendvb | Vpblendvb => blend_by_sign!(i8),
    Blendvps | Vblendvps => blend_by_sign!(i32),
    Blendvpd | Vblendvpd => blend_by_sign!(i64),

    Pmovzxbw | Vpmovzxbw => widen!(u8 => u16),
    Pmovzxbd | Vpmovzxbd => widen!(u8 => u32),
    Pmovzxbq | Vpmovzxbq => widen!(u8 => u64),
    Pmovzxwd | Vpmovzxwd => widen!(u16 => u32),
    Pmovzxwq | Vpmovzxwq => widen!(u16 => u64),
    Pmovzxdq | Vpmovzxdq => widen!(u32 => u64),
    Pmovsxbw | Vpmovsxbw => widen!(i8 => i16),
    Pmovsxbd | Vpmovsxbd => widen!(i8 => i32),
    Pmovsxbq | Vpmovsxbq => widen!(i8 => i64),
    Pmovsxwd | Vpmovsxwd => widen!(i16 => i32),
    Pmovsxwq | Vpmovsxwq => widen!(i16 => i64),
    Pmovsxdq | Vpmovsxdq => widen!(i32 => i64),
    Vpbroadcastb => broadcast!(u8),
    Vpbroadcastw => broadcast!(u16),
    Vpbroadcastd | Vbroadcastss => broadcast!(u32),
    Vpbroadcastq | Vbroadcastsd => broadcast!(u64),
    Vbroadcasti128 | Vbroadcastf128 => broadcast!(u128),

    Pinsrb | Vpinsrb => insert!(u8),
    Pinsrw | Vpinsrw => insert!(u16),
    Pinsrd | Vpinsrd => insert!(u32),
    Pinsrq | Vpinsrq => insert!(u64),
    Pextrb | Vpextrb => extract!(u8),
    Pextrw | Vpextrw => extract!(u16),
    Pextrd | Vpextrd | Extractps | Vextractps => extract!(u32),
    Pextrq | Vpextrq => extract!(u64),
    Vinserti128 | Vinsertf128 => whole!(|a, b, imm| with(*a, imm & 1, u128::at(b, 0))),
    Vextracti128 | Vextractf128 => whole!(|_, b, imm| resize(&b[16 * (imm & 1)..][..16])),
    Insertps | Vinsertps => |l| {
        let model: Model = halves!(|a, b, imm, _| {
            let merged = with(*a, pick(imm, 2), u32::at(b, pick(imm, 3)));
            build(|i| if imm >> i & 1 == 0 { u32::at(&merged, i) } else { 0 })
        });
        model(l);
        // Memory holds one lane, whichever the immediate names.
        if l.is_memory(l.places() - 1) {
            l.last().imm &= 0x3f;
        }
    },

    Vmaskmovps | Vpmaskmovd => masked::<4>,
    Vmaskmovpd | Vpmaskmovq => masked::<8>,
    Vgatherdps | Vpgatherdd => gather::<i32, 4>,
    Vgatherdpd | Vpgatherdq => gather::<i32, 8>,
    Vgatherqps | Vpgatherqd => gather::<i64, 4>,
    Vgatherqpd | Vpgatherqq => gather::<i64, 8>,
};

const SHUFFLE_WORDS: Model = halves!(|_, b, imm, _| build(|i| u32::at(b, pick(imm, i))));

/// Two-bit field `index` of an immediate.
#[inline(always)]
fn pick(imm: usize, index: usize) -> usize {
    imm >> (2 * index) & 3
}

/// A plain load or store, or else `between_registers`.
fn copy(l: &mut Lowering, between_registers: Model) {
    if l.is_memory(0) {
        l.store(l.register(1), Store, File::Vector);
    } else if l.is_memory(1) {
        l.load(l.register(0), Load, File::Vector);
    } else {
        between_registers(l);
    }
}

/// Copies the low bits between registers of either kind, and clears the rest.
fn copy_low<const BITS: u32>(l: &mut Lowering) {
    let is_general = |operand| l.instruction.op_register(operand).is_gpr();
    l.mixed(if is_general(0) {
        handler!(|m, op| m.set(BITS, op.slots[0], u64::at(m.vector(op.slots[2]), 0)))
    } else if is_general(1) {
        handler!(|m, op| m.set_vector(
            op.slots[0],
            op.width,
            &m.get(BITS, op.slots[2]).to_le_bytes()
        ))
    } else {
        handler!(|m, op| m.set_vector(op.slots[0], op.width, &m.half(op.slots[2], 0)[..8]))
    })
}

fn by_destination(l: &mut Lowering, register: Model, memory: Model) {
    if l.is_memory(0) { memory(l) } else { register(l) }
}

fn by_control(l: &mut Lowering, immediate: Model, vector: Model) {
    if l.places() == 2 { immediate(l) } else { vector(l) }
}

fn is_active<const N: usize>(mask: &[u8], lane: usize) -> bool {
    mask[N * lane + N - 1] >= 0x80
}

/// A load or store of those lanes of `N` bytes whose mask is negative.
fn masked<const N: usize>(l: &mut Lowering) {
    let load = handler!(|m, op| {
        let (mask, mut result) = (*m.vector(op.slots[1]), [0; 32]);
        for lane in (0..op.vector_size() / N).filter(|&lane| is_active::<N>(&mask, lane)) {
            let address = m.get(64, ADDRESS).wrapping_add((N * lane) as u64);
            result.as_chunks_mut().0[lane] = m.load::<N>(op, lane as u64, address);
        }
        m.set_vector(op.slots[0], op.width, &result)
    });
    let store = handler!(|m, op| {
        let (mask, value) = (*m.vector(op.slots[1]), *m.vector(op.slots[0]));
        for lane in (0..op.vector_size() / N).filter(|&lane| is_active::<N>(&mask, lane)) {
            let address = m.get(64, ADDRESS).wrapping_add((N * lane) as u64);
            m.store::<N>(op, lane as u64, address, value.as_chunks().0[lane]);
        }
    });
    l.pin_address();
    let (run, value) = if l.is_memory(0) { (store, 2) } else { (load, 0) };
    l.push(run).slots = [l.register(value), l.register(1), 0, 0];
}

/// Loads `N` bytes for each lane whose mask is negative, by indices of type `I`.
fn gather<I: Lane + Into<i64>, const N: usize>(l: &mut Lowering) {
    l.push(handler!(|m, op| {
        let [target, _, indices, mask] = op.slots.map(|slot| *m.vector(slot));
        let (base, mut result) = (m.address(op, false), [0; 32]);
        for lane in 0..op.imm as usize {
            let offset = I::at(&indices, lane).into().wrapping_mul(op.scale.into());
            result.as_chunks_mut().0[lane] = match is_active::<N>(&mask, lane) {
                true => m.load::<N>(op, lane as u64, base.wrapping_add_signed(offset)),
                false => target.as_chunks().0[lane],
            };
        }
        m.set_vector(op.slots[0], Width::Ymm, &result);
        m.set_vector(op.slots[3], Width::Ymm, &[]);
    }));
    let lanes = (l.bits(0) as usize / 8 / N).min(l.instruction.memory_index().size() / I::SIZE);
    let mask = l.register(2);
    let op = l.address_last(l.register(0));
    (op.slots[3], op.imm) = (mask, lanes as i32);
}
