//! Integer arithmetic, logic, shifts and bit counting.
//!
//! In a row, `f` is the flags, `a` and `b` are the sources cut to the operand size, and `BITS` is
//! that size.

use iced_x86::{ConditionCode, OpKind};

use super::{Row, rows};
use crate::{
    AccessKind::{Load, Modify, Store},
    Machine,
    bits::{bit, signed, truncate},
    lower::Lowering,
    machine::Flags,
    op::{ADDRESS, RAX, RBX, RCX, RDX, either, handler, sized},
};

/// A handler for each operand size, with and without the flags that nobody will read.
macro_rules! with_flags {
    ($l:ident, |$m:ident, $op:ident, $f:ident, $a:ident, $b:ident| $body:expr, $finish:expr) => {
        sized!(
            $l.bits(0),
            either!(
                LIVE = $l.flags_live,
                handler!(|$m, $op| {
                    let ($a, $b) = $m.sources(BITS, $op);
                    let mut unread = $m.flags;
                    let $f = if LIVE { &mut $m.flags } else { &mut unread };
                    let result: u64 = $body;
                    $finish(result)
                })
            )
        )
    };
}

/// The first operand becomes a function of the last two. `$role` says whether it is also read.
macro_rules! binary {
    ($role:expr, |$f:pat_param, $a:pat_param, $b:pat_param| $body:expr) => {
        |l| {
            let run = with_flags!(
                l,
                |m, op, f, a, b| {
                    let ($f, $a, $b) = (f, a, b);
                    $body
                },
                |result| m.set(BITS, op.slots[0], result)
            );
            l.integer(run, $role)
        }
    };
}

/// Only the flags change.
macro_rules! compare {
    (|$f:ident, $a:ident, $b:ident| $body:expr) => {
        |l| {
            let run = with_flags!(l, |m, op, $f, $a, $b| $body, |_| ());
            l.integer(run, Load)
        }
    };
}

/// A shift or rotation. A count of 0 changes no flags.
macro_rules! shift {
    (|$f:ident, $a:ident, $count:ident| $body:expr) => {
        binary!(Modify, |$f, $a, count| match shift_count(BITS, count) {
            0 => $a,
            $count => $body,
        })
    };
}

/// Anything else, for each operand size.
macro_rules! custom {
    ($role:expr, |$m:ident, $op:pat_param| $body:expr) => {
        |l| l.integer(sized!(l.bits(0), handler!(|$m, $op| $body)), $role)
    };
}

/// `bt` and its kin: CF becomes the bit that `mask` selects.
macro_rules! bit_test {
    ($role:expr, |$a:ident, $mask:pat_param| $body:expr) => {
        |l| {
            follow_bit_offset(l);
            let model: fn(&mut Lowering) = custom!($role, |m, op| {
                let ($a, offset) = m.sources(BITS, op);
                let index = offset as u32 % BITS;
                let $mask = 1u64 << index;
                m.flags.carry = bit($a, index);
                if $role == Modify {
                    m.set(BITS, op.slots[0], $body);
                }
            });
            model(l)
        }
    };
}

/// `bsf` and `bsr`. Both makers leave the whole register alone if the source is 0.
macro_rules! bit_scan {
    ($index:expr) => {
        custom!(Store, |m, op| {
            let (_, b) = m.sources(BITS, op);
            m.flags.set_zero(b == 0);
            if b != 0 {
                m.set(BITS, op.slots[0], $index(b).into());
            }
        })
    };
}

/// `shld` and `shrd`: the result and CF from the destination, the filler and the count.
macro_rules! double_shift {
    (|$a:ident, $filler:ident, $count:ident| $body:expr) => {
        custom!(Modify, |m, op| {
            let ($a, ($filler, count)) = (m.get(BITS, op.slots[0]), m.sources(BITS, op));
            let result = match shift_count(BITS, count) {
                0 => $a,
                $count => {
                    let (result, carry) = $body;
                    m.flags.result(BITS, result, carry, bit(result ^ $a, BITS - 1))
                }
            };
            m.set(BITS, op.slots[0], result);
        })
    };
}

pub const ROWS: &[Row] = rows! {
    Add => binary!(Modify, |f, a, b| f.add(BITS, a, b, false)),
    Adc => binary!(Modify, |f, a, b| f.add(BITS, a, b, f.carry)),
    Sub => binary!(Modify, |f, a, b| f.subtract(BITS, a, b, false)),
    Sbb => binary!(Modify, |f, a, b| f.subtract(BITS, a, b, f.carry)),
    Inc => binary!(Modify, |f, a, _| f.keeping_carry(|f| f.add(BITS, a, 1, false))),
    Dec => binary!(Modify, |f, a, _| f.keeping_carry(|f| f.subtract(BITS, a, 1, false))),
    Neg => binary!(Modify, |f, a, _| f.subtract(BITS, 0, a, false)),
    And => binary!(Modify, |f, a, b| f.logic(BITS, a & b)),
    Or => binary!(Modify, |f, a, b| f.logic(BITS, a | b)),
    Xor => binary!(Modify, |f, a, b| f.logic(BITS, a ^ b)),
    Not => binary!(Modify, |_, a, _| !a),
    Cmp => compare!(|f, a, b| f.subtract(BITS, a, b, false)),
    Test => compare!(|f, a, b| f.logic(BITS, a & b)),
    Adcx => binary!(Modify, |f, a, b| add_chained(BITS, a, b, &mut f.carry)),
    Adox => binary!(Modify, |f, a, b| add_chained(BITS, a, b, &mut f.overflow)),

    Mul => custom!(Load, |m, op| multiply(m, BITS, false, op.slots[0])),
    Imul => |l| {
        let widening: fn(&mut Lowering) = custom!(Load, |m, op| multiply(m, BITS, true, op.slots[0]));
        let truncating: fn(&mut Lowering) = binary!(Store, |f, a, b| f.multiply(BITS, true, a, b).0);
        if l.instruction.op_count() == 1 { widening(l) } else { truncating(l) }
    },
    Mulx => custom!(Store, |m, op| {
        let (a, b) = (m.get(BITS, RDX), m.get(BITS, op.slots[2]));
        let (low, high) = Flags::default().multiply(BITS, false, a, b);
        m.set(BITS, op.slots[1], low);
        m.set(BITS, op.slots[0], high);
    }),
    Div => custom!(Load, |m, op| divide(m, BITS, op.slots[0], unsigned_quotient)),
    Idiv => custom!(Load, |m, op| divide(m, BITS, op.slots[0], signed_quotient)),

    Shl | Sal => shift!(|f, a, n| {
        let carry = n <= BITS && bit(a, BITS - n);
        f.result(BITS, a << n, carry, bit(a << n, BITS - 1) != carry)
    }),
    Shr => shift!(|f, a, n| f.result(BITS, a >> n, bit(a, n - 1), bit(a, BITS - 1))),
    Sar => shift!(|f, a, n| {
        let a = signed(BITS, a);
        f.result(BITS, (a >> n) as u64, bit(a as u64, n - 1), false)
    }),
    Rol => shift!(|f, a, n| {
        let result = rotate_right(BITS, a, BITS - n % BITS);
        (f.carry, f.overflow) = (bit(result, 0), bit(result, 0) != bit(result, BITS - 1));
        result
    }),
    Ror => shift!(|f, a, n| {
        let result = rotate_right(BITS, a, n);
        (f.carry, f.overflow) = (bit(result, BITS - 1), bit(result ^ result << 1, BITS - 1));
        result
    }),
    Rcl => shift!(|f, a, n| rotate_through_carry(f, BITS, a, n % (BITS + 1))),
    Rcr => shift!(|f, a, n| rotate_through_carry(f, BITS, a, (BITS + 1) - n % (BITS + 1))),
    Shld => double_shift!(|a, b, n| (a << n | b >> (BITS - n), bit(a, BITS - n))),
    Shrd => double_shift!(|a, b, n| (a >> n | b << (BITS - n), bit(a, n - 1))),
    Shlx => binary!(Store, |_, a, b| a << shift_count(BITS, b)),
    Shrx => binary!(Store, |_, a, b| a >> shift_count(BITS, b)),
    Sarx => binary!(Store, |_, a, b| (signed(BITS, a) >> shift_count(BITS, b)) as u64),
    Rorx => binary!(Store, |_, a, b| rotate_right(BITS, a, b as u32)),

    Bt => bit_test!(Load, |a, _| a),
    Bts => bit_test!(Modify, |a, mask| a | mask),
    Btr => bit_test!(Modify, |a, mask| a & !mask),
    Btc => bit_test!(Modify, |a, mask| a ^ mask),
    Bsf => bit_scan!(u64::trailing_zeros),
    Bsr => bit_scan!(u64::ilog2),
    Tzcnt => binary!(Store, |f, _, b| f.result(BITS, b.trailing_zeros().min(BITS).into(), b == 0, false)),
    Lzcnt => binary!(Store, |f, _, b| f.result(BITS, (b.leading_zeros() - (64 - BITS)).into(), b == 0, false)),
    Popcnt => binary!(Store, |f, _, b| {
        *f = Flags::new(b == 0, false, false);
        b.count_ones().into()
    }),
    Andn => binary!(Store, |f, a, b| f.logic(BITS, !a & b)),
    Blsi => binary!(Store, |f, _, b| f.result(BITS, b & b.wrapping_neg(), b != 0, false)),
    Blsr => binary!(Store, |f, _, b| f.result(BITS, b & b.wrapping_sub(1), b == 0, false)),
    Blsmsk => binary!(Store, |f, _, b| f.result(BITS, b ^ b.wrapping_sub(1), b == 0, false)),
    Bzhi => binary!(Store, |f, a, b| f.result(BITS, low_bits(a, b as u8), b as u8 >= BITS as u8, false)),
    Bextr => binary!(Store, |f, a, b| f.logic(BITS, low_bits(a.unbounded_shr(b as u32 & 0xff), (b >> 8) as u8))),
    Pdep => binary!(Store, |_, a, b| set_bits(b).fold(0, |sum, (from, to)| sum | (a >> from & 1) << to)),
    Pext => binary!(Store, |_, a, b| set_bits(b).fold(0, |sum, (to, from)| sum | (a >> from & 1) << to)),
    Bswap => binary!(Modify, |_, a, _| a.swap_bytes() >> (64 - BITS)),
    Movbe => binary!(Store, |_, _, b| b.swap_bytes() >> (64 - BITS)),
    Crc32 => |l| {
        let run = sized!(l.bits(1), handler!(|m, op| {
            let sum = crc32c(m.get(32, op.slots[1]), m.get(BITS, op.slots[2]), BITS);
            m.set(32, op.slots[0], sum);
        }));
        l.integer(run, Modify)
    },

    Xchg => |l| l.exchange(sized!(l.bits(0), handler!(|m, op| {
        let (a, b) = m.sources(BITS, op);
        m.set(BITS, op.slots[2], a);
        m.set(BITS, op.slots[0], b);
    }))),
    Xadd => |l| l.exchange(sized!(l.bits(0), handler!(|m, op| {
        let (a, b) = m.sources(BITS, op);
        let sum = m.flags.add(BITS, a, b, false);
        m.set(BITS, op.slots[2], a);
        m.set(BITS, op.slots[0], sum);
    }))),
    Cmpxchg => |l| {
        l.pin_address();
        l.integer(sized!(l.bits(0), handler!(|m, op| {
            let (old, new) = m.sources(BITS, op);
            m.flags.subtract(BITS, m.get(BITS, RAX), old, false);
            if m.flags.holds(ConditionCode::e) { m.set(BITS, op.slots[0], new) } else { m.set(BITS, RAX, old) }
        })), Modify)
    },
    Cmpxchg8b => |l| compare_exchange_pair::<32>(l),
    Cmpxchg16b => |l| compare_exchange_pair::<64>(l),

    Clc => |l| l.plain(handler!(|m, _| m.flags.carry = false)),
    Stc => |l| l.plain(handler!(|m, _| m.flags.carry = true)),
    Cmc => |l| l.plain(handler!(|m, _| m.flags.carry ^= true)),
    Cld => |l| l.plain(handler!(|m, _| m.backwards = false)),
    Std => |l| l.plain(handler!(|m, _| m.backwards = true)),
};

#[inline(always)]
fn shift_count(bits: u32, count: u64) -> u32 {
    count as u32 % bits.max(32)
}

#[inline(always)]
fn rotate_right(bits: u32, value: u64, count: u32) -> u64 {
    value >> (count % bits) | value << (count.wrapping_neg() % bits)
}

/// Rotates the value and CF left together.
fn rotate_through_carry(flags: &mut Flags, bits: u32, value: u64, count: u32) -> u64 {
    let ring = u128::from(flags.carry) << bits | u128::from(value);
    let ring = ring << count | ring >> (bits + 1 - count);
    if !count.is_multiple_of(bits + 1) {
        (flags.carry, flags.overflow) = (ring >> bits & 1 != 0, bit(ring as u64 ^ value, bits - 1));
    }
    ring as u64
}

#[inline(always)]
fn add_chained(bits: u32, a: u64, b: u64, carry: &mut bool) -> u64 {
    let mut flags = Flags::default();
    let sum = flags.add(bits, a, b, *carry);
    *carry = flags.carry;
    sum
}

#[inline(always)]
fn low_bits(value: u64, count: u8) -> u64 {
    value & !u64::MAX.unbounded_shl(count.into())
}

/// The rank and the index of each set bit.
fn set_bits(mut mask: u64) -> impl Iterator<Item = (u32, u32)> {
    (0..mask.count_ones()).map(move |rank| {
        let index = mask.trailing_zeros();
        mask &= mask - 1;
        (rank, index)
    })
}

fn crc32c(sum: u64, data: u64, bits: u32) -> u64 {
    const POLYNOMIAL: u64 = 0x82f6_3b78;
    (0..bits).fold(sum ^ data, |sum, _| (sum >> 1) ^ ((sum & 1) * POLYNOMIAL))
}

/// Writes a double-size value: to `ax` for bytes, else to `rax` and `rdx`.
#[inline(always)]
fn set_pair(m: &mut Machine, bits: u32, (low, high): (u64, u64)) {
    if bits == 8 {
        m.set(16, RAX, high << 8 | truncate(8, low));
    } else {
        m.set(bits, RAX, low);
        m.set(bits, RDX, high);
    }
}

#[inline(always)]
fn multiply(m: &mut Machine, bits: u32, is_signed: bool, factor: u8) {
    let (a, b) = (m.get(bits, RAX), m.get(bits, factor));
    let product = m.flags.multiply(bits, is_signed, a, b);
    set_pair(m, bits, product);
}

/// A division that faults never retires, so what it leaves in the registers does not matter.
#[inline(always)]
fn divide(m: &mut Machine, bits: u32, by: u8, quotient: impl Fn(u32, u128, u64) -> Option<u64>) {
    let high = if bits == 8 { m.get(16, RAX) >> 8 } else { m.get(bits, RDX) };
    let (low, divisor) = (m.get(bits, RAX), m.get(bits, by));
    if let Some(quotient) = quotient(bits, u128::from(high) << bits | u128::from(low), divisor) {
        set_pair(m, bits, (quotient, low.wrapping_sub(quotient.wrapping_mul(divisor))));
    }
}

#[inline(always)]
fn unsigned_quotient(_: u32, dividend: u128, divisor: u64) -> Option<u64> {
    match u64::try_from(dividend) {
        Ok(dividend) => dividend.checked_div(divisor),
        Err(_) => Some(dividend.checked_div(divisor.into())? as u64),
    }
}

#[inline(always)]
fn signed_quotient(bits: u32, dividend: u128, divisor: u64) -> Option<u64> {
    let dividend = (dividend << (128 - 2 * bits)) as i128 >> (128 - 2 * bits);
    match i64::try_from(dividend) {
        Ok(dividend) => Some(dividend.checked_div(signed(bits, divisor))? as u64),
        Err(_) => Some(dividend.checked_div(signed(bits, divisor).into())? as u64),
    }
}

/// A bit offset in a register reaches beyond the operand in memory, in both directions.
fn follow_bit_offset(l: &mut Lowering) {
    if l.is_memory(0) && l.instruction.op1_kind() == OpKind::Register {
        l.pin_address();
        let run = sized!(
            l.bits(0),
            handler!(|m, op| {
                let words = signed(BITS, m.get(BITS, op.slots[0])) >> BITS.ilog2();
                let address = m.get(64, ADDRESS).wrapping_add_signed(words * i64::from(BITS / 8));
                m.set(64, ADDRESS, address);
            })
        );
        let offset = l.register(1);
        l.push(run).slots[0] = offset;
    }
}

fn compare_exchange_pair<const BITS: u32>(l: &mut Lowering) {
    l.pin_address();
    let run = handler!(|m, op| {
        let pair = |low, high| u128::from(m.get(BITS, high)) << BITS | u128::from(m.get(BITS, low));
        let old = u128::from_le_bytes(m.half(op.slots[0], 0));
        let (expected, new) = (pair(RAX, RDX), pair(RBX, RCX));
        m.flags.set_zero(old == expected);
        if old == expected {
            m.set_half(op.slots[0], 0, new.to_le_bytes());
        } else {
            set_pair(m, BITS, (old as u64, (old >> BITS) as u64));
        }
    });
    l.vector(run, Modify);
}
