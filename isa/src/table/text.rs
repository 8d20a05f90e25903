//! The SSE4.2 comparisons of strings in vectors.

use super::{Row, rows, vector::inspect};
use crate::{
    Machine,
    bits::{Lane, bit, build, resize, signed},
    machine::Flags,
    op::{Op, RAX, RCX, RDX},
};

/// `$lengths` is the size of the lengths in `rax` and `rdx`; none if strings end at a zero.
macro_rules! text {
    ($lengths:expr, $output:ident) => {
        inspect!(|m, op, a, b| {
            let matches = compare(m, Control(op.imm as u64), a, b, $lengths);
            $output(m, op, matches)
        })
    };
}

pub const ROWS: &[Row] = rows! {
    Pcmpistri | Vpcmpistri => text!(None, write_index),
    Pcmpistrm | Vpcmpistrm => text!(None, write_mask),
    Pcmpestri | Vpcmpestri => text!(Some(32), write_index),
    Pcmpestrm | Vpcmpestrm => text!(Some(32), write_mask),
    Pcmpestri64 | Vpcmpestri64 => text!(Some(64), write_index),
    Pcmpestrm64 | Vpcmpestrm64 => text!(Some(64), write_mask),
};

/// The immediate.
#[derive(Clone, Copy)]
struct Control(u64);

impl Control {
    /// How many characters a vector holds.
    fn count(self) -> usize {
        if bit(self.0, 0) { 8 } else { 16 }
    }

    fn characters(self, vector: &[u8]) -> [i32; 16] {
        std::array::from_fn(|i| match self.0 & 3 {
            0 => u8::at(vector, i).into(),
            1 => u16::at(vector, i).into(),
            2 => i8::at(vector, i).into(),
            _ => i16::at(vector, i).into(),
        })
    }

    /// Whether the index is that of the last match, or the mask has a lane for each character.
    fn alternative_output(self) -> bool {
        bit(self.0, 6)
    }
}

/// Sets the flags, and returns a bit for each character of `b` that matches.
fn compare(m: &mut Machine, control: Control, a: &[u8], b: &[u8], lengths: Option<u32>) -> u64 {
    let (count, a, b) = (control.count(), control.characters(a), control.characters(b));
    let length = |characters: &[i32], slot| match lengths {
        Some(bits) => signed(bits, m.get(64, slot)).unsigned_abs().min(count as u64) as usize,
        None => characters[..count].iter().position(|&c| c == 0).unwrap_or(count),
    };
    let (a, b) = (&a[..length(&a, RAX)], &b[..length(&b, RDX)]);
    let is_match = |i: usize| match control.0 >> 2 & 3 {
        0 => b.get(i).is_some_and(|c| a.contains(c)),
        1 => {
            b.get(i).is_some_and(|c| a.chunks_exact(2).any(|ends| (ends[0]..=ends[1]).contains(c)))
        }
        2 => a.get(i) == b.get(i),
        _ => a.iter().zip(i..count).all(|(c, at)| b.get(at) == Some(c)),
    };
    let negated = match control.0 >> 4 & 3 {
        1 => count,
        3 => b.len(),
        _ => 0,
    };
    let matches = (0..count).fold(0, |set, i| set | u64::from(is_match(i) != (i < negated)) << i);
    m.flags = Flags::new(b.len() < count, false, matches != 0);
    m.flags.set_sign(a.len() < count);
    m.flags.overflow = bit(matches, 0);
    matches
}

fn write_index(m: &mut Machine, op: &Op, matches: u64) {
    let control = Control(op.imm as u64);
    let index = match matches {
        0 => control.count() as u32,
        _ if control.alternative_output() => matches.ilog2(),
        _ => matches.trailing_zeros(),
    };
    m.set(32, RCX, index.into());
}

fn write_mask(m: &mut Machine, op: &Op, matches: u64) {
    let control = Control(op.imm as u64);
    let mask: [u8; 16] = match control.alternative_output() {
        true => build(|byte| -i8::from(bit(matches, (byte * control.count() / 16) as u32))),
        false => resize(&matches.to_le_bytes()),
    };
    m.set_vector(0, op.width, &mask);
}
