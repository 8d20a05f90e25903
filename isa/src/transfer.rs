//! The operations that move data between the mirror and slots.
//!
//! Each has a watched handler and a quick one. The quick one does only the common case, and jumps
//! to the watched one otherwise, before it has changed anything. So it needs no stack frame.

use crate::{
    Machine,
    bits::{resize, signed},
    op::{Handler, Op, RSP, Rest, either, next, sized, specialise},
};

/// The handler for a load of `N` bytes from `$address`, which `$finish` then uses.
macro_rules! loading {
    ($watched:expr, |$m:ident, $op:ident| $address:expr, |$bytes:ident| $finish:expr) => {{
        #[inline(never)]
        fn careful($m: &mut Machine, $op: &Op, rest: Rest) {
            let $bytes = $m.load::<N>($op, $op.number.into(), $address);
            $finish;
            next($m, rest)
        }
        fn quick($m: &mut Machine, $op: &Op, rest: Rest) {
            let Some(&mut $bytes) = $m.mirror.get::<N>($address) else {
                return careful($m, $op, rest);
            };
            $finish;
            next($m, rest)
        }
        if $watched { careful as Handler } else { quick }
    }};
}

/// The handler for a store of the `N` bytes of `$value` to `$address`, followed by `$finish`.
macro_rules! storing {
    ($watched:expr, |$m:ident, $op:ident| $address:expr, $value:expr $(, $finish:expr)?) => {{
        #[inline(never)]
        fn careful($m: &mut Machine, $op: &Op, rest: Rest) {
            $m.store::<N>($op, $op.number.into(), $address, $value);
            $($finish;)?
            next($m, rest)
        }
        fn quick($m: &mut Machine, $op: &Op, rest: Rest) {
            let value = $value;
            let Some(bytes) = $m.mirror.get::<N>($address) else { return careful($m, $op, rest) };
            *bytes = value;
            $($finish;)?
            next($m, rest)
        }
        if $watched { careful as Handler } else { quick }
    }};
}

/// Specialises for the access's size, as `N`, and for whether its address has an index.
macro_rules! shaped {
    ($size:expr, $sizes:tt, $indexed:expr, $body:expr) => {
        specialise!(N: usize = $size, $sizes, either!(INDEXED = $indexed, $body))
    };
}

#[inline(always)]
fn word(bytes: &[u8]) -> u64 {
    u64::from_le_bytes(resize(bytes))
}

pub fn load_general(size: usize, indexed: bool, watched: bool) -> Handler {
    shaped!(size, [1, 2, 4, 8], indexed, {
        loading!(watched, |m, op| m.address(op, INDEXED), |bytes| {
            m.set(64, op.slots[0], word(&bytes))
        })
    })
}

pub fn load_signed(from_bits: u32, to_bits: u32, watched: bool) -> Handler {
    specialise!(N: usize = from_bits as usize / 8, [1, 2, 4], sized!(to_bits, {
        loading!(watched, |m, op| m.address(op, true), |bytes| {
            m.set(BITS, op.slots[0], signed(8 * N as u32, word(&bytes)) as u64)
        })
    }))
}

pub fn store_general(size: usize, indexed: bool, watched: bool) -> Handler {
    shaped!(size, [1, 2, 4, 8], indexed, {
        storing!(
            watched,
            |m, op| m.address(op, INDEXED),
            resize(&m.get(64, op.slots[0]).wrapping_add_signed(op.imm.into()).to_le_bytes())
        )
    })
}

pub fn load_vector(size: usize, indexed: bool, watched: bool) -> Handler {
    shaped!(size, [1, 2, 4, 8, 16, 32], indexed, {
        loading!(watched, |m, op| m.address(op, INDEXED), |bytes| {
            m.set_vector(op.slots[0], op.width, &bytes)
        })
    })
}

pub fn store_vector(size: usize, indexed: bool, watched: bool) -> Handler {
    shaped!(size, [4, 8, 16, 32], indexed, {
        storing!(watched, |m, op| m.address(op, INDEXED), resize(m.vector(op.slots[0])))
    })
}

/// The size of a stack slot.
const N: usize = 8;

#[inline(always)]
fn move_stack(m: &mut Machine, by: u64) {
    m.set(64, RSP, m.get(64, RSP).wrapping_add(by));
}

/// Pushes a slot's value plus a constant.
pub fn push(watched: bool) -> Handler {
    storing!(
        watched,
        |m, op| m.get(64, RSP).wrapping_sub(8),
        m.get(64, op.slots[0]).wrapping_add(op.wide).to_le_bytes(),
        move_stack(m, 8u64.wrapping_neg())
    )
}

pub fn pop(watched: bool) -> Handler {
    loading!(watched, |m, op| m.get(64, RSP), |bytes| {
        move_stack(m, 8);
        m.set(64, op.slots[0], word(&bytes))
    })
}

/// Pops the next address, and then a constant number of bytes.
pub fn pop_ip(watched: bool) -> Handler {
    loading!(watched, |m, op| m.get(64, RSP), |bytes| {
        move_stack(m, 8 + op.wide);
        m.ip = word(&bytes)
    })
}
