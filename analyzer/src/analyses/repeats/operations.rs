//! What each instruction does to value numbers.

use iced_x86::{
    FlowControl, Instruction, InstructionInfoFactory, MemorySize, Mnemonic, OpAccess, OpKind,
    Register,
};
use rewake_isa::is_modelled;

use super::numbers::Number;
use crate::{
    dataflow::{Effects, Locations, is_read, is_written, plain_name},
    maps::mix,
    subject::Subject,
};

/// A thread's registers: the general ones, the vectors, and the status flags.
pub const VECTORS: usize = 16;
const FLAGS: usize = 32;
pub const REGISTERS: usize = FLAGS + 6;

const COMMUTATIVE: [&str; 11] =
    ["add", "mul", "imul", "and", "or", "xor", "padd", "pmul", "pand", "por", "pxor"];

#[derive(Clone, Copy)]
pub enum Source {
    /// The low bytes of a register.
    Register(usize, usize),
    /// The second byte of one.
    HighByte(usize),
    Constant(Number),
    /// What the instruction loads.
    Memory,
}

#[derive(Clone, Copy)]
pub enum Target {
    /// The low bytes of a register. Those above come from a register too, or else become zero.
    Register {
        index: usize,
        width: usize,
        rest: Option<usize>,
    },
    Flag(usize),
    /// What the instruction stores.
    Memory,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Action {
    /// Its targets get its first source's number.
    Copy,
    /// They get numbers that follow from this opcode and its sources. It is a finding if those repeat.
    Compute(u64),
    /// The same for a move that changes the bits, which is no finding.
    Convey(u64),
    /// They get numbers that nothing else has.
    #[default]
    Unknown,
}

#[derive(Default)]
pub struct Operation {
    pub action: Action,
    pub sources: Vec<Source>,
    /// Whether the order of the first two does not matter.
    pub commutes: bool,
    pub targets: Vec<Target>,
    /// A bit for each register that gets a new number besides.
    pub clobbers: u64,
    /// The size of its result.
    pub bytes: u64,
    /// Whether it only steers the program: it compares, or steps a counter or pointer by a constant.
    pub steers: bool,
}

/// By site.
pub type Operations = Vec<Operation>;

pub fn of_sites(subject: &Subject) -> Operations {
    let mut factory = InstructionInfoFactory::new();
    let module = |index: usize| subject.trace.code().sites()[index].module.map_or(0, |m| m.0 + 1);
    let operation =
        |(index, (_, instruction))| Operation::of(instruction, module(index), &mut factory);
    subject.program.instructions().enumerate().map(operation).collect()
}

impl Operation {
    fn of(instruction: &Instruction, module: u32, factory: &mut InstructionInfoFactory) -> Self {
        use Mnemonic::*;
        let effects = Effects::of(instruction, factory);
        let unknown = Self { clobbers: clobbered(instruction, &effects), ..Self::default() };
        let register = instruction.op0_register();
        let copy = |source, target| Self {
            action: Action::Copy,
            sources: vec![source],
            targets: vec![target],
            ..Self::default()
        };
        let on_stack = |moved: Self| Self { clobbers: 1 << Register::RSP.number(), ..moved };
        let whole = Target::Register { index: index(register), width: 8, rest: None };
        match instruction.mnemonic() {
            Push if register.is_gpr64() => {
                on_stack(copy(Source::Register(index(register), 8), Target::Memory))
            }
            Pop if register.is_gpr64() => on_stack(copy(Source::Memory, whole)),
            Lea if instruction.is_ip_rel_memory_operand() && register.is_gpr64() => {
                let hash = mix(u64::from(module) + 3, instruction.ip_rel_memory_address());
                copy(Source::Constant(Number::new(hash, 8)), whole)
            }
            _ if is_pure(instruction, &effects) => Self::pure(instruction, &effects, factory),
            _ => unknown,
        }
    }

    fn pure(
        instruction: &Instruction,
        effects: &Effects,
        factory: &mut InstructionInfoFactory,
    ) -> Self {
        let info = factory.info(instruction);
        let name = plain_name(instruction.mnemonic());
        let mut this = Self::default();
        let mut named = Locations::NONE;
        let scalar = scalar_result(instruction, &name);
        // A scalar operation takes its other lanes from the first register that it reads.
        let rest =
            (0..instruction.op_count().saturating_sub(1)).find(|&n| is_read(info.op_access(n)));
        let rest = rest.filter(|_| scalar.is_some());
        for operand in 0..instruction.op_count() {
            let register = instruction.op_register(operand);
            let access = info.op_access(operand);
            named |= Locations::of(register);
            let is_only_rest = rest == Some(operand) && has_one_source(&name);
            match instruction.op_kind(operand) {
                OpKind::Register => {
                    if is_read(access) && !is_only_rest {
                        this.sources
                            .push(source(register, read_width(instruction, operand, scalar)));
                    }
                    if is_written(access) {
                        let rest = rest.map(|operand| instruction.op_register(operand));
                        this.write(register, scalar.unwrap_or(register.size()), rest);
                    }
                }
                OpKind::Memory if access == OpAccess::NoMemAccess => this.address(instruction),
                OpKind::Memory => {
                    this.sources.extend(is_read(access).then_some(Source::Memory));
                    this.targets.extend(is_written(access).then_some(Target::Memory));
                }
                _ => this.sources.push(immediate(instruction, operand)),
            }
        }
        let explicit = this.sources.len();
        let used = || info.used_registers().iter().filter(|used| is_followed(used.register()));
        let is_implicit = |register| !Locations::of(register).overlaps(named | effects.address);
        // An operand can be an implicit one too, as `rax` is in `mul rax`.
        if instruction.op_count() == 1 && (name.ends_with("mul") || name.ends_with("div"))
            || matches!(&*name, "mulx" | "blendvps" | "blendvpd" | "pblendvb")
            || used().any(|used| is_implicit(used.register()))
        {
            for (register, access) in used().map(|used| (used.register(), used.access())) {
                if is_read(access) && Locations::of(register).overlaps(effects.reads) {
                    this.sources.push(source(register, register.size()));
                }
                if is_written(access) {
                    this.write(register, register.size(), None);
                }
            }
        }
        let flags =
            |bits: u32| (0..6).filter(move |bit| bits >> bit & 1 != 0).map(|bit| FLAGS + bit);
        this.sources.extend(flags(instruction.rflags_read()).map(|flag| Source::Register(flag, 8)));
        let has_result = !this.targets.is_empty();
        this.targets.extend(flags(instruction.rflags_modified()).map(Target::Flag));
        this.bytes = if has_result { scalar.unwrap_or(result_size(instruction)) as u64 } else { 1 };
        this.commutes = explicit == 2 && COMMUTATIVE.iter().any(|start| is_form_of(&name, start));
        this.steers = !has_result || is_step(instruction) || name.starts_with("set");
        this.action = this.action(instruction, effects, &name);
        this
    }

    fn action(&mut self, instruction: &Instruction, effects: &Effects, name: &str) -> Action {
        let size = |operand| match instruction.op_kind(operand) {
            OpKind::Register if instruction.op_register(operand).is_gpr() => {
                instruction.op_register(operand).size()
            }
            OpKind::Memory if name == "lea" => instruction.memory_index_scale() as usize,
            OpKind::Register | OpKind::Memory => instruction.memory_size().size(),
            _ => 0,
        };
        let traits = name.bytes().map(usize::from).chain((0..instruction.op_count()).map(size));
        let opcode = traits.fold(mix(2, self.bytes), |hash, part| mix(hash, part as u64));
        let changes_bits = ["movs", "movddup", "cdqe", "broadcast", "pbroadcast"];
        let is_scalar_move = matches!(name, "movss" | "movsd");
        if self.sources.is_empty() {
            // It is an idiom for zero, such as `xor eax, eax`, or for all ones.
            self.sources.push(Source::Constant(Number::ZERO));
            let is_zero = name.contains("xor") || name == "sub";
            return if is_zero { Action::Copy } else { Action::Convey(opcode) };
        }
        match effects.copies.is_some() || name == "mov" {
            true if is_scalar_move || !changes_bits.iter().any(|s| name.starts_with(s)) => {
                Action::Copy
            }
            true => Action::Convey(opcode),
            false if name.starts_with("mov") || name.starts_with("pmov") => Action::Convey(opcode),
            false => Action::Compute(opcode),
        }
    }

    fn write(&mut self, register: Register, width: usize, rest: Option<Register>) {
        let index = index(register);
        let rest = rest.filter(|rest| rest.is_vector_register());
        if is_high_byte(register) {
            self.clobbers |= 1 << index;
        } else if register.is_gpr() {
            let rest = (register.size() < 4).then_some(index);
            self.targets.push(Target::Register { index, width: register.size(), rest });
        } else {
            self.targets.push(Target::Register { index, width, rest: rest.map(self::index) });
        }
    }

    /// The sources of `lea`.
    fn address(&mut self, instruction: &Instruction) {
        for register in [instruction.memory_base(), instruction.memory_index()] {
            self.sources.push(match register.is_gpr() {
                true => source(register, register.size().min(instruction.op0_register().size())),
                false => Source::Constant(Number::ZERO),
            });
        }
        self.sources.push(Source::Constant(Number::constant(instruction.memory_displacement64())));
    }
}

/// Whether its results follow from its operands, with at most one access to memory.
fn is_pure(instruction: &Instruction, effects: &Effects) -> bool {
    use Mnemonic::*;
    let name = plain_name(instruction.mnemonic());
    let mut registers = (0..instruction.op_count()).map(|n| instruction.op_register(n));
    is_modelled(instruction)
        && instruction.flow_control() == FlowControl::Next
        && !effects.writes.is_empty()
        && !effects.writes.overlaps(Locations::of(Register::RSP))
        && !(instruction.is_stack_instruction() || instruction.is_string_instruction())
        && !(instruction.has_lock_prefix() || instruction.is_vsib() || name.contains("maskmov"))
        && !matches!(instruction.mnemonic(), Xchg | Cmpxchg | Stmxcsr | Vstmxcsr | Vzeroall | Xlatb)
        && !(name == "lea" && instruction.is_ip_rel_memory_operand())
        && registers.all(|register| register == Register::None || is_followed(register))
}

/// The registers that an instruction without a rule may change.
fn clobbered(instruction: &Instruction, effects: &Effects) -> u64 {
    let restores = plain_name(instruction.mnemonic()).contains("rstor");
    let registers = (0..16).flat_map(|number| [Register::RAX + number, Register::XMM0 + number]);
    let changed = registers.filter(|&register: &Register| {
        effects.writes.overlaps(Locations::of(register)) || restores && register.is_xmm()
    });
    let flags = u64::from(instruction.rflags_modified() & 0x3f) << FLAGS;
    changed.fold(flags, |bits, register| bits | 1 << index(register))
}

/// If it works on the lowest lane only, the size of what it puts in a vector register.
fn scalar_result(instruction: &Instruction, name: &str) -> Option<usize> {
    let is_integer = name.starts_with('p') || name.starts_with("broadcast");
    match instruction.op0_register().is_vector_register() && !is_integer {
        true if name.ends_with("sd") => Some(8),
        true if name.ends_with("ss") => Some(4),
        _ => None,
    }
}

fn has_one_source(name: &str) -> bool {
    ["mov", "sqrt", "rsqrt", "rcp", "round", "cvt"].iter().any(|start| name.starts_with(start))
}

/// How many bytes of a register operand it reads.
fn read_width(instruction: &Instruction, operand: u32, scalar: Option<usize>) -> usize {
    let register = instruction.op_register(operand);
    let size = instruction.memory_size();
    let is_scalar = matches!(size, MemorySize::Float32 | MemorySize::Float64);
    let name = plain_name(instruction.mnemonic());
    match &*name {
        _ if !register.is_vector_register() => register.size(),
        "movd" => 4,
        "movq" => 8,
        _ if is_scalar
            && (name.ends_with("sd") || name.ends_with("ss") || name.ends_with("2si")) =>
        {
            size.size()
        }
        _ => scalar.unwrap_or(register.size()),
    }
}

fn result_size(instruction: &Instruction) -> usize {
    match instruction.op0_register() {
        Register::None => instruction.memory_size().size().max(1),
        register => register.size(),
    }
}

fn immediate(instruction: &Instruction, operand: u32) -> Source {
    let bits = 8 * result_size(instruction).min(8);
    Source::Constant(Number::constant(instruction.immediate(operand) << (64 - bits) >> (64 - bits)))
}

fn is_step(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    let by_constant = !matches!(instruction.op1_kind(), OpKind::Register | OpKind::Memory);
    matches!((instruction.mnemonic(), by_constant), (Inc | Dec, _) | (Add | Sub, true))
}

/// Whether a mnemonic is a stem with at most a suffix for its type.
fn is_form_of(name: &str, stem: &str) -> bool {
    let suffixes = ["", "ss", "sd", "ps", "pd", "b", "w", "d", "q", "lw", "ld"];
    name.strip_prefix(stem).is_some_and(|suffix| suffixes.contains(&suffix))
}

fn source(register: Register, width: usize) -> Source {
    match is_high_byte(register) {
        true => Source::HighByte(index(register)),
        false => Source::Register(index(register), width),
    }
}

fn index(register: Register) -> usize {
    register.full_register().number() % 16 + if register.is_vector_register() { VECTORS } else { 0 }
}

fn is_followed(register: Register) -> bool {
    !Locations::of(register).is_empty()
}

fn is_high_byte(register: Register) -> bool {
    matches!(register, Register::AH | Register::BH | Register::CH | Register::DH)
}
