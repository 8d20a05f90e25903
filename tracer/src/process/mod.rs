//! Follows the program's threads and processes through ptrace.
//!
//! One loop answers every stop. A thread's state can be read or changed only while it is *parked*:
//! at an instruction boundary, with its registers in its slots. Whatever the recorder wants of a
//! running thread waits for its next stamp or system call, where it parks itself. Only blocks are also
//! handed to a thread that runs (see `code/requests.rs`).

mod areas;
mod code;
mod housekeeping;
mod inject;
mod lifecycle;
mod mappings;
mod paths;
mod release;
mod remap;
mod rewrites;
mod rights;
mod room;
mod signals;
mod space;
mod stepping;
mod syscalls;
mod thread;
mod windows;

use std::{collections::VecDeque, ffi::OsString, io, sync::atomic::Ordering::Relaxed};

use housekeeping::Shared;
use rewake_formats::trace::{EndReason, Metadata, Outcome, ProcessId};
use rustc_hash::{FxHashMap, FxHashSet};
use thread::{Phase, Thread};

use crate::{
    RecordError, RecordOptions, Windows,
    log::{Modules, Output},
    runtime::{
        Mode,
        routines::routines,
        state::{self, Parked},
    },
    sys::{
        ptrace::{self, Status, Tid},
        signals::{self as own_signals, SignalSet},
        spawn::Child,
    },
    translate::Policy,
};

/// How the run went.
pub struct Ended {
    pub outcome: Outcome,
    pub warnings: Vec<String>,
}

/// Why a stop could not be answered in the usual way.
enum StopError {
    /// The thread was killed meanwhile. Its next report says so.
    Gone,
    /// Its process cannot be traced further, for this reason.
    Untraceable(String),
    /// The recording must end.
    Fatal(RecordError),
}

impl From<io::Error> for StopError {
    fn from(error: io::Error) -> Self {
        match error.raw_os_error() {
            Some(libc::ESRCH) => Self::Gone,
            _ => Self::Fatal(RecordError::System(error)),
        }
    }
}

type Handled<T = ()> = Result<T, StopError>;

struct Supervisor<'a> {
    root: Tid,
    outcome: Option<Outcome>,
    /// Every traced thread but the one whose stop is being answered.
    threads: FxHashMap<Tid, Thread>,
    /// Reports that were taken from the kernel out of turn.
    postponed: VecDeque<(Tid, Status)>,
    /// New threads that reported before their parents did.
    early: FxHashMap<Tid, Status>,
    /// Threads that must wait for another thread.
    waiting: Vec<Tid>,
    /// The processes that go on untraced.
    released: FxHashSet<ProcessId>,
    counts: lifecycle::Counts,
    writers: rewrites::Writers,
    habits: code::Habits,
    listener: code::Listener,
    windows: &'a Windows,
    /// The counts of the threads that are gone.
    ended: windows::Totals,
    has_reached_limit: bool,
    policy: Policy,
    modules: Modules,
    output: Output,
    shared: &'a Shared,
    warnings: Vec<String>,
}

/// Records the child and all that it starts, until they have ended or been let go.
pub fn supervise(
    child: Child,
    program: OsString,
    options: &RecordOptions,
    output: Output,
    signals: SignalSet,
) -> Result<Ended, RecordError> {
    let root = child.tid;
    await_exec(child, &program)?;
    let shared = Shared::new(root, options);
    let mut supervisor = Supervisor {
        root,
        outcome: None,
        threads: FxHashMap::default(),
        postponed: VecDeque::new(),
        early: FxHashMap::default(),
        waiting: Vec::new(),
        released: FxHashSet::default(),
        counts: lifecycle::Counts::default(),
        writers: rewrites::Writers::default(),
        habits: code::Habits::default(),
        listener: code::Listener::new(),
        policy: Policy {
            native_cpu: options.native_cpu,
            capture_all: options.capture_all,
            ..Policy::default()
        },
        windows: &options.windows,
        ended: windows::Totals::default(),
        has_reached_limit: false,
        modules: Modules::new(output.clone(), options.windows.function.as_deref()),
        output: output.clone(),
        shared: &shared,
        warnings: Vec::new(),
    };
    let outcome = std::thread::scope(|scope| {
        let _stop_on_exit = shared.stop_on_exit();
        scope.spawn(|| housekeeping::run(&shared, &output, signals));
        supervisor.start_first_program(program).and_then(|()| supervisor.run())
    });
    if outcome.is_err() {
        supervisor.kill_all();
    }
    let outcome = outcome?;
    output.metadata(Metadata::Outcome(outcome));
    if let Some(complaint) = supervisor.modules.missing_function() {
        return Err(RecordError::NoFunction(complaint));
    }
    if supervisor.ended.recorded == 0 {
        supervisor.warn(format!(
            "no window opened in the {} instructions that ran",
            supervisor.ended.retired
        ));
    }
    Ok(Ended { outcome, warnings: supervisor.warnings })
}

/// Lets the child run until it has become the program.
fn await_exec(child: Child, program: &OsString) -> Result<(), RecordError> {
    loop {
        let resumed = match ptrace::wait(Some(child.tid)).map_err(RecordError::System)?.1 {
            Status::Execed => return Ok(()),
            Status::Exited(_) | Status::Killed(_) => break,
            Status::Signal(signal) => child.tid.resume_with(signal),
            _ => child.tid.resume(),
        };
        resumed.map_err(RecordError::System)?;
    }
    Err(match child.exec_error() {
        error if error.kind() == io::ErrorKind::NotFound => RecordError::NotFound(program.clone()),
        error => RecordError::NotExecutable(program.clone(), error),
    })
}

impl Supervisor<'_> {
    fn run(&mut self) -> Result<Outcome, RecordError> {
        loop {
            if let Some(outcome) = self.outcome.filter(|_| self.threads.is_empty()) {
                return Ok(outcome);
            }
            match self.postponed.pop_front().map_or_else(|| ptrace::wait(None), Ok) {
                Ok((tid, status)) => self.report(tid, status)?,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(RecordError::System(error)),
            }
            self.release_all_if_asked();
            for tid in std::mem::take(&mut self.waiting) {
                self.with_thread(tid, Self::retry_syscall)?;
            }
            self.listen();
        }
    }

    fn report(&mut self, tid: Tid, status: Status) -> Result<(), RecordError> {
        if tid == self.root {
            self.note_root(status);
        }
        match status {
            Status::Exited(_) | Status::Killed(_) => {
                self.early.remove(&tid);
                if let Some(thread) = self.threads.remove(&tid) {
                    self.bury(thread);
                }
                Ok(())
            }
            Status::Execed => self.on_exec(tid),
            _ if self.threads.contains_key(&tid) => {
                self.with_thread(tid, |supervisor, thread| supervisor.on_stop(thread, status))
            }
            Status::Exiting => {
                let _ = tid.resume();
                Ok(())
            }
            _ => {
                self.early.insert(tid, status);
                Ok(())
            }
        }
    }

    fn note_root(&mut self, status: Status) {
        self.shared.root_is_stopped.store(status == Status::GroupStop, Relaxed);
        self.outcome = match status {
            Status::Exited(status) => Some(Outcome::Exited(status)),
            Status::Killed(signal) => Some(Outcome::Killed(signal)),
            _ => return,
        };
        self.shared.root_has_ended.store(true, Relaxed);
        self.threads.values().for_each(Thread::wake_if_leaving);
    }

    /// Answers a stopped thread, and deals with any trouble.
    fn with_thread(
        &mut self,
        tid: Tid,
        answer: impl FnOnce(&mut Self, &mut Thread) -> Handled,
    ) -> Result<(), RecordError> {
        let Some(mut thread) = self.threads.remove(&tid) else { return Ok(()) };
        let mut result = answer(self, &mut thread);
        if let Err(StopError::Untraceable(reason)) = result {
            self.release_process(thread.pid, &reason, Some(&mut thread));
            result = self.go_on(&mut thread);
        }
        if let Err(StopError::Gone) = result {
            // The answer was left half done, so the slots may not match the trace.
            thread.area().set(state::PARKED, 0);
        }
        match thread.phase {
            Phase::Released => self.bury(thread),
            _ => drop(self.threads.insert(tid, thread)),
        }
        match result {
            Err(StopError::Fatal(error)) => Err(error),
            _ => Ok(()),
        }
    }

    fn on_stop(&mut self, thread: &mut Thread, status: Status) -> Handled {
        thread.stop = status;
        match (status, &thread.phase) {
            (Status::Exiting, _) => self.on_exiting(thread),
            (Status::Signal(number), Phase::Ended) => Ok(thread.tid.resume_with(number)?),
            (Status::Signal(_), _) => self.on_signal(thread),
            (Status::Syscall, _) => self.on_syscall_stop(thread),
            (Status::Cloned, _) => self.on_clone(thread),
            (_, Phase::Delivering(_)) => self.on_delivered(thread),
            (_, Phase::Running) if thread.is_leaving => self.release_if_in_call(thread),
            _ => thread.proceed(),
        }
    }

    /// Answers a thread that has stopped itself.
    fn on_request(&mut self, thread: &mut Thread) -> Handled {
        thread.area().set(state::WAITING, 0);
        let Some(reason) = thread.area().parked() else {
            // Its ring is full.
            drop(thread.log.drained());
            return thread.proceed();
        };
        thread.is_at_own_stop = true;
        if reason == Parked::AfterWatchedSyscall {
            self.follow_watched_call(thread);
        }
        match reason {
            _ if thread.is_leaving => thread.settle_string(),
            Parked::Lookup | Parked::Stale => return self.on_unknown_code(thread, reason),
            Parked::ManagedSyscall => return self.begin_syscall(thread),
            Parked::SingleStepping => {
                return Err(StopError::Untraceable(release::STEPS_ITSELF.into()));
            }
            Parked::FunctionEntry => thread.area().enter_function(),
            Parked::BeforeSyscall if thread.signals.would_starve() => {
                return thread.force_syscall();
            }
            _ => thread.settle_string(),
        }
        self.go_on(thread)
    }

    /// Lets a parked thread go on, after all that was waiting for it.
    fn go_on(&mut self, thread: &mut Thread) -> Handled {
        thread.phase = Phase::Running;
        if thread.signals.are_waiting() {
            return thread.deliver_next();
        }
        thread.restore_mask()?;
        // Cleared before the reasons for it are looked at, so that none is lost.
        thread.area().set(state::ATTENTION, 0);
        std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
        if thread.log.drained().overwritten {
            self.release_process(thread.pid, "it wrote over the recorder's memory", Some(thread));
        }
        if !thread.is_leaving {
            self.steer(thread)?;
        }
        if thread.is_leaving {
            return self.release(thread, None);
        }
        thread.space.code.borrow_mut().cache.prepare_table(thread.window.mode);
        thread.log_progress()?;
        if thread.window.mode == Mode::Recording && thread.round != thread.space.log.round() {
            thread.end_segment(EndReason::KeyFrame)?;
            thread.area().set(state::MIRROR_IS_STALE, 1);
            thread.start_segment(&self.output)?;
        }
        if !self.resize_memory(thread)? {
            thread.phase = Phase::AwaitingRoom;
            self.waiting.push(thread.tid);
            return Ok(());
        }
        if !thread.is_at_own_stop {
            thread.jump(routines().resume)?;
        }
        thread.proceed()
    }

    fn warn(&mut self, warning: String) {
        const MAX_WARNINGS: usize = 20;
        match self.warnings.len() {
            _ if self.warnings.contains(&warning) => {}
            ..MAX_WARNINGS => self.warnings.push(warning),
            MAX_WARNINGS => {
                self.warnings.push("there were more warnings; `rewake info` lists the gaps".into())
            }
            _ => {}
        }
    }

    /// After a failure of the recorder: no thread can go on without it.
    fn kill_all(&mut self) {
        let root = self.outcome.is_none().then_some(self.root.0);
        for pid in self.threads.values().map(|thread| thread.pid).chain(root) {
            own_signals::kill(pid, libc::SIGKILL);
        }
        for (_, thread) in self.threads.drain() {
            thread.log.drained().end_segment(EndReason::Exit, None);
            let _ = thread.tid.detach();
        }
    }
}
