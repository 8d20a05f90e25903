//! Encodes instructions one after another, with jumps to labels.
//!
//! iced's own assembler searches for the shortest jumps, which takes longer than the rest of compiling.

use iced_x86::{Code, ConditionCode, Encoder, IcedError, Instruction, MemoryOperand, Register};

/// Emits an instruction, given its [`Code`] and its operands.
macro_rules! emit {
    ($to:expr, $code:ident) => {
        $to.emit(Ok(iced_x86::Instruction::with(iced_x86::Code::$code)))
    };
    ($to:expr, $code:ident, $a:expr) => {
        $to.emit(iced_x86::Instruction::with1(iced_x86::Code::$code, $a))
    };
    ($to:expr, $code:ident, $a:expr, $b:expr) => {
        $to.emit(iced_x86::Instruction::with2(iced_x86::Code::$code, $a, $b))
    };
    ($to:expr, $code:ident, $a:expr, $b:expr, $c:expr) => {
        $to.emit(iced_x86::Instruction::with3(iced_x86::Code::$code, $a, $b, $c))
    };
}
pub(super) use emit;

/// The memory at a distance from a register.
pub fn at(base: Register, distance: i32) -> MemoryOperand {
    MemoryOperand::with_base_displ_size(base, distance.into(), (distance != 0).into())
}

/// The memory at a distance from a register plus a multiple of another.
pub fn at_sum(base: Register, index: Register, scale: u32, distance: i32) -> MemoryOperand {
    MemoryOperand { index, scale, ..at(base, distance) }
}

#[derive(Clone, Copy)]
pub struct Label(usize);

pub struct Assembler {
    encoder: Encoder,
    length: usize,
    labels: Vec<Option<usize>>,
    /// Where each jump ends.
    jumps: Vec<(usize, Label)>,
    has_failed: bool,
}

impl Assembler {
    pub fn new() -> Self {
        let encoder = Encoder::new(64);
        Self { encoder, length: 0, labels: Vec::new(), jumps: Vec::new(), has_failed: false }
    }

    pub fn length(&self) -> usize {
        self.length
    }

    pub fn emit(&mut self, instruction: Result<Instruction, IcedError>) {
        let encoded = instruction.and_then(|it| self.encoder.encode(&it, 0));
        debug_assert!(encoded.is_ok(), "{encoded:?}");
        self.has_failed |= encoded.is_err();
        self.length += encoded.unwrap_or(0);
    }

    pub fn label(&mut self) -> Label {
        self.labels.push(None);
        Label(self.labels.len() - 1)
    }

    pub fn bind(&mut self, label: Label) {
        self.labels[label.0] = Some(self.length);
    }

    pub fn jump(&mut self, to: Label) {
        self.jump_if(ConditionCode::None, to);
    }

    pub fn jump_if(&mut self, condition: ConditionCode, to: Label) {
        self.emit(Instruction::with_branch(jump_code(condition), 0));
        self.jumps.push((self.length, to));
    }

    /// Code that runs at any address. None if some instruction could not be encoded.
    pub fn finish(mut self) -> Option<Vec<u8>> {
        if self.has_failed {
            return None;
        }
        let mut code = self.encoder.take_buffer();
        for (end, label) in self.jumps {
            let distance = self.labels[label.0]? as i32 - end as i32;
            code[end - size_of::<i32>()..end].copy_from_slice(&distance.to_le_bytes());
        }
        Some(code)
    }
}

/// The jump that is taken if a condition holds, in the form with a 32-bit distance.
pub fn jump_code(condition: ConditionCode) -> Code {
    use {Code::*, ConditionCode as C};
    match condition {
        C::None => Jmp_rel32_64,
        C::o => Jo_rel32_64,
        C::no => Jno_rel32_64,
        C::b => Jb_rel32_64,
        C::ae => Jae_rel32_64,
        C::e => Je_rel32_64,
        C::ne => Jne_rel32_64,
        C::be => Jbe_rel32_64,
        C::a => Ja_rel32_64,
        C::s => Js_rel32_64,
        C::ns => Jns_rel32_64,
        C::p => Jp_rel32_64,
        C::np => Jnp_rel32_64,
        C::l => Jl_rel32_64,
        C::ge => Jge_rel32_64,
        C::le => Jle_rel32_64,
        C::g => Jg_rel32_64,
    }
}
