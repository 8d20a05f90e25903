//! Emits the instructions that do not jump.

use iced_x86::{ConditionCode, EncodingKind, MemoryOperand, Mnemonic, OpKind, Register};

use super::{
    actions::{Direct, Touch},
    address::Address,
    assembler::{at, emit},
    emitter::Emitter,
    frame::local,
    registers::{CURSOR, POINTER, SCRATCH, STACK, low, number},
};

/// What a push stores.
#[derive(Clone, Copy)]
pub enum Pushed {
    Constant(u64),
    Register(usize),
    /// What the frame holds.
    Held,
}

impl Emitter<'_> {
    pub fn direct(&mut self, direct: &Direct) {
        match self.study().touches[0] {
            Some(touch) => self.access(touch, |e, place| e.run_directly(*direct, Some(place))),
            None => self.run_directly(*direct, None),
        }
    }

    fn run_directly(&mut self, mut direct: Direct, place: Option<MemoryOperand>) {
        if let Some(place) = place {
            direct.instruction.set_memory_displacement64(place.displacement as u64);
        }
        let instruction = direct.instruction;
        let is_sse = instruction.encoding() == EncodingKind::Legacy
            && instruction.memory_size().size() == 16;
        match (instruction.mnemonic(), place) {
            (Mnemonic::Div | Mnemonic::Idiv, _) => self.guard_division(place),
            (mnemonic, Some(place)) if is_sse && mnemonic != Mnemonic::Movups => {
                self.guard_alignment(place);
            }
            _ => {}
        }
        self.provide_flags();
        let stand_ins = direct.stand_ins.into_iter().flatten();
        stand_ins.clone().filter(|it| it.is_read).for_each(|it| self.read(it.host, it.number));
        self.code.emit(Ok(instruction));
        for stand_in in stand_ins.filter(|it| it.is_written) {
            self.writing(stand_in.number, stand_in.host, Self::forget);
        }
    }

    /// Stops unless the quotient is sure to fit.
    fn guard_division(&mut self, place: Option<MemoryOperand>) {
        self.vacate_flags(self.at.live_before != 0);
        let original = self.instruction();
        let size = match place {
            Some(_) => original.memory_size().size(),
            None => original.op0_register().size(),
        };
        let (divisor, sign) = (low(SCRATCH, size), low(CURSOR, size));
        let (lower, upper) = (low(Register::RAX, size), low(Register::RDX, size));
        match place {
            None => self.read(SCRATCH, number(original.op0_register())),
            Some(place) if size == 4 => emit!(self, Mov_r32_rm32, divisor, place),
            Some(place) => emit!(self, Mov_r64_rm64, divisor, place),
        }
        let compare = |e: &mut Self, a: Register, b: Register| match size {
            4 => emit!(e, Cmp_r32_rm32, a, b),
            _ => emit!(e, Cmp_r64_rm64, a, b),
        };
        if original.mnemonic() == Mnemonic::Div {
            compare(self, upper, divisor);
            return self.stop_if(ConditionCode::ae);
        }
        // The divisor must be neither 0 nor -1, and the dividend must fit its lower half.
        emit!(self, Inc_rm64, SCRATCH);
        self.constant(CURSOR, 1);
        compare(self, divisor, sign);
        self.stop_if(ConditionCode::be);
        match size {
            4 => emit!(self, Movsxd_r64_rm32, CURSOR, lower),
            _ => emit!(self, Mov_r64_rm64, CURSOR, lower),
        }
        emit!(self, Sar_rm64_imm8, CURSOR, 63);
        compare(self, upper, sign);
        self.stop_if(ConditionCode::ne);
    }

    /// In a real run the operand was aligned, but a made-up trace must not make the host fault.
    fn guard_alignment(&mut self, place: MemoryOperand) {
        self.vacate_flags(self.at.live_before != 0);
        emit!(self, Lea_r64_m, SCRATCH, place);
        emit!(self, Test_rm8_imm8, low(SCRATCH, 1), 15);
        self.stop_if(ConditionCode::ne);
    }

    pub fn lea(&mut self) {
        let instruction = self.instruction();
        let result = instruction.op0_register();
        let mut address = Address::of(instruction);
        address.form.is_in_fs = false;
        if result.size() == 4 {
            address.form.is_short = true;
            address.displacement = (address.displacement as u32).into();
        }
        self.writing(number(result), SCRATCH, |e, into| e.address(into, address));
    }

    pub fn push_operand(&mut self) {
        let instruction = self.instruction();
        let value = match instruction.op0_kind() {
            OpKind::Register => Pushed::Register(number(instruction.op0_register())),
            OpKind::Memory => {
                self.hold_operand();
                Pushed::Held
            }
            _ => Pushed::Constant(instruction.immediate(0)),
        };
        self.push(value);
    }

    /// Puts the only operand in the frame.
    pub fn hold_operand(&mut self) {
        self.read_operand();
        emit!(self, Mov_rm64_r64, local!(held), POINTER);
    }

    /// Has `POINTER` hold the only operand, or what a return takes from the stack.
    pub fn read_operand(&mut self) {
        match self.study().touches[0] {
            Some(touch) => self.access(touch, |e, place| emit!(e, Mov_r64_rm64, POINTER, place)),
            None => self.read(POINTER, number(self.instruction().op0_register())),
        }
    }

    pub fn push(&mut self, value: Pushed) {
        self.access(self.stack_touch(1), |e, place| {
            let source = match value {
                Pushed::Register(number) => e.reading(number, SCRATCH),
                Pushed::Constant(value) => {
                    e.constant(SCRATCH, value);
                    SCRATCH
                }
                Pushed::Held => {
                    emit!(e, Mov_r64_rm64, SCRATCH, local!(held));
                    SCRATCH
                }
            };
            emit!(e, Mov_rm64_r64, place, source);
        });
        emit!(self, Lea_r64_m, STACK, at(STACK, -8));
    }

    pub fn pop(&mut self, into: usize) {
        let touch = self.stack_touch(0);
        self.access(touch, |e, place| {
            e.address(STACK, Address { displacement: 8, ..touch.address });
            e.writing(into, SCRATCH, |e, register| emit!(e, Mov_r64_rm64, register, place));
        });
    }

    fn stack_touch(&self, index: usize) -> Touch {
        self.study().touches[index].expect("the instruction uses the stack")
    }
}
