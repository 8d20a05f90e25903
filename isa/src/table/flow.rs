//! Moves between general registers and memory, the stack, branches, and what does nothing.

use iced_x86::{ConditionCode, Instruction, Mnemonic, OpKind};

use super::{Row, rows};
use crate::{
    AccessKind::{Load, Store},
    Machine,
    bits::signed,
    lower::{File, Lowering},
    op::{Handler, Op, RAX, RBP, RCX, RDX, RSP, Rest, STAGE, ZERO},
    op::{either, handler, next, sized, specialise},
    transfer,
};

/// Specialises for a condition code, as `CONDITION`.
macro_rules! conditional {
    ($instruction:expr, $body:expr) => {{
        use ConditionCode::*;
        specialise!(
            CONDITION: ConditionCode = $instruction.condition_code(),
            [o, no, b, ae, e, ne, be, a, s, ns, p, np, l, ge, le, g],
            $body
        )
    }};
}

/// Extends the sign of the accumulator's low `$from` bits.
macro_rules! extend {
    ($from:expr => $to:expr, $slot:expr, >> $shift:expr) => {
        |l| {
            l.plain(handler!(|m, _| m.set(
                $to,
                $slot,
                (signed($from, m.get(64, RAX)) >> $shift) as u64
            )))
        }
    };
}

pub const ROWS: &[Row] = rows! {
    Mov | Movzx | Movnti => copy,
    Movsx | Movsxd => copy_signed,
    Lea => |l| l.effective_address(l.bits(0), l.register(0)),
    Cbw => extend!(8 => 16, RAX, >> 0),
    Cwde => extend!(16 => 32, RAX, >> 0),
    Cdqe => extend!(32 => 64, RAX, >> 0),
    Cwd => extend!(16 => 16, RDX, >> 63),
    Cdq => extend!(32 => 32, RDX, >> 63),
    Cqo => extend!(64 => 64, RDX, >> 63),
    Cmovo | Cmovno | Cmovb | Cmovae | Cmove | Cmovne | Cmovbe | Cmova | Cmovs | Cmovns | Cmovp
    | Cmovnp | Cmovl | Cmovge | Cmovle | Cmovg => |lowering| {
        let run = sized!(lowering.bits(0), conditional!(lowering.instruction, handler!(|m, op| {
            let (old, new) = (m.get(BITS, op.slots[1]), m.get(BITS, op.slots[2]));
            m.set(BITS, op.slots[0], std::hint::select_unpredictable(m.flags.holds(CONDITION), new, old));
        })));
        lowering.integer(run, Store)
    },
    Seto | Setno | Setb | Setae | Sete | Setne | Setbe | Seta | Sets | Setns | Setp | Setnp | Setl
    | Setge | Setle | Setg => |lowering| {
        let run = conditional!(lowering.instruction, handler!(|m, op| {
            m.set(8, op.slots[0], m.flags.holds(CONDITION).into())
        }));
        lowering.integer(run, Store)
    },

    Push => |l| {
        let value = l.open(0, Load, File::General);
        push(l, value, l.immediate() as u64)
    },
    Pop => |l| {
        let slot = if l.is_memory(0) { STAGE } else { l.register(0) };
        l.access(transfer::pop(l.watched), Load).slots[0] = slot;
        l.close(0, Store, File::General);
    },
    Leave => |l| {
        l.plain(handler!(|m, _| m.set(64, RSP, m.get(64, RBP))));
        l.access(transfer::pop(l.watched), Load).slots[0] = RBP;
    },
    Call => |l| {
        jump(l);
        push(l, ZERO, l.instruction.next_ip())
    },
    Ret => |l| l.access(transfer::pop_ip(l.watched), Load).wide = l.immediate() as u64,
    Jmp => jump,
    Jo | Jno | Jb | Jae | Je | Jne | Jbe | Ja | Js | Jns | Jp | Jnp | Jl | Jge | Jle | Jg => |lowering| {
        let run = conditional!(lowering.instruction, (|m, op, rest| {
            branch(m, op, rest, m.flags.holds(CONDITION))
        }) as Handler);
        lowering.exit(run, lowering.instruction.near_branch_target());
    },
    Jrcxz => |l| l.exit(|m, op, rest| branch(m, op, rest, m.get(64, RCX) == 0), l.instruction.near_branch_target()),
    Loop => count_down::<true, true>,
    Loope => count_down::<true, false>,
    Loopne => count_down::<false, true>,
};

/// The instructions that change nothing that replay follows.
pub const IDLE_ROWS: &[Row] = rows! {
    Nop | Endbr32 | Endbr64 | Rdsspd | Rdsspq | Pause | Lfence | Mfence | Sfence | Clflush
    | Clflushopt | Clwb | Prefetchnta | Prefetcht0 | Prefetcht1 | Prefetcht2 | Prefetchw => |_| (),
};

/// Lowers `cmp` or `test` together with the conditional jump that follows it.
pub fn compare_and_branch(lowering: &mut Lowering, jump: &Instruction) {
    let subtracts = lowering.instruction.mnemonic() == Mnemonic::Cmp;
    let run = sized!(
        lowering.bits(0),
        either!(
            SUBTRACTS = subtracts,
            conditional!(
                jump,
                (|m, op, rest| {
                    let (x, y) = m.sources(BITS, op);
                    match SUBTRACTS {
                        true => m.flags.subtract(BITS, x, y, false),
                        false => m.flags.logic(BITS, x & y),
                    };
                    branch(m, op, rest, m.flags.holds(CONDITION))
                }) as Handler
            )
        )
    );
    lowering.integer(run, Load);
    let number = lowering.index + 1;
    let op = lowering.last();
    (op.wide, op.number) = (jump.near_branch_target(), number);
}

#[inline(always)]
fn branch(m: &mut Machine, op: &Op, rest: Rest, taken: bool) {
    if taken {
        (m.ip, m.retired) = (op.wide, usize::from(op.number) + 1);
    } else {
        next(m, rest);
    }
}

/// `loop` and its kin, by the values of ZF that let them go on.
fn count_down<const IF_ZERO: bool, const IF_NOT_ZERO: bool>(l: &mut Lowering) {
    let run: Handler = |m, op, rest| {
        let count = m.get(64, RCX).wrapping_sub(1);
        m.set(64, RCX, count);
        let allowed = if m.flags.holds(ConditionCode::e) { IF_ZERO } else { IF_NOT_ZERO };
        branch(m, op, rest, count != 0 && allowed);
    };
    l.exit(run, l.instruction.near_branch_target());
}

/// A direct jump needs no operation, because the routine goes on at its target.
fn jump(l: &mut Lowering) {
    if l.instruction.op0_kind() != OpKind::NearBranch64 {
        l.integer(handler!(|m, op| m.ip = m.get(64, op.slots[0])), Load);
    }
}

fn push(l: &mut Lowering, slot: u8, constant: u64) {
    let op = l.access(transfer::push(l.watched), Store);
    (op.slots[0], op.wide) = (slot, constant);
}

fn copy(l: &mut Lowering) {
    if l.is_memory(0) {
        let value = l.open(1, Load, File::General);
        l.store(value, Store, File::General).imm = l.immediate();
    } else if l.is_memory(1) && l.bits(0) >= 32 {
        l.load(l.register(0), Load, File::General);
    } else if l.instruction.op1_kind() == OpKind::Immediate64 {
        let (slot, value) = (l.register(0), l.instruction.immediate64());
        let op = l.push(handler!(|m, op| m.set(64, op.slots[0], op.wide)));
        (op.slots[0], op.wide) = (slot, value);
    } else {
        let run = sized!(
            l.bits(0),
            specialise!(FROM: u32 = l.bits(1), [8, 16, 32, 64], handler!(|m, op| {
                m.set(BITS, op.slots[0], m.sources(FROM, op).1)
            }))
        );
        l.integer(run, Store);
    }
}

fn copy_signed(l: &mut Lowering) {
    if l.is_memory(1) && l.bits(0) >= 32 {
        let run = transfer::load_signed(l.bits(1), l.bits(0), l.watched);
        l.operand_access(run, l.register(0), Load);
    } else {
        let run = sized!(
            l.bits(0),
            specialise!(FROM: u32 = l.bits(1), [8, 16, 32], handler!(|m, op| {
                m.set(BITS, op.slots[0], signed(FROM, m.get(64, op.slots[2])) as u64)
            }))
        );
        l.integer(run, Store);
    }
}
