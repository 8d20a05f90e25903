//! Value numbers. Two values with one number are equal, by the way in which they were made.
//!
//! A number is a hash of that way, so no table is needed to find it. It stands for a value that is
//! zero above its width, which lets a narrow store and the load that follows keep it.

use crate::maps::mix;

/// The low bits hold the logarithm of the width.
const WIDTH_BITS: u64 = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Number(u64);

impl Number {
    pub const ZERO: Self = Self(0);

    /// The number of `width` bytes that were made in the way that `hash` stands for.
    #[inline]
    pub fn new(hash: u64, width: usize) -> Self {
        Self(hash & !WIDTH_BITS | u64::from(width.next_power_of_two().trailing_zeros()).min(7))
    }

    pub fn constant(value: u64) -> Self {
        let width = (64 - value.leading_zeros() as usize).div_ceil(8);
        if value == 0 { Self::ZERO } else { Self::new(mix(1, value), width) }
    }

    /// What a hash becomes when this number is added to it.
    #[inline]
    pub fn after(self, hash: u64) -> u64 {
        mix(hash, self.0)
    }

    #[inline]
    fn width(self) -> usize {
        1 << (self.0 & WIDTH_BITS)
    }

    /// The number of its low bytes.
    #[inline]
    pub fn narrowed(self, width: usize) -> Self {
        if self.width() <= width { self } else { Self::new(self.after(width as u64 + 1), width) }
    }
}

/// What a register holds: a value in its low bytes, and above them those of another.
#[derive(Clone, Copy)]
pub struct Held {
    low: Number,
    /// How many bytes are `low`'s.
    width: usize,
    rest: Number,
}

impl Held {
    /// A value with zeros above it.
    #[inline]
    pub fn new(low: Number) -> Self {
        Self { low, width: usize::MAX, rest: Number::ZERO }
    }

    /// The number of its low bytes.
    #[inline]
    pub fn read(self, width: usize) -> Number {
        if width <= self.width { self.low.narrowed(width) } else { self.whole().narrowed(width) }
    }

    /// The same with other low bytes.
    #[inline]
    pub fn merged(self, low: Number, width: usize) -> Self {
        let used = if self.rest == Number::ZERO { self.low.width() } else { self.width };
        let rest = if used > width { self.whole() } else { self.rest };
        if rest == Number::ZERO { Self::new(low) } else { Self { low, width, rest } }
    }

    fn whole(self) -> Number {
        match self.rest {
            Number::ZERO => self.low,
            rest => Number::new(rest.after(self.low.after(self.width as u64)), rest.width()),
        }
    }
}
