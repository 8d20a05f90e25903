//! What the kernel does to a program's memory.

use rewake_formats::{
    syscalls::{self, Effect},
    trace::ThreadId,
};
use rustc_hash::FxHashMap;

use crate::events::{Event, Interval};

const PROCESS_VM_READV: u64 = 310;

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

/// Follows the calls by which one process reads the memory of another, as MPI libraries do.
#[derive(Default)]
pub struct Outsiders {
    /// The open intervals, each with whether such a call overlaps it.
    open: FxHashMap<ThreadId, bool>,
    /// How many of them are such calls.
    calls: usize,
}

impl Outsiders {
    pub fn open(&mut self, interval: &Interval) {
        if reads_elsewhere(interval) {
            self.calls += 1;
            self.open.values_mut().for_each(|overlaps| *overlaps = true);
        }
        *self.open.entry(interval.batch.thread).or_default() |= self.calls > 0;
    }

    /// Says whether the interval is such a call, or overlaps one.
    pub fn close(&mut self, interval: &Interval) -> bool {
        self.calls -= usize::from(reads_elsewhere(interval));
        let overlaps = self.open.get(&interval.batch.thread) == Some(&true);
        if !interval.continues {
            self.open.remove(&interval.batch.thread);
        }
        overlaps
    }
}

fn reads_elsewhere(interval: &Interval) -> bool {
    let mut events = interval.marks().iter().map(|mark| &mark.event);
    events.any(|event| matches!(event, Event::Syscall(call) if call.number == PROCESS_VM_READV))
}
