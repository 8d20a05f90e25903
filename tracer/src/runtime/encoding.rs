//! Encodes the few integer instructions that most of a block consists of.
//!
//! iced's encoder, which does all others, takes ten times as long for each.

use iced_x86::{ConditionCode, MemoryOperand, Register};

/// An instruction with a ModRM byte, less its operands.
#[derive(Clone, Copy)]
pub struct Opcode {
    bytes: &'static [u8],
    /// The size of its register operand.
    size: usize,
}

impl Opcode {
    pub const LEA: Self = Self { bytes: &[0x8d], size: 8 };

    /// It zero-extends.
    pub fn load(size: usize) -> Self {
        match size {
            1 => Self { bytes: &[0x0f, 0xb6], size: 4 },
            2 => Self { bytes: &[0x0f, 0xb7], size: 4 },
            _ => Self { bytes: &[0x8b], size },
        }
    }

    pub fn store(size: usize) -> Self {
        Self { bytes: if size == 1 { &[0x88] } else { &[0x89] }, size }
    }

    pub fn compare(size: usize) -> Self {
        Self { bytes: if size == 1 { &[0x3a] } else { &[0x3b] }, size }
    }

    pub const XOR: Self = Self { bytes: &[0x33], size: 4 };
    pub const TEST: Self = Self { bytes: &[0x85], size: 8 };
    /// A 32-bit immediate follows it.
    pub const STORE_CONSTANT: Self = Self { bytes: &[0xc7], size: 4 };

    /// Appends it with two registers. `other` stands where memory could.
    pub fn with_registers(self, out: &mut Vec<u8>, register: u8, other: u8) {
        self.head(out, register, 0, other);
        out.push(0xc0 | (register & 7) << 3 | other & 7);
    }

    /// Appends it with a register and an operand that is not relative to rip. The operand may have
    /// `gs` as its segment.
    pub fn with_memory(self, out: &mut Vec<u8>, register: u8, operand: &MemoryOperand) {
        /// What stands for "none" as an index, and for "an index follows" as a base.
        const RSP: u8 = 4;
        /// What stands for "none" as a base without a displacement.
        const RBP: u8 = 5;
        let number = |part: Register| (part != Register::None).then(|| part.number() as u8);
        let base = number(operand.base);
        let index = number(operand.index);
        let is_narrow = match (base, index) {
            (None, None) => operand.displ_size == 4,
            _ => operand.base.is_gpr32() || operand.index.is_gpr32(),
        };
        let displacement = operand.displacement as i32;
        debug_assert!(is_narrow || i64::from(displacement) == operand.displacement);
        if operand.segment_prefix == Register::GS {
            out.push(0x65);
        }
        if is_narrow {
            out.push(0x67);
        }
        self.head(out, register, index.unwrap_or(0), base.unwrap_or(0));

        let (mode, displacement_size) = match base {
            None => (0, 4),
            Some(base) if displacement == 0 && base & 7 != RBP => (0, 0),
            Some(_) if i8::try_from(displacement).is_ok() => (0x40, 1),
            Some(_) => (0x80, 4),
        };
        let modrm = mode | (register & 7) << 3;
        match (base, index) {
            (Some(base), None) if base & 7 != RSP => out.push(modrm | base & 7),
            _ => {
                let scale = operand.scale.ilog2() as u8;
                let sib = scale << 6 | (index.unwrap_or(RSP) & 7) << 3 | base.unwrap_or(RBP) & 7;
                out.extend([modrm | RSP, sib]);
            }
        }
        out.extend(displacement.to_le_bytes());
        out.truncate(out.len() - 4 + displacement_size);
    }

    /// Appends all that comes between the address prefixes and the ModRM byte.
    fn head(self, out: &mut Vec<u8>, register: u8, index: u8, base: u8) {
        if self.size == 2 {
            out.push(0x66);
        }
        let extensions =
            u8::from(self.size == 8) << 3 | (register >> 3) << 2 | (index >> 3) << 1 | base >> 3;
        // Without the prefix, byte registers 4 to 7 are ah to bh.
        if extensions != 0 || self.size == 1 && register.max(base) >= 4 {
            out.push(0x40 | extensions);
        }
        self.bytes.iter().for_each(|&byte| out.push(byte));
    }
}

/// Appends a `mov` of a constant.
pub fn constant(out: &mut Vec<u8>, register: u8, value: u64) {
    match u32::try_from(value) {
        Ok(short) => {
            in_opcode(out, 0xb8, register);
            out.extend(short.to_le_bytes());
        }
        Err(_) => {
            out.extend([0x48 | register >> 3, 0xb8 | register & 7]);
            out.extend(value.to_le_bytes());
        }
    }
}

pub fn push(out: &mut Vec<u8>, register: u8) {
    in_opcode(out, 0x50, register);
}

pub fn pop(out: &mut Vec<u8>, register: u8) {
    in_opcode(out, 0x58, register);
}

fn in_opcode(out: &mut Vec<u8>, opcode: u8, register: u8) {
    if register >= 8 {
        out.push(0x41);
    }
    out.push(opcode | register & 7);
}

/// Appends a jump, less its 32-bit displacement.
pub fn jump_opcode(out: &mut Vec<u8>, condition: ConditionCode) {
    match condition {
        ConditionCode::None => out.push(0xe9),
        _ => out.extend([0x0f, 0x80 + (condition as u8 - ConditionCode::o as u8)]),
    }
}

#[cfg(test)]
mod tests {
    use iced_x86::{Code, Decoder, Encoder, Instruction};

    use super::*;
    use crate::runtime::emitter::Gpr;

    fn decoded(bytes: &[u8]) -> Instruction {
        let instruction = Decoder::new(64, bytes, 0).decode();
        assert_eq!(instruction.len(), bytes.len(), "{bytes:02x?}");
        instruction
    }

    fn as_iced_encodes_it(instruction: Instruction) -> Instruction {
        let mut encoder = Encoder::new(64);
        encoder.encode(&instruction, 0).unwrap();
        decoded(&encoder.take_buffer())
    }

    fn random_operand(random: &mut fastrand::Rng) -> MemoryOperand {
        let width = if random.bool() { 4 } else { 8 };
        let mut part = || (random.u8(..4) != 0).then(|| Gpr(random.u8(..16)));
        let base = part();
        let index = part().filter(|index| *index != Gpr::RSP);
        let named = |part: Option<Gpr>| part.map_or(Register::None, |part| part.sized(width));
        let scale = if index.is_some() { 1 << random.u32(..4) } else { 1 };
        let displacement = i64::from(random.i32(..)) >> random.u32(..40);
        let size = if base.is_none() { width as u32 } else { u32::from(displacement != 0) };
        let segment = if random.bool() { Register::GS } else { Register::None };
        MemoryOperand::new(named(base), named(index), scale, displacement, size, false, segment)
    }

    #[test]
    fn memory_forms_are_what_iced_makes_of_them() {
        use Code::*;
        let mut random = fastrand::Rng::with_seed(16);
        for _ in 0..20_000 {
            let operand = random_operand(&mut random);
            let register = Gpr(random.u8(..16));
            let kind = random.usize(..4);
            let size = 1 << kind;
            let load = [Movzx_r32_rm8, Movzx_r32_rm16, Mov_r32_rm32, Mov_r64_rm64][kind];
            let store = [Mov_rm8_r8, Mov_rm16_r16, Mov_rm32_r32, Mov_rm64_r64][kind];
            let compare = [Cmp_r8_rm8, Cmp_r16_rm16, Cmp_r32_rm32, Cmp_r64_rm64][kind];
            for (opcode, expected) in [
                (
                    Opcode::load(size),
                    Instruction::with2(load, register.sized(size.max(4)), operand),
                ),
                (Opcode::store(size), Instruction::with2(store, operand, register.sized(size))),
                (Opcode::compare(size), Instruction::with2(compare, register.sized(size), operand)),
                (Opcode::LEA, Instruction::with2(Lea_r64_m, register.sized(8), operand)),
            ] {
                let mut bytes = Vec::new();
                opcode.with_memory(&mut bytes, register.0, &operand);
                assert_eq!(decoded(&bytes), as_iced_encodes_it(expected.unwrap()), "{operand:?}");
            }
        }
    }

    #[test]
    fn register_forms_name_their_registers() {
        let written = |write: &dyn Fn(&mut Vec<u8>)| {
            let mut bytes = Vec::new();
            write(&mut bytes);
            decoded(&bytes)
        };
        for register in Gpr::each(u16::MAX) {
            let Gpr(number) = register;
            let whole = register.sized(8);
            let forms = [
                (written(&|out| push(out, number)), Instruction::with1(Code::Push_r64, whole)),
                (written(&|out| pop(out, number)), Instruction::with1(Code::Pop_r64, whole)),
                (
                    written(&|out| constant(out, number, 7)),
                    Instruction::with2(Code::Mov_r32_imm32, register.sized(4), 7),
                ),
                (
                    written(&|out| constant(out, number, 7 << 40)),
                    Instruction::with2(Code::Mov_r64_imm64, whole, 7_u64 << 40),
                ),
                (
                    written(&|out| Opcode::load(8).with_registers(out, number, 15 - number)),
                    Instruction::with2(Code::Mov_r64_rm64, whole, Gpr(15 - number).sized(8)),
                ),
            ];
            for (found, expected) in forms {
                assert_eq!(found, expected.unwrap());
            }
        }
    }

    #[test]
    fn jumps_have_their_conditions() {
        for condition in ConditionCode::values() {
            let mut bytes = Vec::new();
            jump_opcode(&mut bytes, condition);
            bytes.extend([0; 4]);
            assert_eq!(decoded(&bytes).code(), rewake_isa::jump_code(condition));
        }
    }
}
