//! The state of a unit that is being compiled.

use iced_x86::{IcedError, Instruction, Register};

use super::{
    Duties,
    actions::Study,
    assembler::{Assembler, Label, emit},
    flags::Whereabouts,
    halts::{Halt, Logged},
    links::Links,
    memory::Windows,
    paths::Paths,
    registers::{CURSOR, Home, POINTER, home, low},
};
use crate::Step;

pub struct Emitter<'a> {
    pub code: Assembler,
    pub paths: &'a Paths<'a>,
    /// By block and instruction.
    pub studies: &'a [Vec<Study>],
    /// The unit's number, and the links and halts of all units.
    pub unit: u32,
    pub links: &'a mut Links,
    pub halts: &'a mut Vec<Halt>,
    /// By block: its code, if it is a head.
    pub heads: Vec<Option<Label>>,
    /// The stops whose code is yet to come, with their names.
    pub stubs: Vec<(Label, u32)>,
    pub at: Position,
    pub path: Path,
}

/// The current instruction.
#[derive(Clone, Copy, Default)]
pub struct Position {
    pub block: usize,
    pub index: usize,
    /// The flags that may be read from its start and from its end.
    pub live_before: u32,
    pub live_after: u32,
    /// Where to go to stop before it, once something has needed that.
    pub stop: Option<Label>,
    /// What was logged before it.
    pub logged: Logged,
}

/// What is known on the way from a head.
#[derive(Clone, Default)]
pub struct Path {
    /// The instructions of the blocks before the current one, and how many the budget is known to allow.
    pub retired: u32,
    pub prepaid: u32,
    pub logged: Logged,
    pub flags: Whereabouts,
    pub windows: Windows,
    /// The window that `POINTER` holds, and the column whose end `CURSOR` holds.
    pub window: Option<usize>,
    pub column: Option<usize>,
}

impl<'a> Emitter<'a> {
    pub fn steps(&self) -> &'a [Step] {
        &self.paths.blocks[self.at.block].steps
    }

    pub fn step(&self) -> &'a Step {
        &self.steps()[self.at.index]
    }

    pub fn instruction(&self) -> &'a Instruction {
        &self.step().instruction
    }

    pub fn study(&self) -> &'a Study {
        &self.studies[self.at.block][self.at.index]
    }

    pub fn duties(&self) -> Duties {
        self.paths.blocks[self.at.block].duties
    }

    /// Takes it that the instruction changes its first operand.
    pub fn emit(&mut self, instruction: Result<Instruction, IcedError>) {
        if let Ok(instruction) = &instruction {
            self.forget(instruction.op0_register().full_register());
        }
        self.code.emit(instruction);
    }

    /// Notes that a register of the host has changed.
    pub fn forget(&mut self, register: Register) {
        match register {
            POINTER => self.path.window = None,
            CURSOR => self.path.column = None,
            _ => {}
        }
    }

    /// It leaves the flags alone, as do the next three.
    pub fn constant(&mut self, into: Register, value: u64) {
        match u32::try_from(value) {
            Ok(value) => emit!(self, Mov_r32_imm32, low(into, 4), value),
            Err(_) => emit!(self, Mov_r64_imm64, into, value),
        }
    }

    /// Copies one of the program's registers to one of the host's.
    pub fn read(&mut self, into: Register, number: usize) {
        match home(number) {
            Home::Host(register) => emit!(self, Mov_r64_rm64, into, register),
            Home::Spilled(slot) => emit!(self, Mov_r64_rm64, into, slot),
        }
    }

    /// A register of the host that has the value of one of the program's: its home, or else `spare`.
    pub fn reading(&mut self, number: usize, spare: Register) -> Register {
        if let Home::Host(register) = home(number) {
            return register;
        }
        self.read(spare, number);
        spare
    }

    /// Sets one of the program's registers to what `write` leaves in its home, or else in `spare`.
    pub fn writing(
        &mut self,
        number: usize,
        spare: Register,
        write: impl FnOnce(&mut Self, Register),
    ) {
        match home(number) {
            Home::Host(register) => write(self, register),
            Home::Spilled(slot) => {
                write(self, spare);
                emit!(self, Mov_rm64_r64, slot, spare);
            }
        }
    }
}
