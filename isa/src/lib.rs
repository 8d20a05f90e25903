//! What x86-64 instructions read, write and compute.

use iced_x86::Instruction;

/// The revision of the set of modelled instructions. It rises when the set grows.
pub const MODEL_REVISION: u32 = 1;

/// Whether replay can compute the instruction's results, so that the tracer need not capture them.
pub fn is_modelled(_instruction: &Instruction) -> bool {
    false
}

/// The status flags (`RflagsBits`) that replay may not reproduce after a modelled instruction.
pub fn undefined_flags(instruction: &Instruction) -> u32 {
    instruction.rflags_undefined()
}
