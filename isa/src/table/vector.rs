//! The shapes of the rows for vector instructions.
//!
//! `a` and `b` are the last two operands but the immediate, so a lone source is `b`.

/// Each half of the result follows from the same half of the sources.
macro_rules! halves {
    (|$a:pat_param, $b:pat_param| $body:expr) => {
        $crate::table::vector::halves!(|$a, $b, _, _| $body)
    };
    (|$a:pat_param, $b:pat_param, $imm:pat_param, $half:pat_param| $body:expr) => {
        $crate::table::vector::custom!(|m, op| m.set_halves(op, |m, half| {
            let ($a, $b) = (&m.half(op.slots[1], half), &m.half(op.slots[2], half));
            let ($imm, $half) = (op.imm as usize, half);
            $body
        }))
    };
}

/// Each lane of the result follows from the same lane of the sources.
macro_rules! lanes {
    ($type:ty, |$a:pat_param, $b:pat_param| $body:expr) => {
        $crate::table::vector::halves!(|a, b| $crate::bits::build::<$type, _>(|i| {
            let ($a, $b) = (<$type>::at(a, i), <$type>::at(b, i));
            $body
        }))
    };
}

/// The result follows from the whole sources. It is cut or padded to the destination's width.
macro_rules! whole {
    (|$a:pat_param, $b:pat_param, $imm:pat_param| $body:expr) => {
        $crate::table::vector::custom!(|m, op| {
            let ($a, $b, $imm) = (m.vector(op.slots[1]), m.vector(op.slots[2]), op.imm as usize);
            let result: [u8; 32] = $body;
            m.set_vector(op.slots[0], op.width, &result)
        })
    };
}

/// Anything else that writes its first operand.
macro_rules! custom {
    (|$m:ident, $op:pat_param| $body:expr) => {
        |l| l.vector($crate::op::handler!(|$m, $op| $body), $crate::AccessKind::Store)
    };
}

/// Only reads its operands.
macro_rules! inspect {
    (|$m:ident, $op:ident, $a:pat_param, $b:pat_param| $body:expr) => {
        |l| {
            let run = $crate::op::handler!(|$m, $op| {
                let ($a, $b) = (&{ *$m.vector($op.slots[1]) }, &{ *$m.vector($op.slots[2]) });
                $body
            });
            l.vector(run, $crate::AccessKind::Load)
        }
    };
}

pub(super) use {custom, halves, inspect, lanes, whole};
