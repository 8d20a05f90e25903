//! The system calls that the recorder manages: it looks before each, runs it, and looks after.

use std::time::{Duration, Instant};

use libc::c_long;
use rewake_formats::trace::{EndReason, RegistersCause, StampKind};

use super::{
    Handled, StopError, Supervisor,
    inject::syscall_result,
    release::{STEPS_ITSELF, TRACED_BY_ANOTHER},
    remap::pages,
    rights::Rights,
    thread::{Phase, Thread},
};
use crate::{
    runtime::{
        emitter::Gpr,
        routines::routines,
        state::{self, Parked, home},
        syscall,
    },
    sys::ptrace::{KernelRegisters, Tid},
    translate::USES_GS,
};

const ARCH_SET_GS: u64 = 0x1001;
const ARCH_GET_GS: u64 = 0x1004;
const ARCH_SHSTK_ENABLE: u64 = 0x5001;
/// The kernel's own results for a call that a signal interrupted before it did anything.
const RESTART_CODES: std::ops::RangeInclusive<i64> = -516..=-512;
/// How long `exit_group` waits for the other threads to park, so that they too get a digest.
const SETTLING_TIME: Duration = Duration::from_millis(200);

pub struct Call {
    pub number: c_long,
    pub arguments: [u64; 6],
}

impl Call {
    fn ends_program(&self) -> bool {
        matches!(self.number, libc::SYS_exit | libc::SYS_exit_group) || self.is_exec()
    }

    pub fn is_exec(&self) -> bool {
        matches!(self.number, libc::SYS_execve | libc::SYS_execveat)
    }

    fn changes_mappings(&self) -> bool {
        use libc::*;
        #[allow(non_upper_case_globals)]
        {
            matches!(
                self.number,
                SYS_mmap
                    | SYS_munmap
                    | SYS_mremap
                    | SYS_mprotect
                    | SYS_pkey_mprotect
                    | SYS_brk
                    | SYS_shmat
                    | SYS_shmdt
            )
        }
    }

    /// The memory that it would replace or change.
    fn overwritten(&self) -> Option<std::ops::Range<u64>> {
        let [address, size, third, flags, fifth, _] = self.arguments;
        match self.number {
            libc::SYS_mmap if flags as i32 & libc::MAP_FIXED == 0 => None,
            libc::SYS_mremap if flags as i32 & libc::MREMAP_FIXED != 0 => Some(pages(fifth, third)),
            libc::SYS_brk | libc::SYS_shmat | libc::SYS_shmdt => None,
            _ => self.changes_mappings().then(|| pages(address, size)),
        }
    }
}

impl Thread {
    /// The call that the parked thread is about to make.
    pub fn call(&self) -> Call {
        let arguments = [7, 6, 2, 10, 8, 9].map(|number| self.register(Gpr(number)));
        Call { number: self.register(Gpr::RAX) as u32 as c_long, arguments }
    }

    /// Moves the parked thread past its `syscall` instruction.
    pub fn retire_syscall(&self, result: u64, flags: u64) {
        let next = self.ip() + syscall::SIZE;
        let written = [(Gpr::RAX, result), (Gpr::RCX, next), (Gpr::R11, flags)];
        self.log
            .drained()
            .retire_captured(written.map(|(_, value)| value.to_le_bytes()).as_flattened());
        written.into_iter().for_each(|(register, value)| self.area().set(home(register.0), value));
        self.area().set(state::IP, next);
    }

    pub fn stamp_syscall_exit(&self) {
        self.log.drained().stamp(StampKind::SyscallExit);
    }

    /// Whether the call asks for free addresses, of which only the recorder has taken any.
    fn is_blocked_by_recorder(&self, call: &Call) -> bool {
        let [address, size, _, flags, ..] = call.arguments;
        let range = pages(address, size);
        call.number == libc::SYS_mmap
            && flags as i32 & libc::MAP_FIXED_NOREPLACE != 0
            && self.space.holds_own_memory(&range)
            && self.space.mappings.borrow().overlapping(&range).is_empty()
    }

    /// Whether it stays parked until the recorder answers or its system call returns.
    fn is_settled(&self) -> bool {
        match self.area().parked() {
            Some(Parked::InSyscall) => true,
            _ => self.area().get(state::WAITING) != 0 || !matches!(self.phase, Phase::Running),
        }
    }
}

impl Supervisor<'_> {
    pub(super) fn retry_syscall(&mut self, thread: &mut Thread) -> Handled {
        match thread.phase {
            Phase::AwaitingRoom => self.go_on(thread),
            Phase::Waiting if thread.is_leaving => self.go_on(thread),
            Phase::Waiting => self.begin_syscall(thread),
            _ => Ok(()),
        }
    }

    pub(super) fn begin_syscall(&mut self, thread: &mut Thread) -> Handled {
        let call = thread.call();
        let signals = &thread.signals;
        if signals.are_waiting()
            && call.ends_program()
            && (call.number == libc::SYS_exit || !signals.would_starve())
        {
            return self.go_on(thread);
        }
        if thread.must_switch() {
            return self.go_on(thread);
        }
        if let Some(reason) = refusal(thread, &call) {
            return Err(StopError::Untraceable(reason.into()));
        }
        if self.needs_room_for(thread, &call) {
            return self.go_on(thread);
        }
        if self.must_wait(thread, &call) {
            thread.phase = Phase::Waiting;
            self.waiting.push(thread.tid);
            return Ok(());
        }
        if thread.is_blocked_by_recorder(&call) {
            self.warn(format!(
                "the program could not map memory at {:#x}, where the recorder keeps its own",
                call.arguments[0]
            ));
        }
        thread.log.drained().stamp(StampKind::SyscallEntry);
        let registers =
            KernelRegisters { rip: routines().bare_syscall, ..thread.program_registers()? };
        if let Some(result) = self.answer_unasked(thread, &call) {
            thread.retire_syscall(result as u64, registers.eflags);
            thread.stamp_syscall_exit();
            return self.go_on(thread);
        }
        thread.phase = Phase::Entering;
        if call.ends_program() && !call.is_exec() {
            if call.number == libc::SYS_exit_group {
                self.settle_siblings(thread);
            }
            thread.retire_syscall(registers.rax, registers.eflags);
            thread.end_segment(EndReason::Exit)?;
            thread.phase = Phase::Ended;
        }
        thread.tid.set_registers(&registers)?;
        thread.proceed()
    }

    /// Takes the call's turn at the mappings, or says that it must wait for another thread.
    fn must_wait(&mut self, thread: &Thread, call: &Call) -> bool {
        let [request, target, ..] = call.arguments;
        if call.number == libc::SYS_ptrace
            && matches!(request as u32, libc::PTRACE_ATTACH | libc::PTRACE_SEIZE)
        {
            let target =
                self.threads.get(&Tid(target as i32)).filter(|other| other.pid != thread.pid);
            let Some(pid) =
                target.filter(|other| !matches!(other.phase, Phase::Ended)).map(|other| other.pid)
            else {
                return false;
            };
            self.release_process(pid, TRACED_BY_ANOTHER, None);
            return true;
        }
        let forks = thread.clone_request().is_some_and(|request| !request.has(libc::CLONE_VM));
        if !call.changes_mappings() && !forks {
            return false;
        }
        let turn = &thread.space.changed_by;
        turn.set(turn.get().or(Some(thread.tid)));
        turn.get() != Some(thread.tid)
    }

    /// The result of a call that the kernel must not see.
    fn answer_unasked(&mut self, thread: &Thread, call: &Call) -> Option<i64> {
        match (call.number, call.arguments[0]) {
            // Its critical sections are at addresses where the code no longer runs.
            (libc::SYS_rseq, _) => Some(-i64::from(libc::ENOSYS)),
            (libc::SYS_arch_prctl, ARCH_SHSTK_ENABLE) => Some(-i64::from(libc::EOPNOTSUPP)),
            (libc::SYS_arch_prctl, ARCH_GET_GS) => {
                let written = thread.space.log.memory.write(call.arguments[1], &[0; 8]);
                Some(written.map_or(-i64::from(libc::EFAULT), |()| 0))
            }
            // It would fill in every mirror.
            (libc::SYS_mlockall, _) => {
                self.warn(
                    "the program called mlockall, which did nothing while it was recorded".into(),
                );
                Some(0)
            }
            _ => None,
        }
    }

    fn settle_siblings(&self, thread: &Thread) {
        let siblings = || self.threads.values().filter(|other| other.pid == thread.pid);
        siblings().for_each(|other| other.area().set(state::ATTENTION, 1));
        let deadline = Instant::now() + SETTLING_TIME;
        while !siblings().all(Thread::is_settled) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_micros(100));
        }
    }

    pub(super) fn on_syscall_stop(&mut self, thread: &mut Thread) -> Handled {
        match thread.phase {
            Phase::Forcing => return thread.on_forced_entry(),
            Phase::Managed { .. } => return self.finish_syscall(thread),
            Phase::Entering => {
                thread.restore_mask()?;
                let digest =
                    if thread.call().is_exec() { thread.digest_after_exec()? } else { None };
                thread.phase = Phase::Managed { digest };
            }
            _ => {}
        }
        thread.proceed()
    }

    fn finish_syscall(&mut self, thread: &mut Thread) -> Handled {
        let call = thread.call();
        let registers = thread.tid.registers()?;
        thread.space.end_turn(thread.tid);
        if call.number == libc::SYS_rt_sigreturn {
            thread.retire_syscall(registers.rax, registers.r11);
            thread.stamp_syscall_exit();
            thread.park(registers);
            thread.log_registers(RegistersCause::SignalReturn)?;
            thread.signals.handler_returned();
            if registers.eflags & state::TRAP_FLAG != 0 {
                return Err(StopError::Untraceable(STEPS_ITSELF.into()));
            }
        } else if !RESTART_CODES.contains(&(registers.rax as i64))
            && !self.follow_limits(thread, &call, registers.rax)
        {
            thread.retire_syscall(registers.rax, registers.r11);
            if let Ok(result) = syscall_result(registers.rax) {
                self.follow_mapping_call(thread, &call, result);
            }
            thread.stamp_syscall_exit();
            // An `exec` that fails late has already reset the vector registers.
            if registers.fs_base != thread.area().get(state::FS_BASE) || call.is_exec() {
                thread.area().set(state::FS_BASE, registers.fs_base);
                thread.log_registers(RegistersCause::Progress)?;
            }
        }
        self.go_on(thread)
    }
}

impl Thread {
    /// The digest that the segment ends with if `exec` succeeds, after which the mirror is gone.
    fn digest_after_exec(&self) -> Handled<Option<u64>> {
        let mut registers = self.trace_registers()?;
        registers.ip += syscall::SIZE;
        for (register, value) in [(Gpr::RAX, 0), (Gpr::RCX, registers.ip), (Gpr::R11, 0)] {
            registers.general[usize::from(register.0)] = value;
        }
        Ok(self.digest(&registers))
    }
}

/// Why the process cannot be traced through this call.
fn refusal(thread: &Thread, call: &Call) -> Option<&'static str> {
    match (call.number, call.arguments[0]) {
        (libc::SYS_arch_prctl, ARCH_SET_GS) => Some(USES_GS),
        (libc::SYS_ptrace, request) if request == u64::from(libc::PTRACE_TRACEME) => {
            Some(TRACED_BY_ANOTHER)
        }
        _ if call.is_exec() => thread.rights_to_gain(call).map(Rights::reason_to_leave),
        _ if thread.clone_request().is_some_and(|request| request.has(libc::CLONE_UNTRACED)) => {
            Some("it starts a thread that must not be traced")
        }
        _ if call.overwritten().is_some_and(|range| thread.space.holds_own_memory(&range)) => {
            Some("it changes the addresses where the recorder keeps its memory")
        }
        _ => None,
    }
}
