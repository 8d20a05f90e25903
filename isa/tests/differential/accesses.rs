//! The accesses that the trace format prescribes, worked out apart from the models.

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};
use rewake_isa::AccessKind::{self, Load, Modify, Store};

use crate::host::{Host, State};

#[derive(Debug, PartialEq)]
pub struct Expected {
    pub number: u64,
    pub kind: AccessKind,
    pub address: u64,
    pub size: usize,
}

pub fn slot(register: Register) -> usize {
    register.full_register().number()
}

pub fn number(bytes: &[u8]) -> u128 {
    bytes.iter().rev().fold(0, |number, &byte| number << 8 | u128::from(byte))
}

pub fn signed(bytes: &[u8]) -> i128 {
    let unused = 128 - 8 * bytes.len();
    (number(bytes) << unused) as i128 >> unused
}

fn value(host: &Host, state: &State, register: Register, lane: usize, size: usize) -> Option<u64> {
    Some(match register {
        Register::FS => host.fs_base,
        _ if register.is_gpr() => state.general[slot(register)],
        _ if register.is_vector_register() => {
            number(&state.vectors[register.number()][lane * size..][..size]) as u64
        }
        _ => 0,
    })
}

pub fn operand_address(host: &Host, instruction: &Instruction, state: &State, lane: usize) -> u64 {
    let operand = instruction.op_kinds().position(|kind| kind == OpKind::Memory).unwrap();
    let value = |register, lane, size| value(host, state, register, lane, size);
    instruction.virtual_address(operand as u32, lane, value).unwrap()
}

pub fn has_bit_offset(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    matches!(instruction.mnemonic(), Bt | Bts | Btr | Btc)
        && instruction.op1_kind() == OpKind::Register
}

pub fn expected(
    host: &Host,
    instruction: &Instruction,
    before: &State,
    after: &State,
) -> Vec<Expected> {
    use Mnemonic::*;
    let is_active = |mask: Register, lane: usize, size: usize| {
        before.vectors[mask.number()][(lane + 1) * size - 1] >= 0x80
    };
    let size = instruction.memory_size().element_size();
    let lane = |kind, lane: usize, address| Expected { number: lane as u64, kind, address, size };
    match instruction.mnemonic() {
        Clflush | Clflushopt | Clwb => Vec::new(),
        _ if instruction.is_string_instruction() => elements(instruction, before, after),
        _ if instruction.is_vsib() => {
            let indices =
                instruction.memory_index().size() / if instruction.is_vsib64() { 8 } else { 4 };
            (0..indices.min(instruction.op0_register().size() / size))
                .filter(|&i| is_active(instruction.op2_register(), i, size))
                .map(|i| lane(Load, i, operand_address(host, instruction, before, i)))
                .collect()
        }
        Vmaskmovps | Vmaskmovpd | Vpmaskmovd | Vpmaskmovq => {
            let kind = if instruction.op0_kind() == OpKind::Memory { Store } else { Load };
            let start = operand_address(host, instruction, before, 0);
            (0..instruction.memory_size().element_count())
                .filter(|&i| is_active(instruction.op1_register(), i, size))
                .map(|i| lane(kind, i, start + (i * size) as u64))
                .collect()
        }
        _ => ordinary(host, instruction, before),
    }
}

fn ordinary(host: &Host, instruction: &Instruction, state: &State) -> Vec<Expected> {
    let mut accesses = Vec::new();
    for used in InstructionInfoFactory::new().info(instruction).used_memory() {
        let kind = match used.access() {
            OpAccess::Read | OpAccess::CondRead => Load,
            OpAccess::Write => Store,
            OpAccess::ReadWrite | OpAccess::ReadCondWrite => Modify,
            _ => continue,
        };
        let value = |register, lane, size| value(host, state, register, lane, size);
        let (mut address, size) =
            (used.virtual_address(0, value).unwrap(), used.memory_size().size());
        if has_bit_offset(instruction) {
            let offset =
                signed(&state.general[slot(instruction.op1_register())].to_le_bytes()[..size]);
            address =
                address.wrapping_add((offset.div_euclid(8 * size as i128) * size as i128) as u64);
        }
        accesses.push(Expected { number: 0, kind, address, size });
    }
    accesses.sort_by_key(|access| access.kind == Store);
    accesses.iter_mut().zip(0..).for_each(|(access, number)| access.number = number);
    accesses
}

fn elements(instruction: &Instruction, before: &State, after: &State) -> Vec<Expected> {
    let repeats = instruction.has_rep_prefix() || instruction.has_repne_prefix();
    let count = if repeats { before.general[1] - after.general[1] } else { 1 };
    let size = instruction.memory_size().size();
    let step = if before.rflags & 0x400 == 0 { size as i64 } else { -(size as i64) };
    let has = |wanted| instruction.op_kinds().any(|kind| kind == wanted);
    let target = if instruction.op0_kind() == OpKind::MemoryESRDI { Store } else { Load };
    let pointers = [(OpKind::MemorySegRSI, 6, Load), (OpKind::MemoryESRDI, 7, target)];
    (0..count as i64)
        .flat_map(|element| pointers.map(|pointer| (element, pointer)))
        .filter(|&(_, (operand, ..))| has(operand))
        .zip(0..)
        .map(|((element, (_, register, kind)), number)| {
            let address = before.general[register].wrapping_add_signed(element * step);
            Expected { number, kind, address, size }
        })
        .collect()
}
