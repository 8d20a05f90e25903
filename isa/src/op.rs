//! Operations: the small steps that instructions are lowered to.
//!
//! Each operation carries the function that runs it, and that function ends by calling the next
//! operation's. The optimiser turns those calls into jumps, which the CPU predicts better than the
//! single jump of a loop around a `match`. Routines are short, so the stack is safe without it too.

use crate::{AccessKind, Machine};

/// A slot that always holds zero, in both register files.
pub const ZERO: u8 = 16;
/// The general slot that holds the base of `fs`.
pub const FS_BASE: u8 = 17;
/// The general slot for an address that an earlier operation computed.
pub const ADDRESS: u8 = 18;
/// Operand `n` is staged in slot `STAGE + n` when it is in memory or in a high byte.
pub const STAGE: u8 = 20;

pub const RAX: u8 = 0;
pub const RCX: u8 = 1;
pub const RDX: u8 = 2;
pub const RBX: u8 = 3;
pub const RSP: u8 = 4;
pub const RBP: u8 = 5;
pub const RSI: u8 = 6;
pub const RDI: u8 = 7;

/// The operations that are still to run.
pub type Rest<'a> = std::slice::Iter<'a, Op>;

/// Runs an operation, and then the rest.
pub type Handler = fn(&mut Machine, &Op, Rest);

/// How much of a vector register an operation writes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Width {
    /// The low half. The high half stays.
    Legacy,
    /// The low half. The high half is cleared.
    Xmm,
    /// Both halves.
    Ymm,
}

/// One step of a routine, in 32 bytes.
#[derive(Clone, Copy)]
pub struct Op {
    pub run: Handler,
    /// A displacement, an address or a 64-bit constant.
    pub wide: u64,
    /// An immediate. It is added to a slot's value, and that slot is [`ZERO`] if there is one, so
    /// that one handler serves both forms.
    pub imm: i32,
    /// The caller's name for the instruction.
    pub tag: u32,
    /// The result, then the sources. For an access: the value, the base and the index.
    pub slots: [u8; 4],
    pub scale: u8,
    /// The number of an access. For an operation that can leave the routine, how many of the
    /// routine's instructions come before its own.
    pub number: u8,
    pub kind: AccessKind,
    pub width: Width,
}

impl Op {
    /// The bytes in the operation's widest vector operand.
    pub fn vector_size(&self) -> usize {
        if self.width == Width::Ymm { 32 } else { 16 }
    }
}

#[inline(always)]
pub fn next(machine: &mut Machine, mut rest: Rest) {
    if let Some(op) = rest.next() {
        (op.run)(machine, op, rest);
    }
}

/// A [`Handler`] that runs its body and goes on.
macro_rules! handler {
    (|$m:ident, $op:pat_param| $body:expr) => {
        (|$m: &mut $crate::Machine, $op: &$crate::op::Op, rest: $crate::op::Rest| {
            $body;
            $crate::op::next($m, rest)
        }) as $crate::op::Handler
    };
}

/// Compiles `$body` once for each listed value of a constant, and picks the one that equals `$value`.
macro_rules! specialise {
    ($name:ident: $type:ty = $value:expr, [$($case:expr),*], $body:expr) => {
        match $value {
            $(value if value == $case => {
                const $name: $type = $case;
                $body
            })*
            value => unreachable!("no modelled instruction has {} {value:?}", stringify!($name)),
        }
    };
}

/// [`specialise`] for the operand size, as `BITS`.
macro_rules! sized {
    ($bits:expr, $body:expr) => {
        $crate::op::specialise!(BITS: u32 = $bits, [8, 16, 32, 64], $body)
    };
}

/// [`specialise`] for a switch.
macro_rules! either {
    ($name:ident = $value:expr, $body:expr) => {
        if $value {
            const $name: bool = true;
            $body
        } else {
            const $name: bool = false;
            $body
        }
    };
}

pub(crate) use {either, handler, sized, specialise};
