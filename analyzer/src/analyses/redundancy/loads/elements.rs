//! The type of the elements that an instruction loads.

use iced_x86::{Instruction, MemorySize, Mnemonic, OpKind};
use rewake_formats::trace::SiteId;

use crate::events::{Block, Program};

/// How far to look for the instruction that uses a loaded vector.
const REACH: u32 = 32;

#[derive(Clone, Copy, PartialEq)]
pub enum Elements {
    Integers(Width),
    Floats,
    Doubles,
    /// Only a word of 8 zero bytes is sure to be redundant, whatever the type.
    Unknown,
}

/// In bytes.
#[derive(Clone, Copy, PartialEq)]
pub enum Width {
    One = 1,
    Two = 2,
    Four = 4,
    Eight = 8,
}

impl Elements {
    /// Compilers move any vector with any of several instructions, so its first use gives the type.
    pub fn of(program: &Program, site: SiteId) -> Self {
        let load = program.instruction(site);
        if !is_untyped(load) {
            return Self::of_memory(load.memory_size());
        }
        let vector = load.op0_register().full_register();
        let is_vector = |user: &Instruction, operand: u32| {
            user.op_kind(operand) == OpKind::Register
                && user.op_register(operand).full_register() == vector
        };
        let later = program.sites(Block { first: site, length: REACH }).skip(1);
        for user in later.map(|site| program.instruction(site)) {
            let is_first = user.op_count() > 0 && is_vector(user, 0);
            let is_source = (1..user.op_count()).any(|operand| is_vector(user, operand));
            // Only the old encodings also read their first operand.
            let is_read =
                is_source || is_first && user.encoding() == iced_x86::EncodingKind::Legacy;
            if is_read && !is_untyped(user) && user.op0_kind() == OpKind::Register {
                return Self::of_memory(user.op_code().memory_size());
            }
            if is_first {
                break;
            }
        }
        Self::Unknown
    }

    fn of_memory(memory: MemorySize) -> Self {
        use MemorySize::*;
        match memory.element_type() {
            Float32 => Self::Floats,
            Float64 => Self::Doubles,
            Float16 | BFloat16 => Self::Unknown,
            // The stack, for `pop` and `ret`.
            Unknown if memory == Unknown => Self::Integers(Width::Eight),
            element => match element.size() {
                1 => Self::Integers(Width::One),
                2 => Self::Integers(Width::Two),
                4 => Self::Integers(Width::Four),
                8 => Self::Integers(Width::Eight),
                _ => Self::Unknown,
            },
        }
    }

    /// The redundant bytes among the low `size` of a word, whose others are zero.
    #[inline(always)]
    pub fn zeros(self, word: u64, size: u32) -> u32 {
        match self {
            Self::Integers(width) if width as u32 >= size => high_zeros(word, size),
            Self::Integers(width) => {
                let bits = 8 * width as u32;
                let lanes = 0..size.div_ceil(width as u32);
                size - lanes
                    .map(|lane| used(word >> (lane * bits) & ((1 << bits) - 1)))
                    .sum::<u32>()
            }
            // The sign of a zero does not matter.
            Self::Floats => {
                let high = size == 8 && word >> 32 << 33 == 0;
                size.min(4) * u32::from(word << 33 == 0) + 4 * u32::from(high)
            }
            Self::Doubles => size * u32::from(word << 1 == 0),
            Self::Unknown => size * u32::from(word == 0),
        }
    }
}

/// The zero bytes at the top of an integer of some size.
#[inline(always)]
pub fn high_zeros(integer: u64, size: u32) -> u32 {
    size - used(integer)
}

/// The bytes that an integer needs.
#[inline(always)]
fn used(integer: u64) -> u32 {
    8 - integer.leading_zeros() / 8
}

/// Whether an instruction only moves or masks the bits of a vector.
fn is_untyped(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    matches!(
        instruction.mnemonic(),
        Movups
            | Movaps
            | Movlps
            | Movhps
            | Movdqu
            | Movdqa
            | Lddqu
            | Movntdqa
            | Vmovups
            | Vmovaps
            | Vmovlps
            | Vmovhps
            | Vmovdqu
            | Vmovdqa
            | Vlddqu
            | Vmovntdqa
            | Vmovdqu32
            | Vmovdqu64
            | Vmovdqa32
            | Vmovdqa64
            | Vinsertf128
            | Vinserti128
            | Vbroadcastf128
            | Vbroadcasti128
            | Vextractf128
            | Vextracti128
            | Vperm2f128
            | Vperm2i128
            | Movhlps
            | Movlhps
            | Pand
            | Pandn
            | Por
            | Pxor
            | Vpand
            | Vpandn
            | Vpor
            | Vpxor
            | Andps
            | Andnps
            | Orps
            | Xorps
            | Vandps
            | Vandnps
            | Vorps
            | Vxorps
    )
}
