//! Makes random encodings of an instruction form, and states in which they do not fault.

use fastrand::Rng;
use iced_x86::{
    Code, Decoder, DecoderOptions, EncodingKind, FlowControl, Instruction, MandatoryPrefix,
    Mnemonic, OpCodeTableKind, OpKind, Register,
};

use crate::{
    accesses::{self, operand_address, slot},
    host::{Host, State, WINDOW},
    values,
};

const RCX: usize = 1;
const RDX: usize = 2;
const RSP: usize = 4;
const RBP: usize = 5;
const RSI: usize = 6;
const RDI: usize = 7;

/// Instructions that follow each other from [`Host::code`], and the state before them.
pub struct Case {
    pub bytes: Vec<u8>,
    pub instructions: Vec<Instruction>,
    pub state: State,
}

fn decoder(bytes: &[u8], ip: u64) -> Decoder<'_> {
    Decoder::with_ip(64, bytes, ip, DecoderOptions::NONE)
}

/// Random prefixes, the form's opcode, and random bytes for the operands.
fn random_bytes(rng: &mut Rng, code: Code) -> Vec<u8> {
    let info = code.op_code();
    let is_string = code.is_string_instruction();
    let optional = [
        (0x67, 10),
        (0x64, 10),
        (0xf0, if info.can_use_lock_prefix() { 4 } else { u8::MAX }),
        (0xf2 + rng.u8(0..2), if is_string { 2 } else { u8::MAX }),
    ];
    let chosen = optional.iter().filter(|&&(_, odds)| odds != u8::MAX && rng.u8(0..odds) == 0);
    let mut bytes: Vec<u8> = chosen.map(|&(prefix, _)| prefix).collect();
    let mandatory = match info.mandatory_prefix() {
        MandatoryPrefix::P66 => 1,
        MandatoryPrefix::PF3 => 2,
        MandatoryPrefix::PF2 => 3,
        _ => 0,
    };
    let (map, escape): (u8, &[u8]) = match info.table() {
        OpCodeTableKind::T0F => (1, &[0x0f]),
        OpCodeTableKind::T0F38 => (2, &[0x0f, 0x38]),
        OpCodeTableKind::T0F3A => (3, &[0x0f, 0x3a]),
        _ => (0, &[]),
    };
    if code.encoding() == EncodingKind::VEX {
        let source = if rng.bool() { 15 } else { rng.u8(0..16) };
        let length = if info.is_lig() { 0 } else { info.l() as u8 };
        bytes.extend([0xc4, rng.u8(..) << 5 | map]);
        bytes.push(rng.u8(..) << 7 | source << 3 | length << 2 | mandatory);
    } else {
        bytes.extend((info.operand_size() == 16).then_some(0x66));
        bytes.extend([None, Some(0x66), Some(0xf3), Some(0xf2)][usize::from(mandatory)]);
        bytes.extend(rng.bool().then(|| 0x40 + rng.u8(0..16)));
        bytes.extend(escape);
    }
    if info.op_code_len() == 2 {
        bytes.push((info.op_code() >> 8) as u8);
    }
    // Some opcodes hold a register's number.
    bytes.push(info.op_code() as u8 | if rng.u8(0..3) == 0 { rng.u8(0..8) } else { 0 });
    let mut modrm = rng.u8(..) | if rng.u8(0..3) == 0 { 0xc0 } else { 0 };
    if info.is_group() {
        modrm = modrm & 0xc7 | (info.group_index() as u8) << 3;
    }
    bytes.push(modrm);
    bytes.extend((0..10).map(|_| rng.u8(..)));
    bytes
}

/// Tries to make a modelled encoding of the form. A direct branch goes to [`Host::target`].
pub fn encoding(rng: &mut Rng, host: &Host, code: Code, ip: u64) -> Option<(Vec<u8>, Instruction)> {
    let mut bytes = random_bytes(rng, code);
    let mut first = decoder(&bytes, ip);
    let instruction = first.decode();
    if instruction.code() != code || !rewake_isa::is_modelled(&instruction) {
        return None;
    }
    let offsets = first.get_constant_offsets(&instruction);
    let immediate = match instruction.op0_kind() {
        OpKind::NearBranch64 => host.target() - instruction.next_ip(),
        _ => values::integer(rng),
    };
    let size = offsets.immediate_size();
    bytes[offsets.immediate_offset()..][..size].copy_from_slice(&immediate.to_le_bytes()[..size]);
    bytes.truncate(instruction.len());
    let instruction = decoder(&bytes, ip).decode();
    Some((bytes, instruction))
}

/// Tries to make a case of one instruction.
pub fn single(rng: &mut Rng, host: &Host, code: Code) -> Option<Case> {
    let (bytes, instruction) = encoding(rng, host, code, host.code())?;
    let mut case = Case { bytes, instructions: vec![instruction], state: values::state(rng) };
    let mut middle = || host.window() + rng.u64(400..WINDOW as u64 - 400);
    let general = &mut case.state.general;
    if instruction.is_stack_instruction() {
        (general[RSP], general[RBP]) = (middle(), middle());
    }
    if instruction.is_string_instruction() {
        (general[RSI], general[RDI]) = (middle(), middle());
        general[RCX] = rng.u64(0..48).saturating_sub(4);
        return Some(case);
    }
    let is_division = matches!(code.mnemonic(), Mnemonic::Div | Mnemonic::Idiv);
    if is_division && rng.bool() {
        general[RDX] = rng.u64(0..2).wrapping_neg();
    }
    if instruction.op_kinds().any(|kind| kind == OpKind::Memory) {
        aim(rng, host, &mut case)?;
    }
    let instruction = case.instructions[0];
    if instruction.op0_kind() == OpKind::Register && instruction.flow_control() != FlowControl::Next
    {
        case.state.general[slot(instruction.op0_register())] = host.target();
    }
    let accesses = accesses::expected(host, &instruction, &case.state, &case.state);
    let offset = |access: &accesses::Expected| access.address.wrapping_sub(host.window()) as usize;
    if accesses.iter().any(|access| offset(access) > WINDOW - access.size) {
        return None;
    }
    let mut first =
        accesses.first().map(|access| &mut case.state.memory[offset(access)..][..access.size]);
    match (code.mnemonic(), &mut first) {
        (Mnemonic::Ret | Mnemonic::Call | Mnemonic::Jmp, Some(bytes)) => {
            bytes.copy_from_slice(&host.target().to_le_bytes());
        }
        (Mnemonic::Cmpxchg | Mnemonic::Cmpxchg8b | Mnemonic::Cmpxchg16b, Some(bytes))
            if rng.bool() =>
        {
            let part =
                if code.mnemonic() == Mnemonic::Cmpxchg { bytes.len() } else { bytes.len() / 2 };
            for (bytes, register) in bytes.chunks_mut(part).zip([0, RDX]) {
                bytes.copy_from_slice(&case.state.general[register].to_le_bytes()[..part]);
            }
        }
        _ => {}
    }
    let divisor = first.map(|bytes| bytes.to_vec());
    (!is_division || can_divide(&instruction, &case.state, divisor)).then_some(case)
}

/// Points the operand in memory at the window, through its base or else its displacement.
fn aim(rng: &mut Rng, host: &Host, case: &mut Case) -> Option<()> {
    let (instruction, state) = (case.instructions[0], &mut case.state);
    let (base, index) = (instruction.memory_base(), instruction.memory_index());
    let has_own_base = base.is_gpr() && base != index;
    if instruction.mnemonic() == Mnemonic::Lea {
        return Some(());
    }
    if accesses::has_bit_offset(&instruction) {
        state.general[slot(instruction.op1_register())] = rng.i64(-2000..2000) as u64;
    }
    if instruction.is_vsib() {
        let size = if instruction.is_vsib64() { 8 } else { 4 };
        for lane in state.vectors[index.number()].chunks_mut(size) {
            lane.copy_from_slice(&rng.i64(-20..20).to_le_bytes()[..size]);
        }
    } else if index != Register::None && !has_own_base {
        state.general[slot(index)] = rng.u64(0..1000);
    }
    let size = instruction.memory_size().size().max(1) as u64;
    let is_atomic = instruction.has_lock_prefix() || instruction.mnemonic() == Mnemonic::Xchg;
    let name = format!("{:?}", instruction.mnemonic()).to_lowercase();
    let may_straddle = !is_atomic && (size < 16 || name.contains("movu") || name.contains("dqu"));
    let mut wanted = host.window() + WINDOW as u64 / 2 - 48 + rng.u64(0..96);
    if !may_straddle || rng.bool() {
        wanted = wanted.next_multiple_of(size);
    }
    let shift = wanted.wrapping_sub(operand_address(host, &instruction, state, 0));
    if has_own_base {
        state.general[slot(base)] = state.general[slot(base)].wrapping_add(shift);
    } else {
        let mut again = decoder(&case.bytes, host.code());
        again.decode_out(&mut Instruction::default());
        let offsets = again.get_constant_offsets(&instruction);
        let bytes = &mut case.bytes[offsets.displacement_offset()..][..offsets.displacement_size()];
        let moved = accesses::number(bytes).wrapping_add(shift.into());
        bytes.copy_from_slice(&moved.to_le_bytes()[..bytes.len()]);
        case.instructions[0] = decoder(&case.bytes, host.code()).decode();
    }
    (operand_address(host, &case.instructions[0], &case.state, 0) == wanted).then_some(())
}

fn can_divide(instruction: &Instruction, state: &State, in_memory: Option<Vec<u8>>) -> bool {
    let bytes = |register: Register| {
        let skip = usize::from((Register::AH..=Register::BH).contains(&register));
        state.general[slot(register)].to_le_bytes()[skip..][..register.size()].to_vec()
    };
    let divisor = in_memory.unwrap_or_else(|| bytes(instruction.op0_register()));
    let size = divisor.len();
    let dividend = match size {
        1 => bytes(Register::AX),
        _ => [&bytes(Register::RAX)[..size], &bytes(Register::RDX)[..size]].concat(),
    };
    if instruction.mnemonic() == Mnemonic::Div {
        return accesses::number(&dividend[size..]) < accesses::number(&divisor);
    }
    let limit = 1 << (8 * size - 1);
    let quotient = accesses::signed(&dividend).checked_div(accesses::signed(&divisor));
    quotient.is_some_and(|quotient| (-limit..limit).contains(&quotient))
}
