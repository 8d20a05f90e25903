//! The table of models: one row for each instruction, or for a few that compute the same.
//!
//! A row lists mnemonics and covers all their legacy and VEX forms, but those that [`find`] leaves
//! to capture. The differential test runs every form that has a model on the host CPU.

mod float;
mod flow;
mod integer;
mod packed;
mod shuffle;
mod strings;
mod text;
mod vector;

use std::sync::LazyLock;

pub use flow::compare_and_branch;
use iced_x86::{Code, EncodingKind, Instruction, Mnemonic, OpKind, Register, RflagsBits};
pub use strings::is_repeated;

use crate::lower::Lowering;

/// Lowers an instruction to operations.
pub type Model = fn(&mut Lowering);

pub struct Row {
    mnemonics: &'static [Mnemonic],
    model: Model,
}

macro_rules! rows {
    ($($($mnemonic:ident)|+ => $model:expr,)*) => {
        &[$(Row { mnemonics: &[$(iced_x86::Mnemonic::$mnemonic),+], model: $model }),*]
    };
}
use rows;

/// The flags that replay follows, beside DF.
pub const STATUS_FLAGS: u32 =
    RflagsBits::CF | RflagsBits::PF | RflagsBits::ZF | RflagsBits::SF | RflagsBits::OF;

type Index = Vec<Option<(Model, usize)>>;

static ORDINARY: LazyLock<Index> = LazyLock::new(|| {
    index(&[
        flow::ROWS,
        flow::IDLE_ROWS,
        integer::ROWS,
        packed::ROWS,
        shuffle::ROWS,
        float::ROWS,
        text::ROWS,
    ])
});

/// Kept apart because `movsd` and `cmpsd` each name two instructions.
static STRINGS: LazyLock<Index> = LazyLock::new(|| index(&[strings::ROWS]));

fn index(tables: &[&[Row]]) -> Index {
    let mut index = vec![None; Mnemonic::values().len()];
    for row in tables.iter().copied().flatten() {
        for (variant, &mnemonic) in row.mnemonics.iter().enumerate() {
            let earlier = index[mnemonic as usize].replace((row.model, variant));
            assert!(earlier.is_none(), "{mnemonic:?} has two rows");
        }
    }
    index
}

/// An instruction's model, and the place of its mnemonic in the row.
pub fn find(instruction: &Instruction) -> Option<(Model, usize)> {
    let is_string = instruction.is_string_instruction();
    let found = if is_string { &STRINGS } else { &ORDINARY }[instruction.mnemonic() as usize]?;
    let irregular = if is_string { strings::is_irregular } else { is_irregular };
    let regular = matches!(instruction.encoding(), EncodingKind::Legacy | EncodingKind::VEX)
        && instruction.segment_prefix() != Register::GS
        && (0..instruction.op_count()).all(|operand| is_followed(instruction, operand))
        && !irregular(instruction);
    regular.then_some(found)
}

/// Whether replay can compute the instruction's results, so that the tracer need not capture them.
pub fn is_modelled(instruction: &Instruction) -> bool {
    find(instruction).is_some()
}

/// Whether a modelled instruction changes nothing that replay follows.
pub fn does_nothing(instruction: &Instruction) -> bool {
    flow::IDLE_ROWS.iter().any(|row| row.mnemonics.contains(&instruction.mnemonic()))
}

/// The status flags (`RflagsBits`) that replay may not reproduce after a modelled instruction.
///
/// It reproduces the other flags that the instruction writes, and keeps those that it does not.
/// A shift by `cl` and a repeated comparison write none if their count is 0.
pub fn undefined_flags(instruction: &Instruction) -> u32 {
    use Mnemonic::*;
    let mut undefined = instruction.rflags_undefined();
    if is_shift(instruction) {
        let bits = 8 * match instruction.op0_kind() {
            OpKind::Register => instruction.op0_register().size(),
            _ => instruction.memory_size().size(),
        } as u64;
        let count = instruction.try_immediate(instruction.op_count() - 1).ok();
        let count = count.map(|count| count % bits.max(32));
        if count.is_none_or(|count| count > 1) {
            undefined |= RflagsBits::OF;
        }
        if matches!(instruction.mnemonic(), Shl | Sal | Shr) && count.unwrap_or(31) >= bits {
            undefined |= RflagsBits::CF;
        }
    }
    undefined & STATUS_FLAGS
}

/// Whether the instruction may leave flags alone that it usually writes.
pub fn may_keep_flags(instruction: &Instruction) -> bool {
    is_repeated(instruction)
        || is_shift(instruction) && instruction.op_kinds().last() == Some(OpKind::Register)
}

/// Whether the operand in memory has a 32-bit address.
pub fn has_short_address(instruction: &Instruction) -> bool {
    let is_short = |register: Register| register.is_gpr32() || register == Register::EIP;
    is_short(instruction.memory_base())
        || is_short(instruction.memory_index())
        || instruction.memory_base() == Register::None && instruction.memory_displ_size() == 4
}

pub fn is_in_memory(kind: OpKind) -> bool {
    (OpKind::MemorySegSI..=OpKind::Memory).contains(&kind)
}

fn is_shift(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    matches!(instruction.mnemonic(), Shl | Sal | Shr | Sar | Rol | Ror | Rcl | Rcr | Shld | Shrd)
}

/// Whether an operand lies in the state that replay follows.
fn is_followed(instruction: &Instruction, operand: u32) -> bool {
    match instruction.op_kind(operand) {
        OpKind::Register => {
            let register = instruction.op_register(operand);
            register.is_gpr() || register.is_xmm() || register.is_ymm()
        }
        OpKind::Memory | OpKind::MemorySegRSI | OpKind::MemoryESRDI | OpKind::NearBranch64 => true,
        _ => instruction.try_immediate(operand).is_ok(),
    }
}

/// Whether this form of a listed mnemonic is left to capture: it is rare, or makers disagree on it.
fn is_irregular(instruction: &Instruction) -> bool {
    use {Code::*, Mnemonic::*};
    let code = instruction.code();
    match instruction.mnemonic() {
        Loop | Loope | Loopne => {
            !matches!(code, Loop_rel8_64_RCX | Loope_rel8_64_RCX | Loopne_rel8_64_RCX)
        }
        Push | Pop => instruction.stack_pointer_increment().abs() != 8,
        Call => !matches!(code, Call_rel32_64 | Call_rm64),
        Jmp => !matches!(code, Jmp_rel8_64 | Jmp_rel32_64 | Jmp_rm64),
        Ret => !matches!(code, Retnq | Retnq_imm16),
        Leave => code != Leaveq,
        // With a REX prefix, AMD takes it for an exchange.
        Mnemonic::Pause => instruction.len() > 2,
        Shld | Shrd | Bswap | Movsxd => {
            instruction.op0_register().is_gpr16() || instruction.op1_register().is_gpr16()
        }
        Cmpxchg => instruction.op0_kind() == OpKind::Register,
        Bt | Bts | Btr | Btc => {
            instruction.op1_kind() == OpKind::Register && has_short_address(instruction)
        }
        _ if instruction.is_vsib() => {
            has_short_address(instruction) || instruction.memory_segment() == Register::FS
        }
        _ => false,
    }
}
