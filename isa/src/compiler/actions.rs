//! Decides how each instruction is compiled.
//!
//! A trace is untrusted. The host runs only an instruction that has a model, that can reach no memory but
//! its one operand, that changes nothing but followed registers and status flags, and that cannot fault.

use iced_x86::{
    Code, CpuidFeature, Encoder, EncodingKind, Instruction, InstructionInfo,
    InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register, RflagsBits,
};

use super::{
    address::{Address, Change},
    registers::{CURSOR, Home, POINTER, SCRATCH, home, low, number},
};
use crate::{
    AccessKind,
    op::{RBP, RSP},
    table::{STATUS_FLAGS, does_nothing},
};

/// How an instruction is compiled, and what is to be known of it beforehand.
pub struct Study {
    pub action: Action,
    /// In order.
    pub touches: [Option<Touch>; 2],
    pub change: Change,
}

/// One access.
#[derive(Clone, Copy)]
pub struct Touch {
    pub address: Address,
    pub size: usize,
    pub kind: AccessKind,
}

pub enum Action {
    Nothing,
    Lea,
    Push,
    /// Also `leave`. It has the number of the register.
    Pop(usize),
    /// A plain or conditional jump, a call or a return.
    Transfer,
    Direct(Direct),
    Detour,
}

/// An instruction as the host runs it. An operand in memory is at `POINTER`.
#[derive(Clone, Copy)]
pub struct Direct {
    pub instruction: Instruction,
    pub stand_ins: [Option<StandIn>; 3],
}

/// A register of the host that takes the place of a spilled one.
#[derive(Clone, Copy)]
pub struct StandIn {
    pub number: usize,
    pub host: Register,
    pub is_read: bool,
    pub is_written: bool,
}

pub struct Student {
    facts: InstructionInfoFactory,
    /// Tries whether a form takes the other registers.
    encoder: Encoder,
}

impl Student {
    pub fn new() -> Self {
        Self { facts: InstructionInfoFactory::new(), encoder: Encoder::new(64) }
    }

    pub fn study(&mut self, instruction: &Instruction) -> Study {
        if does_nothing(instruction) {
            return Study {
                action: Action::Nothing,
                touches: [None; 2],
                change: Change::default(),
            };
        }
        let info = self.facts.info(instruction);
        let compiled = special(instruction).or_else(|| {
            let (direct, touch) = direct(instruction, info)?;
            self.encoder.encode(&direct.instruction, 0).ok()?;
            Some((Action::Direct(direct), [touch, None]))
        });
        let (action, touches) = compiled.unwrap_or((Action::Detour, [None; 2]));
        Study { action, touches, change: change(instruction, info) }
    }
}

/// The instructions that use the stack or an address.
fn special(instruction: &Instruction) -> Option<(Action, [Option<Touch>; 2])> {
    let word = |address, kind| Some(Touch { address, size: 8, kind });
    let is_in_memory = instruction.op0_kind() == OpKind::Memory;
    let operand = is_in_memory.then(|| word(Address::of(instruction), AccessKind::Load)).flatten();
    let pushed = word(Address::near(RSP, -8), AccessKind::Store);
    let popped = |from| word(Address::near(from, 0), AccessKind::Load);
    let first = instruction.op0_register();
    Some(match instruction.mnemonic() {
        Mnemonic::Lea if first.size() >= 4 => (Action::Lea, [None; 2]),
        Mnemonic::Push => (Action::Push, [operand, pushed]),
        Mnemonic::Pop if !is_in_memory => (Action::Pop(number(first)), [popped(RSP), None]),
        Mnemonic::Leave => (Action::Pop(RBP.into()), [popped(RBP), None]),
        Mnemonic::Call => (Action::Transfer, [operand, pushed]),
        Mnemonic::Ret => (Action::Transfer, [popped(RSP), None]),
        Mnemonic::Jmp => (Action::Transfer, [operand, None]),
        _ if instruction.is_jcc_short_or_near() => (Action::Transfer, [None; 2]),
        _ => return None,
    })
}

fn direct(original: &Instruction, info: &InstructionInfo) -> Option<(Direct, Option<Touch>)> {
    if !is_harmless(original, info) {
        return None;
    }
    let mut instruction = *original;
    instruction.set_code(plain_code(original));
    instruction.set_has_lock_prefix(false);
    instruction.set_has_rep_prefix(false);
    instruction.set_has_repne_prefix(false);
    instruction.set_segment_prefix(Register::None);
    let has_memory = original.op_kinds().any(|kind| kind == OpKind::Memory);
    let free = &[SCRATCH, CURSOR, POINTER][..if has_memory { 2 } else { 3 }];
    let mut stand_ins = [None::<StandIn>; 3];
    let mut touch = None;
    for operand in 0..original.op_count() {
        let access = info.op_access(operand);
        let register = original.op_register(operand);
        if original.op_kind(operand) == OpKind::Memory {
            let size = original.memory_size().size();
            let kind = access_kind(access).filter(|_| size.is_power_of_two() && size <= 32)?;
            touch = Some(Touch { address: Address::of(original), size, kind });
            point_at_pointer(&mut instruction);
        } else if original.op_kind(operand) == OpKind::Register && register.is_gpr() {
            let number = number(register);
            let host = match home(number) {
                Home::Host(host) if host == register.full_register() => continue,
                Home::Host(host) => host,
                Home::Spilled(_) => {
                    let index =
                        stand_ins.iter().position(|it| it.is_none_or(|it| it.number == number))?;
                    let unused = StandIn {
                        number,
                        host: *free.get(index)?,
                        is_read: false,
                        is_written: false,
                    };
                    let stand_in = stand_ins[index].get_or_insert(unused);
                    // A scan that finds no bit leaves its result alone.
                    let may_keep = register.size() < 4
                        || matches!(original.mnemonic(), Mnemonic::Bsf | Mnemonic::Bsr);
                    stand_in.is_read |= access != OpAccess::Write || may_keep;
                    stand_in.is_written |= is_written(access);
                    stand_in.host
                }
            };
            instruction.set_op_register(operand, low(host, register.size()));
        }
    }
    Some((Direct { instruction, stand_ins }, touch))
}

/// Whether the host may run it. A division and an operand that must be aligned get guards.
fn is_harmless(instruction: &Instruction, info: &InstructionInfo) -> bool {
    use Mnemonic::*;
    let in_memory = instruction.op_kinds().filter(|&kind| kind == OpKind::Memory).count();
    let is_followed = |register: Register| {
        register.is_gpr() || register.is_vector_register() || register.is_segment_register()
    };
    let has_exception = match instruction.mnemonic() {
        Vmaskmovps | Vmaskmovpd | Vpmaskmovd | Vpmaskmovq | Cmpxchg8b | Cmpxchg16b | Lea => true,
        // It locks the bus.
        Xchg => in_memory > 0,
        Bt | Bts | Btr | Btc => in_memory > 0 && instruction.op1_kind() == OpKind::Register,
        Div | Idiv => {
            let (register, memory) = (instruction.op0_register(), instruction.memory_size());
            (if in_memory > 0 { memory.size() } else { register.size() }) < 4
        }
        _ => false,
    };
    !has_exception
        && matches!(instruction.encoding(), EncodingKind::Legacy | EncodingKind::VEX)
        && instruction.flow_control() == iced_x86::FlowControl::Next
        && instruction.cpuid_features().iter().all(|&feature| host_has(feature))
        && instruction.rflags_modified() & !(STATUS_FLAGS | RflagsBits::AF) == 0
        && !(instruction.is_stack_instruction() || instruction.is_string_instruction())
        && !instruction.is_vsib()
        && info.used_memory().len() == in_memory
        && info.used_registers().iter().all(|used| is_followed(used.register()))
}

/// All but ADX are checked before anything is compiled.
fn host_has(feature: CpuidFeature) -> bool {
    use CpuidFeature::*;
    match feature {
        INTEL8086 | INTEL186 | INTEL286 | INTEL386 | INTEL486 | X64 | CMOV => true,
        SSE | SSE2 | SSE3 | SSSE3 | SSE4_1 | SSE4_2 | POPCNT => true,
        AVX | AVX2 | BMI1 | BMI2 | F16C | FMA | LZCNT | MOVBE => true,
        #[cfg(target_arch = "x86_64")]
        ADX => is_x86_feature_detected!("adx"),
        _ => false,
    }
}

/// A form that computes the same, but takes any address and does not bypass the caches.
fn plain_code(instruction: &Instruction) -> Code {
    use {Code::*, Mnemonic::*};
    let stores = instruction.op0_kind() == OpKind::Memory;
    let (load, store) = match instruction.mnemonic() {
        _ if !stores && instruction.op1_kind() != OpKind::Memory => return instruction.code(),
        Movnti if instruction.memory_size().size() == 4 => return Mov_rm32_r32,
        Movnti => return Mov_rm64_r64,
        Movaps | Movapd | Movupd | Movdqa | Movdqu | Lddqu | Movntdq | Movntdqa | Movntps
        | Movntpd => (Movups_xmm_xmmm128, Movups_xmmm128_xmm),
        Vmovaps | Vmovapd | Vmovdqa | Vmovntdq | Vmovntdqa | Vmovntps | Vmovntpd => {
            match instruction.memory_size().size() {
                16 => (VEX_Vmovups_xmm_xmmm128, VEX_Vmovups_xmmm128_xmm),
                _ => (VEX_Vmovups_ymm_ymmm256, VEX_Vmovups_ymmm256_ymm),
            }
        }
        _ => return instruction.code(),
    };
    if stores { store } else { load }
}

fn point_at_pointer(instruction: &mut Instruction) {
    instruction.set_memory_base(POINTER);
    instruction.set_memory_index(Register::None);
    instruction.set_memory_index_scale(1);
    instruction.set_memory_displacement64(0);
    instruction.set_memory_displ_size(1);
}

fn access_kind(access: OpAccess) -> Option<AccessKind> {
    match access {
        OpAccess::Read | OpAccess::CondRead => Some(AccessKind::Load),
        OpAccess::Write => Some(AccessKind::Store),
        OpAccess::ReadWrite | OpAccess::ReadCondWrite => Some(AccessKind::Modify),
        _ => None,
    }
}

fn is_written(access: OpAccess) -> bool {
    !matches!(access, OpAccess::Read | OpAccess::CondRead)
}

fn change(instruction: &Instruction, info: &InstructionInfo) -> Change {
    use Code::*;
    let first = instruction.op0_register();
    let is_whole = instruction.op0_kind() == OpKind::Register && first.is_gpr64();
    let moved = match instruction.code() {
        Add_rm64_imm8 | Add_rm64_imm32 if is_whole => {
            Some((number(first), instruction.immediate(1) as i64))
        }
        Sub_rm64_imm8 | Sub_rm64_imm32 if is_whole => {
            Some((number(first), -(instruction.immediate(1) as i64)))
        }
        _ if instruction.mnemonic() == Mnemonic::Pop && first == Register::RSP => None,
        _ => {
            let step = instruction.stack_pointer_increment();
            (step != 0).then_some((RSP.into(), step.into()))
        }
    };
    let written = info.used_registers().iter().filter(|used| is_written(used.access()));
    let written = written.map(|used| used.register()).filter(|register| register.is_gpr());
    let written = written.map(number).filter(|&it| moved.is_none_or(|(moved, _)| moved != it));
    Change { written: written.fold(0, |set, number| set | 1 << number), moved }
}
