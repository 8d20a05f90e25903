//! Lets a process go on untraced, natively, from the very instruction that it has reached.

use std::{fs, sync::atomic::Ordering::Relaxed};

use rewake_formats::trace::{EndReason, Gap, GapReason, Metadata, ProcessId};

use super::{
    Handled, Supervisor,
    lifecycle::CODE_SEGMENT_64,
    thread::{Phase, Thread},
};
use crate::{
    runtime::{emitter::Gpr, routines::routines, state, syscall},
    sys::{
        host,
        ptrace::{KernelRegisters, Status},
    },
};

pub const STEPS_ITSELF: &str = "it single-steps itself";
pub const TRACED_BY_ANOTHER: &str = "another program traces it";

impl Thread {
    /// A thread that is to leave may be asleep in a system call.
    pub fn wake_if_leaving(&self) {
        if self.is_leaving && matches!(self.phase, Phase::Running) {
            let _ = self.tid.interrupt();
        }
    }
}

impl Supervisor<'_> {
    /// Has each thread of a process leave as soon as it can. `current` is being answered.
    pub(super) fn release_process(&mut self, pid: i32, reason: &str, current: Option<&mut Thread>) {
        // Waking a thread can make its system call return less than it would have.
        let can_wait =
            self.outcome.is_none() && (self.has_reached_limit || self.output.has_failed());
        let mut process = current.map(|thread| {
            thread.is_leaving = true;
            thread.process
        });
        for thread in
            self.threads.values_mut().filter(|thread| thread.pid == pid && !thread.is_leaving)
        {
            thread.is_leaving = true;
            thread.area().set(state::ATTENTION, 1);
            if !can_wait {
                thread.wake_if_leaving();
            }
            process = Some(thread.process);
        }
        if let Some(process) = process {
            self.note_release(pid, process, reason);
        }
    }

    /// Tells the user and the trace of a process that leaves, once.
    pub(super) fn note_release(&mut self, pid: i32, process: ProcessId, reason: &str) {
        if !self.released.insert(process) || self.output.has_failed() {
            return;
        }
        let reason = if self.has_reached_limit {
            GapReason::OutsideWindow
        } else {
            let name = fs::read(format!("/proc/{pid}/comm")).unwrap_or_default();
            let name = String::from_utf8_lossy(name.trim_ascii_end());
            self.warn(format!("process {pid} ({name:?}) ran on untraced, because {reason}"));
            GapReason::Untraceable(reason.into())
        };
        let gap =
            Gap { process, reason, start_time: host::now(), end_time: None, instructions: None };
        self.output.metadata(Metadata::Gap(gap));
    }

    /// Releases every process if nothing more can or may be written, or if the user is done waiting.
    pub(super) fn release_all_if_asked(&mut self) {
        if self.has_reached_limit || self.shared.release_all.load(Relaxed) {
            let staying = self.threads.values().filter(|thread| !thread.is_leaving);
            for pid in staying.map(|thread| thread.pid).collect::<Vec<_>>() {
                self.release_process(pid, "it was still running when recording was ended", None);
            }
        }
    }

    /// Releases a leaving thread that was interrupted, if it was in a system call. Otherwise it will
    /// soon park.
    pub(super) fn release_if_in_call(&mut self, thread: &mut Thread) -> Handled {
        let registers = thread.tid.registers()?;
        if registers.rip != routines().syscall.in_call() || thread.signals.are_waiting() {
            return thread.rewind_and_proceed(registers);
        }
        let next = thread.ip() + syscall::SIZE;
        let r10 = thread.register(Gpr(10));
        self.release(thread, Some(KernelRegisters { rip: next, rcx: next, r10, ..registers }))
    }

    /// Releases a parked thread. In a system call, it keeps the kernel's state for restarting that.
    pub(super) fn release(
        &mut self,
        thread: &mut Thread,
        in_call: Option<KernelRegisters>,
    ) -> Handled {
        let registers = in_call.map_or_else(|| thread.program_registers(), Ok)?;
        thread.end_segment(EndReason::Gap)?;
        let can_make_calls = in_call.is_none()
            && thread.stop != Status::GroupStop
            && registers.cs == CODE_SEGMENT_64
            && registers.eflags & state::TRAP_FLAG == 0;
        if can_make_calls && thread.space.limits.get().exist() {
            self.unmap_for_leaving(thread)?;
        }
        thread.tid.set_registers(&KernelRegisters { gs_base: 0, ..registers })?;
        thread.tid.detach()?;
        thread.phase = Phase::Released;
        Ok(())
    }
}
