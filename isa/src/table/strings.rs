//! String instructions. A repeated one can pause between elements and go on in a later run.

use iced_x86::{ConditionCode, Instruction, Register};

use super::{Row, rows};
use crate::{
    Machine,
    bits::resize,
    lower::Lowering,
    op::{Handler, Op, RAX, RCX, RDI, RSI, handler, next, specialise},
};

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Move,
    Store,
    Load,
    Compare,
    Scan,
}

impl Kind {
    fn accesses(self) -> u64 {
        if matches!(self, Self::Move | Self::Compare) { 2 } else { 1 }
    }

    fn compares(self) -> bool {
        matches!(self, Self::Compare | Self::Scan)
    }
}

macro_rules! string {
    ($kind:expr) => {
        |l| {
            let (once, repeated) = specialise!(N: usize = l.instruction.memory_size().size(), [1, 2, 4, 8], (
                handler!(|m, op| element::<N>(m, op, $kind, 0)),
                (|m, op, rest| if repeat::<N>(m, op, $kind) { next(m, rest) }) as Handler,
            ));
            lower(l, once, repeated)
        }
    };
}

pub const ROWS: &[Row] = rows! {
    Movsb | Movsw | Movsd | Movsq => string!(Kind::Move),
    Stosb | Stosw | Stosd | Stosq => string!(Kind::Store),
    Lodsb | Lodsw | Lodsd | Lodsq => string!(Kind::Load),
    Cmpsb | Cmpsw | Cmpsd | Cmpsq => string!(Kind::Compare),
    Scasb | Scasw | Scasd | Scasq => string!(Kind::Scan),
};

/// A repeated instruction pauses after this many steps, so that its caller stays in control.
const STEPS_PER_RUN: usize = 1024;

/// A bulk step stays inside one such page of the mirror, whose end is also a page's end.
const PAGE: u64 = 4096;

/// Whether this is a string instruction with a `rep` prefix.
pub fn is_repeated(instruction: &Instruction) -> bool {
    instruction.is_string_instruction()
        && (instruction.has_rep_prefix() || instruction.has_repne_prefix())
}

/// Whether this form is left to capture. `repne` is defined only for those that compare.
pub fn is_irregular(instruction: &Instruction) -> bool {
    instruction.segment_prefix() != Register::None
        || instruction.has_repne_prefix() && instruction.rflags_modified() == 0
}

fn lower(l: &mut Lowering, once: Handler, repeated: Handler) {
    if is_repeated(l.instruction) {
        l.exit(repeated, l.instruction.ip());
        l.last().imm = l.instruction.has_repe_prefix().into();
    } else {
        l.plain(once);
    }
}

#[inline(always)]
fn element<const N: usize>(m: &mut Machine, op: &Op, kind: Kind, number: u64) {
    let bits = 8 * N as u32;
    let step = if m.backwards { (N as u64).wrapping_neg() } else { N as u64 };
    let advance = |m: &mut Machine, slot| {
        let address = m.get(64, slot);
        m.set(64, slot, address.wrapping_add(step));
        address
    };
    let value = if matches!(kind, Kind::Store | Kind::Scan) {
        m.get(bits, RAX)
    } else {
        let address = advance(m, RSI);
        u64::from_le_bytes(resize(&m.load::<N>(op, number, address)))
    };
    let last = number + kind.accesses() - 1;
    if kind == Kind::Load {
        m.set(bits, RAX, value);
    } else if kind.compares() {
        let address = advance(m, RDI);
        let other = u64::from_le_bytes(resize(&m.load::<N>(op, last, address)));
        m.flags.subtract(bits, value, other, false);
    } else {
        let address = advance(m, RDI);
        m.store::<N>(op, last, address, resize(&value.to_le_bytes()));
    }
}

/// Runs elements, and says whether the instruction finished.
#[inline(always)]
fn repeat<const N: usize>(m: &mut Machine, op: &Op, kind: Kind) -> bool {
    for _ in 0..STEPS_PER_RUN {
        let (left, number) = (m.get(64, RCX), m.elements * kind.accesses());
        if left == 0 {
            m.elements = 0;
            return true;
        }
        if !m.watch.may_reach(number + kind.accesses() - 1) {
            break;
        }
        let unwatched = m.first_watched().saturating_sub(number) / kind.accesses();
        let mut count = bulk::<N>(m, kind, left.min(unwatched));
        if count == 0 {
            element::<N>(m, op, kind, number);
            count = 1;
        }
        m.elements += count;
        m.set(64, RCX, left - count);
        if kind.compares() && m.flags.holds(ConditionCode::e) != (op.imm != 0) {
            m.elements = 0;
            return true;
        }
    }
    (m.ip, m.retired) = (op.wide, op.number.into());
    false
}

/// Copies or fills up to `limit` elements at once if it can, and says how many.
#[inline(always)]
fn bulk<const N: usize>(m: &mut Machine, kind: Kind, limit: u64) -> u64 {
    let (source, target) = (m.get(64, RSI), m.get(64, RDI));
    let room = |address| PAGE - address % PAGE;
    let bytes = match kind {
        _ if m.backwards || limit < 16 => 0,
        // A copy to just above its source reads what it has written.
        Kind::Move => {
            let distance = m.mirror.offset(target.wrapping_sub(source));
            room(source).min(room(target)).min(if distance == 0 { PAGE } else { distance.into() })
        }
        Kind::Store => room(target),
        _ => 0,
    };
    let count = limit.min(bytes / N as u64);
    if count > 0 {
        let size = count * N as u64;
        let buffer = &mut [0; PAGE as usize][..size as usize];
        if kind == Kind::Move {
            m.mirror.read(source, buffer);
            m.set(64, RSI, source.wrapping_add(size));
        } else {
            buffer.as_chunks_mut().0.fill(resize::<N>(&m.get(64, RAX).to_le_bytes()));
        }
        m.mirror.write(target, buffer);
        m.set(64, RDI, target.wrapping_add(size));
    }
    count
}
