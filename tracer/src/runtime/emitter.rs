//! Encodes generated code in one pass, so that every address is known as soon as it is emitted.

use std::ops::{Deref, DerefMut};

use iced_x86::{
    Code, ConditionCode, Encoder, IcedError, Instruction, MemoryOperand, Register,
    code_asm::{AsmRegister32, AsmRegister64, CodeAssembler, gpr32, gpr64},
};

use super::{
    encoding::{self, Opcode},
    state::Slot,
};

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
    pub const R9: Self = Self(9);
    pub const R10: Self = Self(10);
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
    /// What an offset in `bytes` is added to, to give the address of code that is emitted now.
    origin: u64,
    bytes: Vec<u8>,
    labels: Vec<u64>,
    fixups: Vec<Fixup>,
    pub relocations: Relocations,
}

/// Where emitted code depends on the address at which the program's code is loaded.
#[derive(Clone, Default)]
pub struct Relocations {
    /// The place and size of each of the program's addresses, or of its low half.
    pub fields: Vec<(u64, usize)>,
    /// Whether it also depends on it in other ways.
    pub is_pinned: bool,
}

/// Adds to the value in one of those fields.
pub fn relocate(field: &mut [u8], shift: u64) {
    let mut value = [0; 8];
    value[..field.len()].copy_from_slice(field);
    let moved = u64::from_le_bytes(value).wrapping_add(shift);
    field.copy_from_slice(&moved.to_le_bytes()[..field.len()]);
}

/// A jump to a label.
struct Fixup {
    /// Where it ends, in the emitter's bytes and in the program.
    offset: usize,
    address: u64,
    label: Label,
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

/// Whether an operand is a 32-bit constant, as the place in the mirror is for one relative to rip.
fn is_low_half(registers: [Register; 2], displacement_size: u32) -> bool {
    registers == [Register::None; 2] && displacement_size == 4
}

impl Emitter {
    pub fn new(start: u64) -> Self {
        let pending = CodeAssembler::new(64).expect("a valid bitness");
        let encoder = Encoder::new(64);
        Self {
            pending,
            encoder,
            origin: start,
            bytes: Vec::new(),
            labels: Vec::new(),
            fixups: Vec::new(),
            relocations: Relocations::default(),
        }
    }

    /// Starts afresh at another address, with the same buffers.
    pub fn restart(&mut self, start: u64) {
        self.origin = start;
        self.pending.reset();
        self.bytes.clear();
        self.labels.clear();
        self.fixups.clear();
        self.relocations.fields.clear();
        self.relocations.is_pinned = false;
    }

    /// Goes on at another address, and says how many bytes came before.
    pub fn continue_at(&mut self, address: u64) -> Emitted<usize> {
        let size = self.out()?.len();
        self.origin = address - size as u64;
        Ok(size)
    }

    /// The address of the next instruction.
    pub fn here(&mut self) -> Emitted<u64> {
        let size = self.out()?.len();
        Ok(self.origin + size as u64)
    }

    /// Where the next instruction's bytes go.
    #[inline]
    fn out(&mut self) -> Emitted<&mut Vec<u8>> {
        if !self.pending.instructions().is_empty() {
            self.encode_pending()?;
        }
        Ok(&mut self.bytes)
    }

    fn encode_pending(&mut self) -> Emitted {
        let mut address = self.origin + self.bytes.len() as u64;
        self.encoder.set_buffer(std::mem::take(&mut self.bytes));
        for instruction in self.pending.instructions() {
            let size = self.encoder.encode(instruction, address)?;
            let registers = [instruction.memory_base(), instruction.memory_index()];
            if is_low_half(registers, instruction.memory_displ_size()) {
                let offset = self.encoder.get_constant_offsets().displacement_offset();
                self.relocations.fields.push((address + offset as u64, 4));
            }
            address += size as u64;
        }
        self.bytes = self.encoder.take_buffer();
        self.pending.reset();
        Ok(())
    }

    /// Copies an instruction of the program.
    pub fn copy(&mut self, bytes: &[u8]) -> Emitted {
        self.out().map(|out| out.extend_from_slice(bytes))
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
        encoding::jump_opcode(self.out()?, condition);
        self.displacement_to(target.into())
    }

    pub fn call_to(&mut self, target: impl Into<Target>) -> Emitted {
        self.copy(&[0xe8])?;
        self.displacement_to(target.into())
    }

    fn displacement_to(&mut self, target: Target) -> Emitted {
        let end = self.here()? + 4;
        let displacement = match target {
            Target::Address(address) => address.wrapping_sub(end) as u32,
            Target::Label(label) => {
                self.fixups.push(Fixup { offset: self.bytes.len() + 4, address: end, label });
                0
            }
        };
        self.bytes.extend(displacement.to_le_bytes());
        Ok(())
    }

    /// A jump that can be redirected while other threads run it, because its displacement lies in
    /// one aligned word. Returns its end.
    pub fn patchable_jump(
        &mut self,
        condition: ConditionCode,
        target: impl Into<Target>,
    ) -> Emitted<u64> {
        let opcode_size = if condition == ConditionCode::None { 1 } else { 2 };
        let misfit = (self.here()? + opcode_size) % 8;
        if misfit > 4 {
            let padding: [&[u8]; 3] = [&[0x0f, 0x1f, 0x00], &[0x66, 0x90], &[0x90]];
            self.copy(padding[misfit as usize - 5])?;
        }
        self.jump_if(condition, target)?;
        self.here()
    }

    /// Takes the far jump to `target` if a `loop` or `jrcxz`, which reach only 127 bytes, branches.
    pub fn short_branch(&mut self, code: Code, target: Label) -> Emitted {
        let here = self.here()?;
        self.add_instruction(Instruction::with_branch(code, here + 4)?)?;
        self.add_instruction(Instruction::with_branch(Code::Jmp_rel8_64, here + 9)?)?;
        self.jump(target)
    }

    fn with_memory(&mut self, opcode: Opcode, register: Gpr, operand: MemoryOperand) -> Emitted {
        opcode.with_memory(self.out()?, register.0, &operand);
        if is_low_half([operand.base, operand.index], operand.displ_size) {
            self.relocate_last(4);
        }
        Ok(())
    }

    fn relocate_last(&mut self, size: usize) {
        self.relocations.fields.push((self.origin + (self.bytes.len() - size) as u64, size));
    }

    /// Loads 1, 2, 4 or 8 bytes, zero-extended.
    pub fn load(&mut self, size: usize, to: Gpr, from: impl Into<MemoryOperand>) -> Emitted {
        self.with_memory(Opcode::load(size), to, from.into())
    }

    pub fn store(&mut self, size: usize, to: impl Into<MemoryOperand>, from: Gpr) -> Emitted {
        self.with_memory(Opcode::store(size), from, to.into())
    }

    /// Sets the low half of a slot.
    pub fn store_constant(&mut self, to: Slot, value: u32) -> Emitted {
        self.with_memory(Opcode::STORE_CONSTANT, Gpr(0), to.into())?;
        self.copy(&value.to_le_bytes())
    }

    pub fn compare(&mut self, size: usize, left: Gpr, right: impl Into<MemoryOperand>) -> Emitted {
        self.with_memory(Opcode::compare(size), left, right.into())
    }

    pub fn compare_registers(&mut self, size: usize, left: Gpr, right: Gpr) -> Emitted {
        self.out().map(|out| Opcode::compare(size).with_registers(out, left.0, right.0))
    }

    /// Sets the flags by a register's value.
    pub fn test_register(&mut self, register: Gpr) -> Emitted {
        self.out().map(|out| Opcode::TEST.with_registers(out, register.0, register.0))
    }

    /// Sets a register to 0, and changes the flags.
    pub fn clear(&mut self, register: Gpr) -> Emitted {
        self.out().map(|out| Opcode::XOR.with_registers(out, register.0, register.0))
    }

    pub fn copy_register(&mut self, to: Gpr, from: Gpr) -> Emitted {
        self.out().map(|out| Opcode::load(8).with_registers(out, to.0, from.0))
    }

    pub fn push_register(&mut self, register: Gpr) -> Emitted {
        self.out().map(|out| encoding::push(out, register.0))
    }

    pub fn pop_register(&mut self, register: Gpr) -> Emitted {
        self.out().map(|out| encoding::pop(out, register.0))
    }

    pub fn load_address(&mut self, to: Gpr, of: MemoryOperand) -> Emitted {
        self.with_memory(Opcode::LEA, to, of)
    }

    /// Sets a register without touching the flags.
    pub fn constant(&mut self, to: Gpr, value: u64) -> Emitted {
        self.out().map(|out| encoding::constant(out, to.0, value))
    }

    /// The same, for an address that moves with the program's code.
    pub fn program_address(&mut self, to: Gpr, address: u64) -> Emitted {
        self.constant(to, address)?;
        match u32::try_from(address) {
            Ok(_) => self.relocations.is_pinned = true,
            Err(_) => self.relocate_last(8),
        }
        Ok(())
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
        for Fixup { offset, address, label } in self.fixups.drain(..) {
            let displacement = self.labels[label.0].wrapping_sub(address) as u32;
            self.bytes[offset - 4..offset].copy_from_slice(&displacement.to_le_bytes());
        }
        Ok(&self.bytes)
    }
}
