//! What the earlier instructions of a block can spare a check.

use iced_x86::Mnemonic;
use rewake_formats::trace::AccessKind;

use super::{
    classify::{Form, has_bit_offset, register_bits},
    plan::PlannedInstruction,
};

/// Whether a step stores to a place that the block has read, with no store since.
///
/// It then needs no check. Another thread can have written there meanwhile only in a data race, and
/// in one it can also write between a check and its store.
pub fn overwrites_what_was_read(store: &PlannedInstruction, before: &[PlannedInstruction]) -> bool {
    let Form::Access(AccessKind::Store, size) = store.form else { return false };
    let place = |step: &PlannedInstruction| {
        let instruction = &step.instruction;
        let index = (instruction.memory_index(), instruction.memory_index_scale());
        let start = (instruction.memory_segment(), instruction.memory_base());
        (start, index, instruction.memory_displacement64())
    };
    let keeps_place = |step: &&PlannedInstruction| {
        matches!(step.form, Form::Plain | Form::Branch | Form::Access(AccessKind::Load, _))
            && step.capture.is_none()
            && !step.may_store
            && step.writes & address_registers(store) == 0
    };
    let reads_place = |step: &PlannedInstruction| {
        step.form == Form::Access(AccessKind::Load, size)
            && place(step) == place(store)
            && !has_bit_offset(&step.instruction)
    };
    before.iter().rev().take_while(keeps_place).any(reads_place)
}

fn address_registers(step: &PlannedInstruction) -> u16 {
    let instruction = &step.instruction;
    register_bits(instruction.memory_base()).0 | register_bits(instruction.memory_index()).0
}

/// The index of the comparison of registers that set the flags before a step, if neither that step
/// nor one in between changes those registers. Running it again is cheaper than saving the flags.
pub fn repeatable_comparison(
    step: &PlannedInstruction,
    before: &[PlannedInstruction],
) -> Option<u8> {
    let last = before.last()?;
    let index = match last.instruction.mnemonic() {
        Mnemonic::Cmp | Mnemonic::Test if !last.has_access => before.len() as u8 - 1,
        _ => last.comparison.filter(|_| last.flags.changed == 0)?,
    };
    (before[usize::from(index)].uses & step.writes == 0).then_some(index)
}

/// In which direction a step's address moves from one round of a loop to the next, if one of its
/// registers goes up or down by a constant.
pub fn direction(step: &PlannedInstruction, round: &[PlannedInstruction]) -> Option<i64> {
    let moves = |other: &&PlannedInstruction| other.writes & address_registers(step) != 0;
    let instruction = &round.iter().find(moves)?.instruction;
    let sign = (instruction.try_immediate(1).ok()? as i64).signum();
    match instruction.mnemonic() {
        Mnemonic::Add => Some(sign),
        Mnemonic::Sub => Some(-sign),
        _ => None,
    }
}
