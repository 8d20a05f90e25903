//! What one instruction reads and writes.

use iced_x86::{
    FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
};

use super::Locations;

/// The places that an instruction touches.
#[derive(Default)]
pub struct Effects {
    /// What it computes with, its memory operand included.
    pub reads: Locations,
    /// The registers that form its memory operand's address.
    pub address: Locations,
    /// The registers that it writes, one by one.
    pub results: Vec<Locations>,
    /// Those, the flags that it writes, and its memory operand if it stores.
    pub writes: Locations,
    /// If it only copies a value, where from.
    pub copies: Option<Locations>,
    /// Whether it does more than write the registers and flags that are followed.
    pub has_side_effect: bool,
}

impl Effects {
    pub fn of(instruction: &Instruction, factory: &mut InstructionInfoFactory) -> Self {
        use Register::*;
        match instruction.mnemonic() {
            // It leaves the halves that hold scalars, and compilers keep nothing in the others.
            Mnemonic::Vzeroupper => return Self::default(),
            Mnemonic::Syscall => {
                let results = [RAX, RCX, R11].map(Locations::of).into();
                let reads = Locations::of_all([RAX, RDI, RSI, RDX, R10, R8, R9]);
                let writes = Locations::of_all([RAX, RCX, R11]) | Locations::MEMORY;
                return Self { reads, results, writes, has_side_effect: true, ..Self::default() };
            }
            _ => {}
        }
        let info = factory.info(instruction);
        let mut effects = Self {
            reads: Locations::flags(instruction.rflags_read()),
            writes: Locations::flags(instruction.rflags_modified()),
            has_side_effect: instruction.flow_control() != FlowControl::Next
                || instruction.is_stack_instruction()
                || instruction.is_string_instruction(),
            copies: copied(instruction),
            ..Self::default()
        };
        // iced lists a register once for each part that it plays.
        let mut in_address = [instruction.memory_base(), instruction.memory_index()];
        let mut merged = merged(instruction);
        for used in info.used_registers() {
            let register = used.register();
            let access = used.access();
            let places = Locations::of(register);
            if is_read(access) {
                match in_address.iter_mut().find(|r| **r == register && access == OpAccess::Read) {
                    Some(part) => (*part, effects.address) = (None, effects.address | places),
                    _ if merged.take_if(|merged| *merged == places).is_some() => {}
                    _ => effects.reads |= places,
                }
            }
            if is_written(access) {
                if register.is_gpr() && register.size() < 4 {
                    effects.reads |= places - Locations::of(low_byte(register));
                }
                effects.results.extend((!effects.writes.overlaps(places)).then_some(places));
                effects.writes |= places;
                effects.has_side_effect |= places.is_empty();
            }
        }
        for access in info.used_memory().iter().map(|memory| memory.access()) {
            if is_read(access) {
                effects.reads |= Locations::MEMORY;
            }
            if is_written(access) {
                effects.writes |= Locations::MEMORY;
                effects.has_side_effect = true;
            }
        }
        effects
    }
}

/// A mnemonic in lower case, without the `v` of an AVX form.
pub fn plain_name(mnemonic: Mnemonic) -> String {
    let name = format!("{mnemonic:?}").to_lowercase();
    name.strip_prefix('v').unwrap_or(&name).into()
}

/// A write that may not happen passes the old value on.
pub fn is_read(access: OpAccess) -> bool {
    !matches!(access, OpAccess::None | OpAccess::NoMemAccess | OpAccess::Write)
}

pub fn is_written(access: OpAccess) -> bool {
    use OpAccess::*;
    matches!(access, Write | CondWrite | ReadWrite | ReadCondWrite)
}

fn low_byte(register: Register) -> Register {
    let number = register.full_register().number() as u32;
    // The high bytes come after the first four low ones.
    Register::AL + if number < 4 { number } else { number + 4 }
}

/// A scalar operation with one source takes its other lanes from a register, which compilers pick
/// at random. That is no use of its value.
fn merged(instruction: &Instruction) -> Option<Locations> {
    use Mnemonic::*;
    let operand = match instruction.mnemonic() {
        Sqrtss | Sqrtsd | Rsqrtss | Rcpss | Roundss | Roundsd => 0,
        Cvtsi2ss | Cvtsi2sd | Cvtss2sd | Cvtsd2ss => 0,
        Movlps | Movlpd if instruction.op0_kind() == OpKind::Register => 0,
        Vsqrtss | Vsqrtsd | Vrsqrtss | Vrcpss | Vroundss | Vroundsd => 1,
        Vcvtsi2ss | Vcvtsi2sd | Vcvtss2sd | Vcvtsd2ss => 1,
        _ => return None,
    };
    Some(Locations::of(instruction.op_register(operand)))
}

/// The source of a move, be it widened, narrowed or repeated in every lane.
fn copied(instruction: &Instruction) -> Option<Locations> {
    use Mnemonic::*;
    match instruction.mnemonic() {
        Cdqe => return Some(Locations::of(Register::EAX)),
        Mov | Movzx | Movsx | Movsxd | Movd | Movq | Vmovd | Vmovq => {}
        Movss | Movsd | Movaps | Movapd | Movups | Movupd | Movdqa | Movdqu | Movddup => {}
        Vmovss | Vmovsd | Vmovaps | Vmovapd | Vmovups | Vmovupd | Vmovdqa | Vmovdqu | Vmovddup => {}
        Vbroadcastss | Vbroadcastsd | Vpbroadcastb | Vpbroadcastw | Vpbroadcastd | Vpbroadcastq => {
        }
        _ => return None,
    }
    let source = instruction.op_count() - 1;
    let places = match instruction.op_kind(source) {
        OpKind::Register => Locations::of(instruction.op_register(source)),
        OpKind::Memory => Locations::MEMORY,
        _ => return None,
    };
    (!places.is_empty() && instruction.op_mask() == Register::None).then_some(places)
}
