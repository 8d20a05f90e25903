//! The status flags, and the arithmetic that sets them.

use iced_x86::ConditionCode;

use crate::bits::{bit, signed, truncate};

/// CF, PF, ZF, SF and OF. Three of them are derived from a stored result only when they are read.
#[derive(Clone, Copy, Default)]
pub struct Flags {
    /// ZF is set if this is 0.
    nonzero: u64,
    /// SF is its top bit, and PF the parity of its low byte.
    sign_and_parity: u64,
    pub carry: bool,
    pub overflow: bool,
}

const CARRY: u32 = 0;
const PARITY: u32 = 2;
const ZERO: u32 = 6;
const SIGN: u32 = 7;
const OVERFLOW: u32 = 11;

impl Flags {
    /// Only the three flags that vector comparisons set.
    #[inline(always)]
    pub fn new(zero: bool, parity: bool, carry: bool) -> Self {
        Self { nonzero: (!zero).into(), sign_and_parity: (!parity).into(), carry, overflow: false }
    }

    pub fn from_rflags(rflags: u32) -> Self {
        let is_set = |index| bit(rflags.into(), index);
        let mut flags = Self::new(is_set(ZERO), is_set(PARITY), is_set(CARRY));
        flags.set_sign(is_set(SIGN));
        flags.overflow = is_set(OVERFLOW);
        flags
    }

    pub fn to_rflags(self) -> u32 {
        u32::from(self.carry) << CARRY
            | u32::from(self.holds(ConditionCode::p)) << PARITY
            | u32::from(self.holds(ConditionCode::e)) << ZERO
            | u32::from(self.holds(ConditionCode::s)) << SIGN
            | u32::from(self.overflow) << OVERFLOW
    }

    #[inline(always)]
    pub fn set_zero(&mut self, zero: bool) {
        self.nonzero = (!zero).into();
    }

    pub fn set_sign(&mut self, sign: bool) {
        self.sign_and_parity = self.sign_and_parity & 0xff | u64::from(sign) << 63;
    }

    #[inline(always)]
    pub fn holds(&self, condition: ConditionCode) -> bool {
        let (zero, sign) = (self.nonzero == 0, bit(self.sign_and_parity, 63));
        let parity = || (self.sign_and_parity as u8).count_ones().is_multiple_of(2);
        match condition {
            ConditionCode::None => true,
            ConditionCode::o => self.overflow,
            ConditionCode::no => !self.overflow,
            ConditionCode::b => self.carry,
            ConditionCode::ae => !self.carry,
            ConditionCode::e => zero,
            ConditionCode::ne => !zero,
            ConditionCode::be => self.carry | zero,
            ConditionCode::a => !(self.carry | zero),
            ConditionCode::s => sign,
            ConditionCode::ns => !sign,
            ConditionCode::p => parity(),
            ConditionCode::np => !parity(),
            ConditionCode::l => sign != self.overflow,
            ConditionCode::ge => sign == self.overflow,
            ConditionCode::le => zero | (sign != self.overflow),
            ConditionCode::g => !zero & (sign == self.overflow),
        }
    }

    /// Sets ZF, SF and PF by a result and the other two as given, and passes the result on.
    #[inline(always)]
    pub fn result(&mut self, bits: u32, result: u64, carry: bool, overflow: bool) -> u64 {
        let extended = signed(bits, result) as u64;
        *self = Self { nonzero: extended, sign_and_parity: extended, carry, overflow };
        result
    }

    #[inline(always)]
    pub fn logic(&mut self, bits: u32, result: u64) -> u64 {
        self.result(bits, result, false, false)
    }

    #[inline(always)]
    pub fn add(&mut self, bits: u32, a: u64, b: u64, carry: bool) -> u64 {
        let sum = u128::from(a) + u128::from(b) + u128::from(carry);
        let result = sum as u64;
        self.result(bits, result, sum >> bits != 0, bit((a ^ result) & (b ^ result), bits - 1))
    }

    #[inline(always)]
    pub fn subtract(&mut self, bits: u32, a: u64, b: u64, borrow: bool) -> u64 {
        let result = a.wrapping_sub(b).wrapping_sub(borrow.into());
        let carry = if borrow { a <= b } else { a < b };
        self.result(bits, result, carry, bit((a ^ b) & (a ^ result), bits - 1))
    }

    /// Runs arithmetic that must leave CF alone.
    #[inline(always)]
    pub fn keeping_carry(&mut self, arithmetic: impl FnOnce(&mut Self) -> u64) -> u64 {
        let carry = self.carry;
        let result = arithmetic(self);
        self.carry = carry;
        result
    }

    /// The low and high halves of a product.
    #[inline(always)]
    pub fn multiply(&mut self, bits: u32, is_signed: bool, a: u64, b: u64) -> (u64, u64) {
        let (product, fits) = if is_signed {
            let product = i128::from(signed(bits, a)) * i128::from(signed(bits, b));
            (product as u128, product == signed(bits, product as u64).into())
        } else {
            let product = u128::from(a) * u128::from(b);
            (product, product >> bits == 0)
        };
        (self.carry, self.overflow) = (!fits, !fits);
        (truncate(bits, product as u64), (product >> bits) as u64)
    }
}
