//! A traced thread, and moving its state between the kernel, its slots and the trace.

use std::{ops::Range, rc::Rc, sync::Arc};

use rewake_formats::trace::{
    EndReason, Event, KeyFrame, ProcessId, Registers, RegistersCause, SegmentDigest, ThreadId,
};

use super::{
    Handled,
    signals::{Delivery, Signals},
    space::Space,
    windows::ThreadWindow,
};
use crate::{
    log::{Output, ThreadLog},
    runtime::{
        Mode,
        emitter::Gpr,
        state::{self, Area, Parked, STATUS_FLAGS, home},
    },
    sys::{
        host,
        ptrace::{KernelRegisters, Status, Tid, general},
        vectors::VectorState,
    },
};

/// What the recorder has a thread doing.
pub enum Phase {
    /// Running translated code, or in an ordinary system call.
    Running,
    /// Parked before a managed system call that must wait.
    Waiting,
    /// Parked until other threads have let go of memory that is to be unmapped.
    AwaitingRoom,
    /// On its way into a managed system call.
    Entering,
    /// In a managed system call. Before `exec`, its segment's digest is taken.
    Managed { digest: Option<u64> },
    /// On its way into an ordinary system call, with signals waiting.
    Forcing,
    /// Being given a signal.
    Delivering(Box<Delivery>),
    /// Running one instruction where the program has it, perhaps with SIGTRAP unblocked.
    Stepping { unblocked_from: Option<u64> },
    /// Its stream is complete, and it is about to die.
    Ended,
    /// No longer traced.
    Released,
}

pub struct Thread {
    pub tid: Tid,
    pub pid: i32,
    pub id: ThreadId,
    pub process: ProcessId,
    pub space: Rc<Space>,
    pub log: Arc<ThreadLog>,
    pub stack: Range<u64>,
    pub phase: Phase,
    /// Its latest report.
    pub stop: Status,
    /// Whether it is parked where it stopped itself, so that it will resume unaided.
    pub is_at_own_stop: bool,
    pub signals: Signals,
    pub window: ThreadWindow,
    /// The round of its current segment.
    pub round: u32,
    /// The size of mirror that its current segment began with.
    pub mirror_bits: u8,
    /// Whether an interrupted instruction has changed registers that the trace has not been given.
    pub has_unlogged_progress: bool,
    /// Whether it is to go on untraced as soon as it can.
    pub is_leaving: bool,
    /// The IFUNC resolver that it is running, and its stack pointer on entry.
    pub resolving: Option<(u64, u64)>,
}

impl Thread {
    pub fn area(&self) -> &Area {
        &self.log.area
    }

    /// Whether it may still run instructions.
    pub fn is_live(&self) -> bool {
        !matches!(self.phase, Phase::Ended | Phase::Released)
    }

    /// A general register of the parked thread.
    pub fn register(&self, register: Gpr) -> u64 {
        self.area().get(home(register.0))
    }

    /// The parked thread's next instruction.
    pub fn ip(&self) -> u64 {
        self.area().get(state::IP)
    }

    /// The parked thread's registers as the program would have them, outside any system call.
    pub fn program_registers(&self) -> Handled<KernelRegisters> {
        let mut registers = self.tid.registers()?;
        for (number, register) in (0..).zip(general(&mut registers)) {
            *register = self.register(Gpr(number));
        }
        let status = state::flags_from_slot(self.area().get(state::FLAGS));
        registers.eflags = registers.eflags & !STATUS_FLAGS | status;
        registers.rip = self.ip();
        registers.orig_rax = u64::MAX;
        Ok(registers)
    }

    /// Parks the thread in a state that the kernel has too, but for general registers and rip.
    pub fn park(&mut self, mut registers: KernelRegisters) {
        let area = self.area();
        area.set(state::IP, registers.rip);
        area.set(state::FLAGS, state::flags_to_slot(registers.eflags));
        area.set(state::FS_BASE, registers.fs_base);
        for (number, register) in (0..).zip(general(&mut registers)) {
            area.set(home(number), *register);
        }
        area.set(state::PARKED, Parked::Attention.number() as u64);
        self.is_at_own_stop = false;
    }

    /// Sends the parked thread to a routine.
    pub fn jump(&mut self, routine: u64) -> Handled {
        let registers = KernelRegisters {
            rip: routine,
            orig_rax: u64::MAX,
            gs_base: self.area().base(),
            ..self.tid.registers()?
        };
        Ok(self.tid.set_registers(&registers)?)
    }

    /// Lets the thread run on in its phase, unless job control has stopped it.
    pub fn proceed(&mut self) -> Handled {
        self.is_at_own_stop = false;
        Ok(match self.phase {
            _ if self.stop == Status::GroupStop => self.tid.listen(),
            Phase::Entering | Phase::Managed { .. } | Phase::Forcing => {
                self.tid.resume_to_syscall()
            }
            Phase::Stepping { .. } => self.tid.step(),
            _ => self.tid.resume(),
        }?)
    }

    /// All registers of the parked thread, for the trace.
    pub fn trace_registers(&self) -> Handled<Registers> {
        let mut registers = self.program_registers()?;
        let vectors = VectorState::read(self.tid)?;
        Ok(Registers {
            ip: registers.rip,
            flags: registers.eflags as u32,
            fs_base: registers.fs_base,
            general: general(&mut registers).map(|register| *register),
            mxcsr: vectors.mxcsr(),
            vectors: std::array::from_fn(|number| vectors.ymm(number)),
        })
    }

    pub fn log_registers(&mut self, cause: RegistersCause) -> Handled {
        let registers = Box::new(self.trace_registers()?);
        self.log.drained().event(&Event::Registers { cause, registers });
        self.has_unlogged_progress = false;
        Ok(())
    }

    pub fn log_progress(&mut self) -> Handled {
        if self.has_unlogged_progress {
            self.log_registers(RegistersCause::Progress)
        } else {
            Ok(())
        }
    }

    /// Notes that the parked thread's next instruction stopped after `accesses` of its last element.
    pub fn interrupt_instruction(&mut self, accesses: u64) {
        self.log.drained().interrupted(self.area().get(state::ACCESS).wrapping_add(accesses));
        self.area().set(state::ACCESS, 0);
        self.has_unlogged_progress = true;
    }

    /// Notes how far the thread got, if it has parked in the middle of a string instruction.
    pub fn settle_string(&mut self) {
        if self.area().get(state::ACCESS) != 0 {
            self.interrupt_instruction(0);
            self.area().set(state::REPEATS, state::REPEAT_INTERVAL);
        }
    }

    pub fn start_segment(&mut self, output: &Output) -> Handled {
        self.round = self.space.log.round();
        self.space.log_layout(self.round, output);
        let code_version = self.space.code.borrow().log.version;
        self.area().set(state::CODE_VERSION, code_version.into());
        let round = self.round;
        let time = host::now();
        let registers = self.trace_registers()?;
        self.area().set(state::FS_BASE, registers.fs_base);
        self.has_unlogged_progress = false;
        let mirror_bits = self.space.areas.borrow().wanted_bits(self.area());
        self.mirror_bits = mirror_bits;
        self.area().set_mirror_bits(mirror_bits);
        let key_frame = KeyFrame { round, time, mirror_bits, code_version, registers };
        self.log.drained().start_segment(key_frame);
        Ok(())
    }

    /// The digest of the parked thread's mirror with these registers.
    pub fn digest(&self, registers: &Registers) -> Option<u64> {
        match self.area().get(state::MIRROR_IS_STALE) != 0 {
            true => Some(SegmentDigest::new(registers).finish()),
            // Part of the mirror was unmapped while the thread slept.
            false if self.mirror_bits != self.area().mirror_bits() => None,
            false => self.space.log.digest(self.area(), registers).ok(),
        }
    }

    /// Ends the parked thread's segment, if it is in a window.
    pub fn end_segment(&mut self, reason: EndReason) -> Handled {
        if self.window.mode == Mode::Skipping {
            return Ok(());
        }
        self.log_progress()?;
        let digest = self.digest(&self.trace_registers()?);
        self.log.drained().end_segment(reason, digest);
        Ok(())
    }
}
