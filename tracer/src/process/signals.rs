//! Delivers signals so that the program sees only its own addresses.
//!
//! The kernel builds each signal frame itself, from registers that the recorder has set to the
//! program's. A fault is traced back to its instruction at once. Any other signal that finds the
//! thread in mid-block is held back until the thread next parks, within 64K instructions.

use std::{collections::VecDeque, time::Instant};

use rewake_formats::trace::{MAX_RECORD_DISTANCE, OpenCall, RegistersCause};

use super::{
    Handled, StopError, Supervisor,
    thread::{Phase, Thread},
};
use crate::{
    RecordError,
    runtime::{
        emitter::Gpr,
        routines::routines,
        state::{self, STATUS_FLAGS, vector_home},
        syscall,
    },
    sys::{
        ptrace::{KernelRegisters, Signal, Status, general},
        vectors::VectorState,
    },
    translate::{FaultPoint, FlagsAt, Recovery},
};

/// The kernel resets these if they are blocked when it raises them, so they never are.
const FAULTS: [i32; 6] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGTRAP, libc::SIGSYS];
/// After this many handlers in a row without the program moving on, it gets a turn between them.
const STORM: u32 = 1024;
/// The same for a timer, which queues no more than one signal that the program could count on.
const TIMER_STORM: u32 = 2;
/// The kernel's code for a call that restarts unless a handler runs.
const ERESTARTNOHAND: i64 = 514;
const PAGE_FAULT_WAS_WRITE: u64 = 2;

pub const fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

fn is_from_timer(signal: &Signal) -> bool {
    matches!(signal.code, libc::SI_TIMER | libc::SI_KERNEL)
}

/// Where a register lies in a `ucontext_t`.
const fn in_context(register: i32) -> u64 {
    40 + 8 * register as u64
}

/// A thread's signals that the recorder holds.
#[derive(Default)]
pub struct Signals {
    held: VecDeque<Signal>,
    /// The program's own mask, while the recorder blocks more so that signals keep their order.
    own_mask: Option<u64>,
    /// How many handlers in a row returned straight into another signal.
    streak: u32,
    /// Whether the last return from a handler was not followed by a signal.
    calm: bool,
    /// The entry stamp of the last wait that an ignored signal interrupted, and when one first did.
    restarted: Option<(u64, Instant)>,
}

impl Signals {
    pub fn are_waiting(&self) -> bool {
        !self.held.is_empty()
    }

    /// Whether signals come so fast that a system call would never get its turn.
    pub fn would_starve(&self) -> bool {
        self.are_waiting() && self.streak >= TIMER_STORM
    }

    pub fn handler_returned(&mut self) {
        if std::mem::replace(&mut self.calm, true) {
            self.streak = 0;
        }
    }

    /// The signals that are held, for the program that `exec` starts.
    pub fn carry_over(&mut self) -> Self {
        Self { held: std::mem::take(&mut self.held), ..Self::default() }
    }
}

/// A signal on its way to a handler.
pub struct Delivery {
    number: i32,
    /// The registers that the kernel was given.
    registers: KernelRegisters,
    /// Whether it interrupts an ordinary system call, which has not been logged yet.
    in_call: bool,
    /// Whether the load that checks a store faulted in the store's place.
    was_store: bool,
}

impl Delivery {
    fn has_entered_handler(&self, now: &KernelRegisters) -> bool {
        (now.rip, now.rsp) != (self.registers.rip, self.registers.rsp)
    }
}

impl Supervisor<'_> {
    pub(super) fn on_signal(&mut self, thread: &mut Thread) -> Handled {
        let mut signal = thread.tid.signal()?;
        let registers = thread.tid.registers()?;
        let routines = routines();
        if (signal.number, signal.code) == (libc::SIGSTOP, libc::SI_TKILL) {
            if registers.rip == routines.stopped && thread.area().get(state::WAITING) != 0 {
                return self.on_request(thread);
            }
            // It stands in for a held signal; see `force_syscall`.
            if signal.sender() == Some(std::process::id() as i32) {
                let Some(held) = thread.signals.held.pop_front() else { return thread.proceed() };
                signal = held;
            }
        }
        if let Some(sender) = signal.sender() {
            self.shared.saw_signal(signal.number, sender);
        }
        if matches!(thread.phase, Phase::Stepping { .. }) {
            return self.on_stepped(thread, signal, registers);
        }
        if registers.rip == routines.syscall.in_call() {
            return thread.deliver_in_call(signal, registers);
        }
        // It has not run since the recorder sent it on its way.
        let is_parked = registers.rip == routines.resume && thread.area().parked().is_some();
        if signal.code > 0 && FAULTS.contains(&signal.number) && !is_parked {
            if self.needs_room_for_stack(thread, &signal) && thread.undo_for_retry(registers)? {
                return self.go_on(thread);
            }
            return thread.on_fault(signal, registers);
        }
        if !matches!(thread.phase, Phase::Running) {
            thread.signals.held.push_back(signal);
            thread.block_others()?;
            return thread.proceed();
        }
        if thread.stops_process(signal.number) {
            return Ok(thread.tid.resume_with(signal.number)?);
        }
        if is_parked {
            let signals = &mut thread.signals;
            signals.streak += u32::from(std::mem::take(&mut signals.calm));
            let storm = if is_from_timer(&signal) { TIMER_STORM } else { STORM };
            let is_due = signals.streak < storm && !signals.are_waiting();
            if is_due || FAULTS.contains(&signal.number) {
                return thread.deliver_now(signal);
            }
        }
        thread.hold(signal, registers)
    }

    /// The kernel has dealt with a signal, and no instruction has run since.
    pub(super) fn on_delivered(&mut self, thread: &mut Thread) -> Handled {
        let Phase::Delivering(delivery) = std::mem::replace(&mut thread.phase, Phase::Running)
        else {
            return thread.proceed();
        };
        let mut registers = thread.tid.registers()?;
        if !delivery.has_entered_handler(&registers) {
            if !delivery.in_call {
                return self.go_on(thread);
            }
            // Only tracing let an ignored signal interrupt the call.
            if registers.rax as i64 == -i64::from(libc::EINTR)
                && registers.orig_rax as i64 >= 0
                && thread.stop != Status::GroupStop
                && registers.orig_rax as i64 != libc::SYS_close
            {
                registers.rax = -ERESTARTNOHAND as u64;
                thread.shorten_time_out(&mut registers);
            }
            registers.rip = routines().syscall.in_call();
            thread.tid.set_registers(&registers)?;
            return if thread.is_leaving {
                self.release_if_in_call(thread)
            } else {
                thread.proceed()
            };
        }

        let memory = &thread.space.log.memory;
        let context = registers.rdx;
        let saved = |register| memory.read_word(context + in_context(register));
        if delivery.was_store
            && let Ok(error) = saved(libc::REG_ERR)
        {
            memory.write(
                context + in_context(libc::REG_ERR),
                &(error | PAGE_FAULT_WAS_WRITE).to_le_bytes(),
            )?;
        }
        if delivery.in_call {
            // A call that will restart keeps the kernel's code for that as its result.
            let returns = saved(libc::REG_RIP).is_ok_and(|ip| ip == delivery.registers.rip);
            let result = saved(libc::REG_RAX).ok().filter(|_| returns);
            thread.retire_syscall(result.unwrap_or(delivery.registers.rax), delivery.registers.r11);
            thread.stamp_syscall_exit();
            self.follow_watched_call(thread);
        }
        if thread.follows_calls(self.windows)
            && let Ok(return_address) = memory.read_word(registers.rsp)
        {
            thread.area().push_call(OpenCall { return_address, stack_pointer: registers.rsp });
        }
        thread.park(registers);
        thread.log_registers(RegistersCause::SignalEntry(delivery.number as u8))?;
        self.go_on(thread)
    }
}

impl Thread {
    /// Whether the signal will stop the process, which needs no frame and must not be late.
    fn stops_process(&self, signal: i32) -> bool {
        let caught = || u64::from_str_radix(&self.tid.status_field("SigCgt")?, 16).ok();
        match signal {
            libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU => {
                caught().is_some_and(|mask| mask & bit(signal) == 0)
            }
            _ => signal == libc::SIGSTOP,
        }
    }

    /// Keeps a wait that is restarted again and again from lasting for ever.
    fn shorten_time_out(&mut self, registers: &mut KernelRegisters) {
        let is_wait =
            matches!(registers.orig_rax as i64, libc::SYS_epoll_wait | libc::SYS_epoll_pwait);
        if is_wait && let Ok(milliseconds) = u128::try_from(self.register(Gpr(10)) as i32) {
            let entered = self.area().get(state::STASH);
            self.signals.restarted.take_if(|(call, _)| *call != entered);
            let (_, since) = self.signals.restarted.get_or_insert((entered, Instant::now()));
            registers.r10 = milliseconds.saturating_sub(since.elapsed().as_millis()) as u64;
        }
    }

    /// Keeps a signal until the thread parks.
    fn hold(&mut self, signal: Signal, registers: KernelRegisters) -> Handled {
        self.signals.held.push_back(signal);
        self.block_others()?;
        self.area().set(state::ATTENTION, 1);
        self.area().set(state::REPEATS, self.area().get(state::REPEATS).min(MAX_RECORD_DISTANCE));
        self.rewind_and_proceed(registers)
    }

    /// Lets the thread run on, but not into a system call without a look at its attention slot.
    pub fn rewind_and_proceed(&mut self, mut registers: KernelRegisters) -> Handled {
        let committing = &routines().syscall.committing;
        if committing.contains(&registers.rip) {
            registers.rip = committing.start;
            self.tid.set_registers(&registers)?;
        }
        self.proceed()
    }

    /// Leaves further signals with the kernel. A second held signal might be blocked by the first
    /// one's handler, and would then go to the back of the kernel's queue.
    fn block_others(&mut self) -> Handled {
        if self.signals.own_mask.is_none() {
            let mask = self.tid.signal_mask()?;
            self.signals.own_mask = Some(mask);
            self.tid.set_signal_mask(mask | !FAULTS.into_iter().map(bit).sum::<u64>())?;
        }
        Ok(())
    }

    pub fn restore_mask(&mut self) -> Handled {
        Ok(self.signals.own_mask.take().map_or(Ok(()), |mask| self.tid.set_signal_mask(mask))?)
    }

    /// Gives the parked thread the oldest held signal.
    pub fn deliver_next(&mut self) -> Handled {
        // Only a thread that is about to receive one signal can be given another in its place.
        if matches!(self.stop, Status::Signal(_))
            && let Some(signal) = self.signals.held.pop_front()
        {
            return self.deliver_now(signal);
        }
        // What it first stopped for has been done, and must not be done again.
        self.area().set(state::PARKED, state::Parked::Attention.number() as u64);
        self.block_others()?;
        self.jump(routines().stop_parked)?;
        self.proceed()
    }

    /// Gives the parked thread a signal in place of the one that it is about to receive.
    pub fn deliver_now(&mut self, signal: Signal) -> Handled {
        self.deliver(signal, self.program_registers()?, false, false)
    }

    fn deliver(
        &mut self,
        signal: Signal,
        registers: KernelRegisters,
        in_call: bool,
        was_store: bool,
    ) -> Handled {
        self.restore_mask()?;
        self.tid.set_registers(&registers)?;
        self.tid.set_signal(&signal)?;
        // The interrupt takes effect once the frame is built, before the handler runs.
        self.tid.interrupt()?;
        self.is_at_own_stop = false;
        self.phase = Phase::Delivering(Box::new(Delivery {
            number: signal.number,
            registers,
            in_call,
            was_store,
        }));
        Ok(self.tid.resume_with(signal.number)?)
    }

    /// The kernel's own state says whether the call restarts, so only the addresses change.
    fn deliver_in_call(&mut self, mut signal: Signal, registers: KernelRegisters) -> Handled {
        if is_from_timer(&signal) {
            // The call may have stopped the timer, whose last signal must then not be put off.
            self.signals.streak = 0;
        }
        let next = self.ip() + syscall::SIZE;
        if signal.number == libc::SIGSYS && signal.code > 0 {
            signal.detail = next;
        }
        // `shorten_time_out` may have changed r10.
        let r10 = self.register(Gpr(10));
        self.deliver(
            signal,
            KernelRegisters { rip: next, rcx: next, r10, ..registers },
            true,
            false,
        )
    }

    /// For a thread that dies while it is given a signal: says whether that was before any handler was
    /// set up. If it got the signal on leaving a system call, that call has retired.
    pub fn settle_fatal_delivery(&mut self) -> Handled<bool> {
        let Phase::Delivering(delivery) = &self.phase else { return Ok(false) };
        if delivery.in_call {
            self.retire_syscall(delivery.registers.rax, delivery.registers.r11);
        }
        Ok(!delivery.has_entered_handler(&self.tid.registers()?))
    }

    /// Lets the parked thread into its system call although signals are held. A SIGSTOP that is
    /// sent as it enters wakes it as they would have, and is then swapped for the first of them.
    pub fn force_syscall(&mut self) -> Handled {
        let rip = routines().syscall.committing.start;
        self.tid.set_registers(&KernelRegisters { rip, ..self.program_registers()? })?;
        self.area().set(state::ATTENTION, 0);
        self.area().set(state::PARKED, state::Parked::InSyscall.number() as u64);
        self.phase = Phase::Forcing;
        self.proceed()
    }

    pub fn on_forced_entry(&mut self) -> Handled {
        self.restore_mask()?;
        self.tid.send(libc::SIGSTOP)?;
        self.area().set(state::ATTENTION, 1);
        self.phase = Phase::Running;
        self.proceed()
    }

    fn on_fault(&mut self, mut signal: Signal, mut registers: KernelRegisters) -> Handled {
        let following_pointers = &routines().syscall.following_pointers;
        let point = self.space.code.borrow().cache.fault_point(registers.rip);
        let (point, accesses, was_store) = match point.map(|point| (point, point.recovery)) {
            Some((point, Recovery::Deliver { accesses })) => (point, accesses, false),
            Some((point, Recovery::DeliverAsStore { accesses })) => (point, accesses, true),
            Some((_, Recovery::Skip { distance })) => {
                return self.skip_to(registers.rip + u64::from(distance), registers);
            }
            None if following_pointers.contains(&registers.rip) => {
                return self.skip_to(following_pointers.end, registers);
            }
            None => {
                let number = signal.number;
                let at = registers.rip;
                let message = format!("generated code got signal {number} at {at:#x}");
                return Err(StopError::Fatal(RecordError::Internal(message)));
            }
        };
        self.park_at_fault(&point, &mut registers, accesses)?;
        if matches!(signal.number, libc::SIGFPE | libc::SIGILL) {
            signal.detail = point.ip;
        }
        self.deliver(signal, registers, false, was_store && signal.code != libc::SI_KERNEL)
    }

    /// Parks the thread so that the instruction that faulted runs again, if the fault is the program's.
    fn undo_for_retry(&mut self, mut registers: KernelRegisters) -> Handled<bool> {
        let Some(point) = self.space.code.borrow().cache.fault_point(registers.rip) else {
            return Ok(false);
        };
        let (Recovery::Deliver { accesses } | Recovery::DeliverAsStore { accesses }) =
            point.recovery
        else {
            return Ok(false);
        };
        self.park_at_fault(&point, &mut registers, accesses)?;
        self.tid.set_registers(&registers)?;
        Ok(true)
    }

    fn park_at_fault(
        &mut self,
        point: &FaultPoint,
        registers: &mut KernelRegisters,
        accesses: u8,
    ) -> Handled {
        self.undo_displacement(point, registers)?;
        self.area().add(state::BUDGET, point.index.into());
        self.park(*registers);
        self.interrupt_instruction(accesses.into());
        Ok(())
    }

    fn skip_to(&mut self, rip: u64, registers: KernelRegisters) -> Handled {
        self.tid.set_registers(&KernelRegisters { rip, ..registers })?;
        self.proceed()
    }

    /// Puts back what generated code had borrowed when it faulted.
    fn undo_displacement(&self, point: &FaultPoint, registers: &mut KernelRegisters) -> Handled {
        let displaced = point.displaced;
        for register in Gpr::each(displaced.general) {
            *general(registers)[usize::from(register.0)] = self.register(register);
        }
        if displaced.flags == FlagsAt::Slot {
            let status = state::flags_from_slot(self.area().get(state::FLAGS));
            registers.eflags = registers.eflags & !STATUS_FLAGS | status;
        }
        registers.rip = point.ip;
        if displaced.vectors().next().is_some() {
            let mut vectors = VectorState::read(self.tid)?;
            for (number, size) in displaced.vectors() {
                let value = &mut [0; 64][..size];
                self.area().read(vector_home(number), value);
                vectors.set(number.into(), value);
            }
            vectors.write(self.tid)?;
        }
        Ok(())
    }
}
