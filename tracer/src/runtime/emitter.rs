//! Encodes generated code in one pass, so that every address is known as soon as it is emitted.

use std::ops::{Deref, DerefMut};

use iced_x86::{
    Code, ConditionCode, Encoder, IcedError, Instruction, MemoryOperand, Register,
    code_asm::{AsmRegister32, AsmRegister64, CodeAssembler, gpr32, gpr64},
};
use rewake_isa::jump_code;

/// Encoding fails only for forms of the program's instructions that cannot be rewritten.
pub type Emitted<T = ()> = Result<T, IcedError>;

/// A general register, by its number in the encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gpr(pub u8);

impl Gpr {
    pub const RAX: Self = Self(0);
    pub const RCX: Self = Self(1);
    pub const RDX: Self = Self(2);
    pub const RSP: Self = Self(4);
    pub const RBP: Self = Self(5);
    pub const RSI: Self = Self(6);
    pub const RDI: Self = Self(7);
    pub const R11: Self = Self(11);

    /// The register that `part` is part of.
    pub fn of(part: Register) -> Self {
        Self(part.full_register().number() as u8)
    }

    /// The registers in a set of bits, lowest first.
    pub fn each(set: u16) -> impl Iterator<Item = Self> {
        let rest = |set: &u16| Some(set & set.wrapping_sub(1));
        let sets = std::iter::successors(Some(set), rest).take_while(|set| *set != 0);
        sets.map(|set| Self(set.trailing_zeros() as u8))
    }

    pub const fn bit(self) -> u16 {
        1 << self.0
    }

    /// Its low 1, 2, 4 or 8 bytes.
    pub fn sized(self, size: usize) -> Register {
        let number = u32::from(self.0);
        match size {
            1 if number < 4 => Register::AL + number,
            1 => Register::SPL + (number - 4),
            2 => Register::AX + number,
            4 => Register::EAX + number,
            _ => Register::RAX + number,
        }
    }

    pub fn q(self) -> AsmRegister64 {
        gpr64::get_gpr64(self.sized(8)).expect("a 64-bit register")
    }

    pub fn d(self) -> AsmRegister32 {
        gpr32::get_gpr32(self.sized(4)).expect("a 32-bit register")
    }

    /// The operand `[self + offset]`.
    pub fn at(self, offset: i64) -> MemoryOperand {
        MemoryOperand::with_base_displ_size(self.sized(8), offset, u32::from(offset != 0))
    }
}

/// A place in the code that may not have been reached yet.
#[derive(Clone, Copy)]
pub struct Label(usize);

/// Where a jump goes.
#[derive(Clone, Copy)]
pub enum Target {
    Label(Label),
    Address(u64),
}

impl From<Label> for Target {
    fn from(label: Label) -> Self {
        Self::Label(label)
    }
}

impl From<u64> for Target {
    fn from(address: u64) -> Self {
        Self::Address(address)
    }
}

/// An assembler whose jumps all have 32-bit displacements. It derefs to iced's for all else.
pub struct Emitter {
    pending: CodeAssembler,
    encoder: Encoder,
    start: u64,
    bytes: Vec<u8>,
    labels: Vec<u64>,
    /// The end of each jump to a label.
    fixups: Vec<(usize, Label)>,
}

impl Deref for Emitter {
    type Target = CodeAssembler;

    fn deref(&self) -> &CodeAssembler {
        &self.pending
    }
}

impl DerefMut for Emitter {
    fn deref_mut(&mut self) -> &mut CodeAssembler {
        &mut self.pending
    }
}

fn by_size(size: usize, codes: [Code; 4]) -> Code {
    codes[size.ilog2() as usize]
}

impl Emitter {
    pub fn new(start: u64) -> Self {
        let pending = CodeAssembler::new(64).expect("a valid bitness");
        let encoder = Encoder::new(64);
        Self { pending, encoder, start, bytes: Vec::new(), labels: Vec::new(), fixups: Vec::new() }
    }

    /// Starts afresh at another address, with the same buffers.
    pub fn restart(&mut self, start: u64) {
        self.start = start;
        self.pending.reset();
        self.bytes.clear();
        self.labels.clear();
        self.fixups.clear();
    }

    /// The address of the next instruction.
    pub fn here(&mut self) -> Emitted<u64> {
        let mut address = self.start + self.bytes.len() as u64;
        if !self.pending.instructions().is_empty() {
            self.encoder.set_buffer(std::mem::take(&mut self.bytes));
            for instruction in self.pending.instructions() {
                address += self.encoder.encode(instruction, address)? as u64;
            }
            self.bytes = self.encoder.take_buffer();
            self.pending.reset();
        }
        Ok(address)
    }

    /// Copies an instruction of the program.
    pub fn copy(&mut self, bytes: &[u8]) -> Emitted {
        self.here()?;
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }

    pub fn label(&mut self) -> Label {
        self.labels.push(0);
        Label(self.labels.len() - 1)
    }

    pub fn bind(&mut self, label: Label) -> Emitted<u64> {
        self.labels[label.0] = self.here()?;
        Ok(self.labels[label.0])
    }

    pub fn jump(&mut self, target: impl Into<Target>) -> Emitted {
        self.jump_if(ConditionCode::None, target)
    }

    pub fn jump_if(&mut self, condition: ConditionCode, target: impl Into<Target>) -> Emitted {
        self.branch(jump_code(condition), target.into())
    }

    pub fn call_to(&mut self, target: impl Into<Target>) -> Emitted {
        self.branch(Code::Call_rel32_64, target.into())
    }

    fn branch(&mut self, code: Code, target: Target) -> Emitted {
        let address = if let Target::Address(address) = target { address } else { self.start };
        self.add_instruction(Instruction::with_branch(code, address)?)?;
        if let Target::Label(label) = target {
            self.here()?;
            self.fixups.push((self.bytes.len(), label));
        }
        Ok(())
    }

    /// A jump that can be redirected while other threads run it, because its displacement lies in
    /// one aligned word. Without a target it goes to the next instruction. Returns its end.
    pub fn patchable_jump(
        &mut self,
        condition: ConditionCode,
        target: Option<u64>,
    ) -> Emitted<u64> {
        let opcode_size = if condition == ConditionCode::None { 1 } else { 2 };
        let misfit = (self.here()? + opcode_size) % 8;
        if misfit > 4 {
            let padding: [&[u8]; 3] = [&[0x0f, 0x1f, 0x00], &[0x66, 0x90], &[0x90]];
            self.copy(padding[misfit as usize - 5])?;
        }
        let end = self.here()? + opcode_size + 4;
        self.jump_if(condition, target.unwrap_or(end))?;
        Ok(end)
    }

    /// Takes the far jump to `target` if a `loop` or `jrcxz`, which reach only 127 bytes, branches.
    pub fn short_branch(&mut self, code: Code, target: Label) -> Emitted {
        let here = self.here()?;
        self.add_instruction(Instruction::with_branch(code, here + 4)?)?;
        self.add_instruction(Instruction::with_branch(Code::Jmp_rel8_64, here + 9)?)?;
        self.jump(target)
    }

    /// Loads 1, 2, 4 or 8 bytes, zero-extended.
    pub fn load(&mut self, size: usize, to: Gpr, from: impl Into<MemoryOperand>) -> Emitted {
        use Code::*;
        let code = by_size(size, [Movzx_r32_rm8, Movzx_r32_rm16, Mov_r32_rm32, Mov_r64_rm64]);
        self.add_instruction(Instruction::with2(code, to.sized(size.max(4)), from.into())?)
    }

    pub fn store(&mut self, size: usize, to: impl Into<MemoryOperand>, from: Gpr) -> Emitted {
        use Code::*;
        let code = by_size(size, [Mov_rm8_r8, Mov_rm16_r16, Mov_rm32_r32, Mov_rm64_r64]);
        self.add_instruction(Instruction::with2(code, to.into(), from.sized(size))?)
    }

    pub fn compare(&mut self, size: usize, left: Gpr, right: impl Into<MemoryOperand>) -> Emitted {
        use Code::*;
        let code = by_size(size, [Cmp_r8_rm8, Cmp_r16_rm16, Cmp_r32_rm32, Cmp_r64_rm64]);
        self.add_instruction(Instruction::with2(code, left.sized(size), right.into())?)
    }

    pub fn compare_registers(&mut self, size: usize, left: Gpr, right: Gpr) -> Emitted {
        use Code::*;
        let code = by_size(size, [Cmp_r8_rm8, Cmp_r16_rm16, Cmp_r32_rm32, Cmp_r64_rm64]);
        self.add_instruction(Instruction::with2(code, left.sized(size), right.sized(size))?)
    }

    pub fn load_address(&mut self, to: Gpr, of: MemoryOperand) -> Emitted {
        self.add_instruction(Instruction::with2(Code::Lea_r64_m, to.sized(8), of)?)
    }

    /// Sets a register without touching the flags.
    pub fn constant(&mut self, to: Gpr, value: u64) -> Emitted {
        match u32::try_from(value) {
            Ok(short) => self.mov(to.d(), short),
            Err(_) => self.mov(to.q(), value),
        }
    }

    /// Loads an xmm, ymm or zmm register. The `legacy` encoding keeps the upper bits.
    pub fn load_vector(
        &mut self,
        legacy: bool,
        to: Register,
        from: impl Into<MemoryOperand>,
    ) -> Emitted {
        let code = match to.size() {
            16 if legacy => Code::Movups_xmm_xmmm128,
            16 => Code::VEX_Vmovups_xmm_xmmm128,
            32 => Code::VEX_Vmovups_ymm_ymmm256,
            _ => Code::EVEX_Vmovups_zmm_k1z_zmmm512,
        };
        self.add_instruction(Instruction::with2(code, to, from.into())?)
    }

    pub fn store_vector(
        &mut self,
        legacy: bool,
        to: impl Into<MemoryOperand>,
        from: Register,
    ) -> Emitted {
        let code = match from.size() {
            16 if legacy => Code::Movups_xmmm128_xmm,
            16 => Code::VEX_Vmovups_xmmm128_xmm,
            32 => Code::VEX_Vmovups_ymmm256_ymm,
            _ => Code::EVEX_Vmovups_zmmm512_k1z_zmm,
        };
        self.add_instruction(Instruction::with2(code, to.into(), from)?)
    }

    /// Resolves the labels and gives the code.
    pub fn finish(&mut self) -> Emitted<&[u8]> {
        self.here()?;
        for (end, label) in self.fixups.drain(..) {
            let displacement = self.labels[label.0].wrapping_sub(self.start + end as u64) as u32;
            self.bytes[end - 4..end].copy_from_slice(&displacement.to_le_bytes());
        }
        Ok(&self.bytes)
    }
}
