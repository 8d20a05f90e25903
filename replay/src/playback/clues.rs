//! Reads [`Clue`]s from a thread's registers and mirror.

use rewake_formats::trace::SiteId;
use rewake_isa::{
    Machine,
    syscalls::{self, Effect, pointers},
};

use crate::events::{Clue, MpiCall, Syscall};

const RSP: usize = 4;
/// rdi, rsi, rdx, rcx, r8 and r9.
const ARGUMENTS: [usize; 6] = [7, 6, 2, 1, 8, 9];

/// Addresses are handed over in short messages. A longer one is taken for data.
const LONGEST_HANDOVER: u64 = 512;
const ADDRESSES: std::ops::Range<u64> = 1 << 16..1 << 47;

fn word(machine: &mut Machine, address: u64) -> u64 {
    let mut bytes = [0; 8];
    machine.mirror.read(address, &mut bytes);
    u64::from_le_bytes(bytes)
}

/// The clues of a system call that has just returned.
pub fn of_syscall(machine: &mut Machine, call: &Syscall) -> impl Iterator<Item = Clue> + use<> {
    let number = call.number;
    let arguments = &call.arguments;
    let success = syscalls::success(call.result);
    let memory = &mut |address| word(machine, address);
    let pointed = pointers::effects(number, arguments, success, memory);
    let remote = pointers::remote(number, arguments, success, memory);
    let sent = sent_addresses(call, &pointed, memory);
    let clues = [
        (!pointed.is_empty()).then_some(Clue::Pointed(pointed)),
        remote.map(Clue::Remote),
        (!sent.is_empty()).then_some(Clue::Sent(sent)),
    ];
    clues.into_iter().flatten()
}

fn sent_addresses(call: &Syscall, pointed: &[Effect], memory: pointers::Memory) -> Vec<u64> {
    let [_, start, size, ..] = call.arguments;
    let name = syscalls::name(call.number).filter(|_| syscalls::success(call.result).is_some());
    let parts = match name {
        Some("write" | "pwrite64" | "sendto" | "mq_timedsend") => vec![(start, size)],
        Some("msgsnd") => vec![(start.wrapping_add(8), size)],
        Some("writev" | "sendmsg") => {
            // These two say where the data is, and are not sent.
            let tables = [start, memory(start.wrapping_add(16))];
            let tables = &tables[..if name == Some("sendmsg") { 2 } else { 1 }];
            let data = pointed.iter().map(Effect::range).filter(|it| !tables.contains(&it.start));
            data.map(|range| (range.start, range.end - range.start)).collect()
        }
        _ => return Vec::new(),
    };
    let short = parts.into_iter().filter(|&(_, size)| size <= LONGEST_HANDOVER);
    let words =
        short.flat_map(|(start, size)| (0..size / 8).map(move |n| start.wrapping_add(8 * n)));
    words.map(memory).filter(|word| ADDRESSES.contains(word)).collect()
}

/// The clue of a function of MPI whose first instruction is about to run.
pub fn of_mpi(machine: &mut Machine, entry: SiteId) -> Clue {
    let slot = machine.general()[RSP];
    let arguments = std::array::from_fn(|index| match ARGUMENTS.get(index) {
        Some(&register) => machine.general()[register],
        None => word(machine, slot.wrapping_add(8 * (index + 1 - ARGUMENTS.len()) as u64)),
    });
    Clue::Mpi(MpiCall { entry, arguments })
}
