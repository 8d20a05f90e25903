//! Runs an instruction that has no translation where the program has it, in one step, and captures
//! all registers. Invalid instructions and jumps to bad addresses get their native fault this way.

use rewake_formats::trace::{Event, Registers};

use super::{
    Handled, StopError, Supervisor,
    lifecycle::{CODE_SEGMENT_64, NOT_64_BIT},
    signals::bit,
    thread::{Phase, Thread},
};
use crate::{
    runtime::state,
    sys::ptrace::{KernelRegisters, Signal},
    translate::{Unusual, unusual},
};

impl Supervisor<'_> {
    pub(super) fn step(&mut self, thread: &mut Thread) -> Handled {
        if thread.signals.are_waiting() {
            return self.go_on(thread);
        }
        let instruction = thread.space.decode(thread.ip());
        if let Some(Unusual::Refuse(reason)) = instruction.as_ref().map(unusual) {
            return Err(StopError::Untraceable(reason.into()));
        }
        // The step's own SIGTRAP would reset a blocked one. A breakpoint's must.
        let mask = thread.tid.signal_mask()?;
        let breaks = instruction
            .is_some_and(|found| found.flow_control() == iced_x86::FlowControl::Interrupt);
        let unblocked_from = (mask & bit(libc::SIGTRAP) != 0 && !breaks).then_some(mask);
        if unblocked_from.is_some() {
            thread.tid.set_signal_mask(mask & !bit(libc::SIGTRAP))?;
        }
        thread.tid.set_registers(&thread.program_registers()?)?;
        thread.phase = Phase::Stepping { unblocked_from };
        thread.proceed()
    }

    pub(super) fn on_stepped(
        &mut self,
        thread: &mut Thread,
        signal: Signal,
        registers: KernelRegisters,
    ) -> Handled {
        if let Phase::Stepping { unblocked_from: Some(mask) } = thread.phase {
            thread.tid.set_signal_mask(mask)?;
        }
        thread.phase = Phase::Running;
        let is_own_trap = (signal.number, signal.code) == (libc::SIGTRAP, libc::TRAP_TRACE);
        let ip = thread.ip();
        thread.park(registers);
        if is_own_trap || registers.rip != ip {
            let version = thread.space.note_stepped(ip, &self.output);
            let results = results(&thread.trace_registers()?);
            let mut stream = thread.log.drained();
            if u64::from(version) > thread.area().get(state::CODE_VERSION) {
                thread.area().set(state::CODE_VERSION, version.into());
                stream.event(&Event::CodeVersion(version));
            }
            stream.retire_captured(&results);
        }
        match is_own_trap {
            _ if registers.cs != CODE_SEGMENT_64 => Err(StopError::Untraceable(NOT_64_BIT.into())),
            true => self.go_on(thread),
            false => thread.deliver_now(signal),
        }
    }
}

/// The captured bytes for [`STEPPED`](crate::translate::STEPPED).
fn results(registers: &Registers) -> Vec<u8> {
    [
        registers.general.map(u64::to_le_bytes).as_flattened(),
        registers.vectors.as_flattened(),
        &registers.flags.to_le_bytes(),
        &registers.mxcsr.to_le_bytes(),
        &registers.fs_base.to_le_bytes(),
        &registers.ip.to_le_bytes(),
    ]
    .concat()
}
