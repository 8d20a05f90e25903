//! Decides how each instruction is translated, and what is captured of it.

use iced_x86::{
    Code, EncodingKind, FlowControl, Instruction, InstructionInfo, Mnemonic, OpAccess, OpKind,
    Register, RflagsBits,
};
use rewake_formats::trace::{AccessKind, Capture, CapturedAccess, Place};

use super::flags;
use crate::runtime::Mode;

/// The user's choices that bear on translation.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Policy {
    /// Whether `cpuid` shows more than x86-64-v3.
    pub native_cpu: bool,
    /// Whether to capture even what replay could compute, where that is possible.
    pub capture_all: bool,
    pub mode: Mode,
    /// Whether a window may still open, and will need the shadow stack and the heap.
    pub follows_calls: bool,
    /// Whether a thread's mirror may be smaller than 4 GiB.
    pub masks_addresses: bool,
}

/// The capture of an instruction that the recorder single-steps.
pub const STEPPED: Capture = Capture {
    general: u16::MAX,
    vectors: u16::MAX,
    flags: true,
    mxcsr: true,
    fs_base: true,
    jumps: true,
    memory: None,
};

/// The part of an `xsave` area that every save has: the legacy region and the header.
const XSAVE_FIXED_SIZE: usize = 576;

/// How an instruction is translated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// As it is: it has no access, none that a trace can describe, or runs outside a window.
    Plain,
    /// Left out.
    Nothing,
    /// One access to its memory operand, of this size.
    Access(AccessKind, usize),
    /// One access for each active lane.
    Lanes(AccessKind),
    String,
    Push,
    Pop,
    Leave,
    PushFlags,
    PopFlags,
    Cpuid,
    Branch,
    Jump,
    Call,
    Return,
    Syscall,
}

/// What to do about an instruction that has no translation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unusual {
    /// Run it where it is, in one step.
    PlannedInstruction,
    /// Let the process go on untraced, for this reason.
    Refuse(&'static str),
}

/// What to do about this instruction if it has no translation.
pub fn unusual(instruction: &Instruction) -> Unusual {
    let loads_gs = instruction.op0_register() == Register::GS;
    match instruction.mnemonic() {
        Mnemonic::Rdgsbase | Mnemonic::Wrgsbase | Mnemonic::Lgs => Unusual::Refuse(USES_GS),
        Mnemonic::Mov | Mnemonic::Pop if loads_gs => Unusual::Refuse(USES_GS),
        _ if addresses_gs(instruction) => Unusual::Refuse(USES_GS),
        Mnemonic::Int if instruction.immediate8() != 0x80 => Unusual::PlannedInstruction,
        Mnemonic::Int | Mnemonic::Sysenter | Mnemonic::Syscall => {
            Unusual::Refuse("it makes system calls in a way that 64-bit programs do not")
        }
        _ => Unusual::PlannedInstruction,
    }
}

pub const USES_GS: &str = "it uses the gs register, which the recorder needs";

fn addresses_gs(instruction: &Instruction) -> bool {
    instruction.segment_prefix() == Register::GS
        && !matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Lea)
        && (memory_operand(instruction).is_some() || instruction.is_string_instruction())
}

/// Which operand is the encoded memory operand.
pub fn memory_operand(instruction: &Instruction) -> Option<u32> {
    (0..instruction.op_count()).find(|&operand| instruction.op_kind(operand) == OpKind::Memory)
}

/// The instruction's form and capture, or nothing if it cannot be translated.
pub fn classify(
    instruction: &Instruction,
    info: &InstructionInfo,
    policy: Policy,
) -> Option<(Form, Option<Capture>)> {
    let modelled = rewake_isa::is_modelled(instruction);
    let form = form(instruction, info, modelled)?;
    if policy.mode == Mode::Skipping {
        let is_data = matches!(
            form,
            Form::Access(..)
                | Form::Lanes(_)
                | Form::String
                | Form::Push
                | Form::Pop
                | Form::Leave
                | Form::PushFlags
        );
        return Some((if is_data { Form::Plain } else { form }, None));
    }
    let forced = policy.capture_all
        && matches!(form, Form::Plain | Form::Access(..) | Form::Lanes(_))
        && !has_bit_offset(instruction);
    Some((form, (!modelled || forced).then(|| capture(instruction, info, form))))
}

/// Whether it is a bit test whose register operand can reach beyond its memory operand.
pub fn has_bit_offset(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Bt | Mnemonic::Bts | Mnemonic::Btr | Mnemonic::Btc)
        && instruction.op0_kind() == OpKind::Memory
        && instruction.op1_kind() == OpKind::Register
}

fn form(instruction: &Instruction, info: &InstructionInfo, modelled: bool) -> Option<Form> {
    let writes_segment = (info.used_registers().iter())
        .any(|used| used.register().is_segment_register() && writes(used.access()));
    let form = match instruction.code() {
        Code::Syscall if instruction.len() == 2 => return Some(Form::Syscall),
        Code::Cpuid => return Some(Form::Cpuid),
        Code::Pushfq => return Some(Form::PushFlags),
        Code::Popfq => return Some(Form::PopFlags),
        _ if writes_segment || unusual(instruction) != Unusual::PlannedInstruction => return None,
        _ => match (instruction.flow_control(), instruction.mnemonic()) {
            (FlowControl::ConditionalBranch, _) => Form::Branch,
            (FlowControl::UnconditionalBranch | FlowControl::IndirectBranch, _) => Form::Jump,
            (FlowControl::Call | FlowControl::IndirectCall, _) => Form::Call,
            (FlowControl::Return, _) => Form::Return,
            (FlowControl::Next, Mnemonic::Push) if modelled => Form::Push,
            (FlowControl::Next, Mnemonic::Pop) if modelled => Form::Pop,
            (FlowControl::Next, Mnemonic::Leave) if modelled => Form::Leave,
            (FlowControl::Next, _) if modelled && instruction.is_string_instruction() => {
                Form::String
            }
            (FlowControl::Next, _) => return Some(data_form(instruction, info, modelled)),
            _ => return None,
        },
    };
    modelled.then_some(form)
}

fn data_form(instruction: &Instruction, info: &InstructionInfo, modelled: bool) -> Form {
    use Mnemonic::*;
    let Some(operand) = memory_operand(instruction) else { return Form::Plain };
    let kind = match (instruction.mnemonic(), info.op_access(operand)) {
        (Nop, _) => return Form::Nothing,
        (Clflush | Clflushopt | Clwb | Cldemote | Xlatb, _) => return Form::Plain,
        // Their second address must have the operand's size, so they cannot run on the mirror.
        (Movdir64b | Enqcmd | Enqcmds, _) => return Form::Plain,
        _ if instruction.is_stack_instruction() => return Form::Plain,
        (_, OpAccess::Read | OpAccess::CondRead) => AccessKind::Load,
        // Parts of a saved state are left as they were, so none of it counts as overwritten.
        (_, OpAccess::Write) if instruction.is_save_restore_instruction() => AccessKind::Modify,
        (_, OpAccess::Write | OpAccess::CondWrite) => AccessKind::Store,
        (_, OpAccess::ReadWrite | OpAccess::ReadCondWrite) => AccessKind::Modify,
        _ => return Form::Plain,
    };
    let masked =
        matches!(instruction.mnemonic(), Vmaskmovps | Vmaskmovpd | Vpmaskmovd | Vpmaskmovq)
            || instruction.is_vsib()
            || instruction.op_mask() != Register::None;
    let size = instruction.memory_size();
    match size.size() {
        _ if masked && matches!(size.element_size(), 1 | 2 | 4 | 8) => Form::Lanes(kind),
        _ if masked || has_bit_offset(instruction) && !modelled => Form::Plain,
        0 if instruction.is_save_restore_instruction() => Form::Access(kind, XSAVE_FIXED_SIZE),
        0 => Form::Plain,
        size => Form::Access(kind, size),
    }
}

pub fn writes(access: OpAccess) -> bool {
    use OpAccess::*;
    matches!(access, Write | CondWrite | ReadWrite | ReadCondWrite)
}

fn capture(instruction: &Instruction, info: &InstructionInfo, form: Form) -> Capture {
    use Mnemonic::*;
    let mut capture = Capture::default();
    for used in info.used_registers().iter().filter(|used| writes(used.access())) {
        let (general, vector) = register_bits(used.register());
        capture.general |= general;
        capture.vectors |= vector;
    }
    let restores = instruction.is_save_restore_instruction()
        && matches!(form, Form::Access(AccessKind::Load, _));
    if restores {
        capture.vectors = u16::MAX;
    }
    capture.mxcsr = restores || matches!(instruction.mnemonic(), Ldmxcsr | Vldmxcsr);
    capture.flags = instruction.rflags_modified() & (flags::ALL | RflagsBits::DF) != 0;
    capture.fs_base = instruction.mnemonic() == Wrfsbase;
    let access = |place, kind, size| Some(CapturedAccess { place, kind, size: size as u16 });
    capture.memory = match form {
        Form::Access(kind, size) => access(Place::Operand, kind, size),
        Form::PushFlags => access(Place::Push, AccessKind::Store, 8),
        Form::PopFlags => access(Place::Pop, AccessKind::Load, 8),
        Form::Syscall => return SYSCALL,
        _ => None,
    };
    capture
}

/// rax, rcx and r11, as the system call routine logs them.
const SYSCALL: Capture = Capture {
    general: 1 | 1 << 1 | 1 << 11,
    vectors: 0,
    flags: false,
    mxcsr: false,
    fs_base: false,
    jumps: false,
    memory: None,
};

/// The register's bit in a set of general registers, and in a set of the first 16 vectors.
pub fn register_bits(register: Register) -> (u16, u16) {
    let bit = || (1u32 << register.full_register().number()) as u16;
    match register {
        _ if register.is_gpr() => (bit(), 0),
        _ if register.is_vector_register() => (0, bit()),
        _ => (0, 0),
    }
}

/// Whether it is an SSE instruction, which leaves the upper bits of vector registers alone.
pub fn is_legacy(instruction: &Instruction) -> bool {
    instruction.encoding() == EncodingKind::Legacy
}
