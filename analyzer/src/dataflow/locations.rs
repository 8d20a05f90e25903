//! The places that hold values, as a set of bits.

use std::ops::{BitAnd, BitOr, BitOrAssign, Sub};

use iced_x86::{Register, RflagsBits};

/// A set of places. A general register is two: its low byte, and the rest. A vector register is one,
/// and so is each status flag.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Locations(u64);

const VECTORS: usize = 32;
const FLAGS: usize = 48;

impl Locations {
    /// How many places there are.
    pub const COUNT: usize = 64;
    pub const NONE: Self = Self(0);
    /// Every register and flag.
    pub const REGISTERS: Self = Self(u64::MAX >> 1);
    /// The memory operand of the instruction at hand.
    pub const MEMORY: Self = Self(1 << 63);

    /// The places that a register overlaps; none if it is not followed.
    pub fn of(register: Register) -> Self {
        let number = register.full_register().number();
        match register {
            _ if register.is_vector_register() && number < 16 => Self(1 << (VECTORS + number)),
            _ if !register.is_gpr() => Self::NONE,
            Register::AH | Register::BH | Register::CH | Register::DH => Self(2 << (2 * number)),
            _ if register.size() == 1 => Self(1 << (2 * number)),
            _ => Self(3 << (2 * number)),
        }
    }

    /// The places that any of the registers overlaps.
    pub fn of_all(registers: impl IntoIterator<Item = Register>) -> Self {
        registers.into_iter().fold(Self::NONE, |all, register| all | Self::of(register))
    }

    /// The status flags among iced's bits.
    pub fn flags(bits: u32) -> Self {
        use RflagsBits as F;
        Self(u64::from(bits & (F::OF | F::SF | F::ZF | F::AF | F::CF | F::PF)) << FLAGS)
    }

    pub fn is_empty(self) -> bool {
        self == Self::NONE
    }

    pub fn overlaps(self, other: Self) -> bool {
        !(self & other).is_empty()
    }

    /// Each place's number, and the set of it alone.
    pub fn each(self) -> impl Iterator<Item = (usize, Self)> {
        let rests = std::iter::successors(Some(self.0), |rest| Some(rest & rest.wrapping_sub(1)));
        let numbers = rests.take_while(|&rest| rest != 0).map(u64::trailing_zeros);
        numbers.map(|number| (number as usize, Self(1 << number)))
    }
}

impl BitOr for Locations {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for Locations {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

impl BitAnd for Locations {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Sub for Locations {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}
