//! What the kernel does to a program's memory.

use rewake_formats::syscalls::{self, Effect};

use crate::events::Event;

/// More than the largest signal frame, which holds the AMX tiles.
const SIGNAL_FRAME: u64 = 16 << 10;

/// The reads and writes that an event stands for.
pub fn effects(event: &Event) -> Vec<Effect> {
    let uses = |start: u64, size| vec![Effect::Uses(start..start.saturating_add(size))];
    match *event {
        Event::Syscall(ref call) => syscalls::effects(call.number, &call.arguments, call.result),
        // The size is the program's, so even a write may cover only part of it.
        Event::SyscallRange { address, size, .. } => uses(address, size),
        Event::SignalEntry { stack_pointer, .. } | Event::SignalReturn { stack_pointer } => {
            uses(stack_pointer, SIGNAL_FRAME)
        }
        _ => Vec::new(),
    }
}
