//! Random operands, with many at the edges where models go wrong.

use fastrand::Rng;

use crate::host::{State, WINDOW};

pub const STATUS_AND_DIRECTION: u64 = 0xcc5;

pub fn integer(rng: &mut Rng) -> u64 {
    let nudge = rng.u64(0..3).wrapping_sub(1);
    match rng.u8(0..8) {
        0 => nudge,
        1 => rng.u64(0..70),
        2 => (1u64 << [7, 8, 15, 16, 31, 32, 63][rng.usize(0..7)]).wrapping_add(nudge),
        3 => rng.u64(..) << rng.u32(0..64),
        4 => (rng.i64(..) >> rng.u32(0..64)) as u64,
        _ => rng.u64(..),
    }
}

/// A float with this many bits of exponent and of fraction.
fn float(rng: &mut Rng, exponent_bits: u32, fraction_bits: u32) -> u64 {
    let (top, ones) = ((1 << exponent_bits) - 1, (1 << fraction_bits) - 1);
    let bias = top / 2;
    let exponent = match rng.u8(0..12) {
        0 | 1 => 0,
        2 => top,
        3 => rng.u64(1..3),
        4 => top - 1,
        // The limits of integers, halves and singles.
        5 => bias + [15, 30, 31, 52, 62, 63, 127][rng.usize(0..7)],
        6 => bias.saturating_sub([14, 15, 25, 126, 127, 149][rng.usize(0..6)]),
        7 => rng.u64(0..top),
        _ => bias - 2 + rng.u64(0..5),
    };
    let fraction = match rng.u8(0..7) {
        0 | 1 => 0,
        2 => ones - rng.u64(0..2),
        3 => 1 << rng.u32(0..fraction_bits),
        4 => rng.u64(0..8) << (fraction_bits - 3),
        _ => rng.u64(0..=ones),
    };
    (u64::from(rng.bool()) << exponent_bits | exponent) << fraction_bits | fraction
}

fn word(rng: &mut Rng, style: u8) -> u64 {
    let mut lanes = |bits: u32, lane: fn(&mut Rng) -> u64| {
        (0..64 / bits).fold(0, |word, _| word << bits | lane(rng) & ((1 << bits) - 1))
    };
    match style {
        0 | 1 => float(rng, 11, 52),
        2 | 3 => lanes(32, |rng| float(rng, 8, 23)),
        4 => lanes(32, integer),
        5 => lanes(16, integer),
        6 => lanes(8, integer),
        7 => lanes(8, |rng| if rng.u8(0..20) == 0 { 0 } else { rng.u64(97..100) }),
        _ => integer(rng),
    }
}

pub fn state(rng: &mut Rng) -> State {
    let style = rng.u8(0..9);
    // Drawing from a small pool makes equal operands common.
    let pool: [u64; 24] = std::array::from_fn(|_| word(rng, style));
    let integers: [u64; 8] = std::array::from_fn(|_| integer(rng));
    let mut state = State {
        general: std::array::from_fn(|_| integers[rng.usize(0..8)]),
        vectors: [[0; 32]; 16],
        rflags: rng.u64(..) & STATUS_AND_DIRECTION,
        jumped: 0,
        // All exceptions are masked. The rest is rounding, flush to zero, and denormals as zero.
        mxcsr: 0x1f80 | if rng.u8(0..3) == 0 { 0 } else { rng.u32(..) & 0xe040 },
        memory: [0; WINDOW],
    };
    let vectors = state.vectors.as_flattened_mut().as_chunks_mut().0;
    for bytes in vectors.iter_mut().chain(state.memory.as_chunks_mut().0) {
        *bytes = pool[rng.usize(0..pool.len())].to_le_bytes();
    }
    state
}
