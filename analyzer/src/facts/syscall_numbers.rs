//! Tells from a program's code alone which system calls it cannot make.

use iced_x86::{
    Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register, UsedRegister,
};
use rewake_formats::trace::{SiteId, Trace};

use crate::events::Program;

/// So many bytes of code before a system call are searched for its number.
const REACH: u64 = 128;

/// Whether some instruction loads a number in a way that may make it that of a system call.
pub fn may_make_call(trace: &Trace, program: &Program, number: u64) -> bool {
    let mut is_passed = false;
    for (_, load) in program.instructions() {
        if load.mnemonic() == Mnemonic::Mov && load.try_immediate(1).ok() == Some(number) {
            match load.op0_register().full_register() {
                Register::RAX => return true,
                Register::RDI => is_passed = true,
                _ => is_passed |= load.op0_kind() == OpKind::Memory,
            }
        }
    }
    // Large programs pass and store most small numbers for other reasons.
    is_passed && takes_any_number(trace, program)
}

/// Whether some system call has no number of its own, as that of the function `syscall`.
fn takes_any_number(trace: &Trace, program: &Program) -> bool {
    let sites = trace.code().sites();
    let place = |site: SiteId| (sites[site.index()].module, sites[site.index()].address);
    let mut in_order = Vec::from_iter(program.instructions());
    in_order.sort_by_key(|&(site, _)| place(site));
    let is_call = |&index: &usize| in_order[index].1.mnemonic() == Mnemonic::Syscall;
    (0..in_order.len()).filter(is_call).any(|index| {
        let (module, address) = place(in_order[index].0);
        let first = (module, address.saturating_sub(REACH));
        let before = in_order[..index].iter().rev().take_while(|(site, _)| place(*site) >= first);
        !leaves_constant(before.map(|&(_, instruction)| instruction))
    })
}

/// Whether some instructions, the last first, leave a constant of their own in `rax`.
fn leaves_constant<'i>(before: impl Iterator<Item = &'i Instruction>) -> bool {
    let mut holder = Register::RAX;
    let mut factory = InstructionInfoFactory::new();
    for instruction in before {
        // What comes before a function's first argument is another function.
        if holder == Register::RDI
            || matches!(instruction.mnemonic(), Mnemonic::Ret | Mnemonic::Call)
        {
            return false;
        }
        let is_set = |used: &UsedRegister| {
            used.register().full_register() == holder && used.access() != OpAccess::Read
        };
        if factory.info(instruction).used_registers().iter().any(is_set) {
            let source = instruction.op1_register();
            match instruction.mnemonic() {
                Mnemonic::Mov if source.is_gpr() => holder = source.full_register(),
                Mnemonic::Mov => return instruction.try_immediate(1).is_ok(),
                Mnemonic::Xor => return source == instruction.op0_register(),
                _ => return false,
            }
        }
    }
    false
}
