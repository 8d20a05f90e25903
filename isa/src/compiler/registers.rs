//! Where the program's general registers are while compiled code runs.
//!
//! Those that instructions use without naming them stay where they are, as do the vectors.

use iced_x86::{MemoryOperand, Register};

use super::frame::local;

/// Holds the place of an access in the host's memory, and between units the next address.
pub const POINTER: Register = Register::R9;
/// Holds nothing for long.
pub const SCRATCH: Register = Register::R10;
/// Holds the end of a column of the log.
pub const CURSOR: Register = Register::R11;
/// Holds the program's stack pointer. The host's must stay valid for signal handlers.
pub const STACK: Register = Register::R15;

#[derive(Clone, Copy)]
pub enum Home {
    Host(Register),
    Spilled(MemoryOperand),
}

/// Where the register with a number is. Compilers use the spilled ones least.
pub fn home(number: usize) -> Home {
    match Register::RAX + number as u32 {
        Register::RSP => Home::Host(STACK),
        POINTER => Home::Spilled(local!(spilled[0])),
        SCRATCH => Home::Spilled(local!(spilled[1])),
        CURSOR => Home::Spilled(local!(spilled[2])),
        STACK => Home::Spilled(local!(spilled[3])),
        same => Home::Host(same),
    }
}

/// The number of the general register that holds some part.
pub fn number(part: Register) -> usize {
    part.full_register().number()
}

/// The lowest bytes of a register. For a single byte, it must be one of r8 to r15.
pub fn low(register: Register, bytes: usize) -> Register {
    let number = register.number() as u32;
    match bytes {
        1 => Register::R8L + (number - 8),
        2 => Register::AX + number,
        4 => Register::EAX + number,
        _ => register,
    }
}
