//! How threads, processes and programs begin and end.

use std::{ffi::OsString, ops::Range, rc::Rc, sync::Arc};

use rewake_formats::trace::{
    EndReason, Inheritance, Metadata, Parent, ProcessId, SpaceId, SpaceStart, ThreadId, ThreadStart,
};

use super::{
    Handled, StopError, Supervisor,
    code::{Run, SpaceCode},
    inject::{Injector, no_shared_memory, run_to_syscall_stop},
    mappings::{self, Mappings},
    rights,
    room::first_cache_size,
    signals::Signals,
    space::Space,
    thread::{Phase, Thread},
    windows::ThreadWindow,
};
use crate::{
    RecordError,
    log::{Heap, SpaceLog, ThreadLog},
    runtime::{routines::routines, state, syscall},
    sys::{
        limits::Limits,
        memory::Memory,
        ptrace::{self, KernelRegisters, Status, Tid},
    },
};

pub const CODE_SEGMENT_64: u64 = 0x33;
pub const NOT_64_BIT: &str = "it is a 32-bit program, and only x86-64 programs can be recorded";
const SYSCALL_INSTRUCTION: [u8; 2] = [0x0f, 0x05];
/// How far a main stack without a limit is taken to reach.
const MAX_STACK: u64 = 4 << 30;

/// How many ids of each kind the trace has given out.
#[derive(Default)]
pub struct Counts {
    threads: u32,
    processes: u32,
    spaces: u32,
}

fn next(count: &mut u32) -> u32 {
    *count += 1;
    *count - 1
}

/// What a call of `clone` or its kin asks for.
pub struct CloneRequest {
    flags: u64,
    stack: Option<Range<u64>>,
}

impl CloneRequest {
    pub fn has(&self, flag: i32) -> bool {
        self.flags & u64::from(flag as u32) != 0
    }
}

impl Thread {
    /// What the parked thread's system call asks for, if it makes a thread or process.
    pub fn clone_request(&self) -> Option<CloneRequest> {
        let call = self.call();
        let [first, second, ..] = call.arguments;
        let (flags, stack) = match call.number {
            libc::SYS_fork => (0, None),
            libc::SYS_vfork => (libc::CLONE_VM as u64, None),
            libc::SYS_clone => {
                let low = self
                    .space
                    .mappings
                    .borrow()
                    .at(second.wrapping_sub(1))
                    .map(|found| found.start);
                (first, low.map(|low| low..second))
            }
            libc::SYS_clone3 => {
                let field =
                    |offset: u64| self.space.log.memory.read_word(first.wrapping_add(offset)).ok();
                let low = field(40)?;
                let size = field(48)?;
                (field(0)?, (size > 0).then_some(low..low.wrapping_add(size)))
            }
            _ => return None,
        };
        Some(CloneRequest { flags, stack })
    }

    fn as_parent(&self) -> Parent {
        Parent { thread: self.id, position: self.area().position() }
    }
}

/// A thread that is stopped before its first instruction.
struct NewThread {
    tid: Tid,
    pid: i32,
    /// None for a new process.
    process: Option<ProcessId>,
    parent: Option<Parent>,
    memory: Inheritance,
    stack: Range<u64>,
    /// The thread whose calls it continues, as a forked child does.
    calls_of: Option<Arc<ThreadLog>>,
    signals: Signals,
    is_leaving: bool,
}

impl Supervisor<'_> {
    pub(super) fn start_first_program(&mut self, program: OsString) -> Result<(), RecordError> {
        let tid = self.root;
        self.writers.add_inherited(tid);
        let mut new_thread = NewThread {
            tid,
            pid: tid.0,
            process: None,
            parent: None,
            memory: Inheritance::New,
            stack: 0..0,
            calls_of: None,
            signals: Signals::default(),
            is_leaving: false,
        };
        match self.new_space(&mut new_thread).and_then(|space| self.welcome(&mut new_thread, space))
        {
            Ok(()) | Err(StopError::Gone) => Ok(()),
            Err(StopError::Untraceable(reason)) => Err(RecordError::Untraceable(program, reason)),
            Err(StopError::Fatal(error)) => Err(error),
        }
    }

    /// `tid` is now the process's only thread. It may have had another id before.
    pub(super) fn on_exec(&mut self, tid: Tid) -> Result<(), RecordError> {
        let Some(mut old) = tid.related().ok().and_then(|former| self.threads.remove(&former))
        else {
            let _ = tid.detach();
            return Ok(());
        };
        if let Some(leader) = self.threads.remove(&tid) {
            self.bury(leader);
        }
        let mut new_thread = NewThread {
            tid,
            pid: tid.0,
            process: Some(old.process),
            parent: Some(old.as_parent()),
            memory: Inheritance::New,
            stack: 0..0,
            calls_of: None,
            signals: old.signals.carry_over(),
            is_leaving: old.is_leaving,
        };
        if let Phase::Managed { digest } = old.phase {
            old.retire_syscall(0, 0);
            old.log.drained().end_segment(EndReason::Exec, digest);
        }
        self.bury(old);
        let space = self.new_space(&mut new_thread);
        self.admit(new_thread, space)
    }

    pub(super) fn on_clone(&mut self, parent: &mut Thread) -> Handled {
        let tid = parent.tid.related()?;
        let request = parent.clone_request().unwrap_or(CloneRequest { flags: 0, stack: None });
        // Without a report, the child was killed and has been reaped already.
        let first = self.early.remove(&tid).or_else(|| Some(ptrace::wait(Some(tid)).ok()?.1));
        if let Some(Status::Paused | Status::GroupStop) = first {
            let is_thread = request.has(libc::CLONE_THREAD);
            let shares = request.has(libc::CLONE_VM);
            let new_thread = NewThread {
                tid,
                pid: if is_thread { parent.pid } else { tid.0 },
                process: is_thread.then_some(parent.process),
                parent: Some(parent.as_parent()),
                memory: if shares { Inheritance::Shared } else { Inheritance::Copied },
                calls_of: request.stack.is_none().then(|| parent.log.clone()),
                stack: request.stack.unwrap_or(parent.stack.clone()),
                signals: Signals::default(),
                is_leaving: is_thread && parent.is_leaving,
            };
            let space = move_to_program(tid, parent.ip() + syscall::SIZE).and_then(|()| {
                if shares { Ok(parent.space.clone()) } else { self.copy_space(&parent.space, tid) }
            });
            self.admit(new_thread, space).map_err(StopError::Fatal)?;
            parent.is_leaving |= self.released.contains(&parent.process);
        } else if let Some(status) = first {
            self.postponed.push_back((tid, status));
        }
        parent.space.end_turn(parent.tid);
        parent.proceed()
    }

    /// Traces a new thread if it can, and lets it run on untraced if not.
    fn admit(
        &mut self,
        mut new_thread: NewThread,
        space: Handled<Rc<Space>>,
    ) -> Result<(), RecordError> {
        match space.and_then(|space| self.welcome(&mut new_thread, space)) {
            Ok(()) | Err(StopError::Gone) => Ok(()),
            Err(StopError::Fatal(error)) => Err(error),
            Err(StopError::Untraceable(reason)) => {
                let space = self.log_space(None);
                let (_, process) = self.log_thread(&new_thread, space, 0);
                self.release_process(new_thread.pid, &reason, None);
                self.note_release(new_thread.pid, process, &reason);
                let _ = new_thread.tid.detach();
                Ok(())
            }
        }
    }

    fn log_space(&mut self, copy_of: Option<SpaceId>) -> SpaceId {
        self.output.metadata(Metadata::Space(SpaceStart { copy_of }));
        SpaceId(next(&mut self.counts.spaces))
    }

    fn log_thread(
        &mut self,
        new_thread: &NewThread,
        space: SpaceId,
        fs_base: u64,
    ) -> (ThreadId, ProcessId) {
        let process =
            new_thread.process.unwrap_or_else(|| ProcessId(next(&mut self.counts.processes)));
        self.output.metadata(Metadata::Thread(ThreadStart {
            process,
            space,
            pid: new_thread.pid as u32,
            tid: new_thread.tid.0 as u32,
            parent: new_thread.parent,
            memory: new_thread.memory,
            stack_low: new_thread.stack.start,
            stack_high: new_thread.stack.end,
            fs_base,
        }));
        (ThreadId(next(&mut self.counts.threads)), process)
    }

    /// Sets up the address space of a program that `exec` has just loaded.
    fn new_space(&mut self, new_thread: &mut NewThread) -> Handled<Rc<Space>> {
        let tid = new_thread.tid;
        run_to_syscall_stop(tid, &mut self.postponed)?;
        rights::withheld(tid).into_iter().for_each(|warning| self.warn(warning));
        let registers = tid.registers()?;
        if registers.cs != CODE_SEGMENT_64 {
            return Err(StopError::Untraceable(NOT_64_BIT.into()));
        }
        let memory = Memory::open(tid).map_err(unreadable)?;
        let loaded = mappings::from_kernel(tid).map_err(unreadable)?;
        let limits = Limits::of(tid);
        let code = SpaceCode::new(first_cache_size(limits)).map_err(no_shared_memory)?;

        // Until the cache is attached, the program's first instruction lends its place to a `syscall`.
        let mut original = SYSCALL_INSTRUCTION;
        memory.read(registers.rip, &mut original).map_err(unreadable)?;
        memory.write(registers.rip, &SYSCALL_INSTRUCTION).map_err(unreadable)?;
        let attached = self.attach_cache(tid, registers.rip, &code, 0);
        memory.write(registers.rip, &original).map_err(|_| StopError::Gone)?;
        attached?;

        let space = self.add_space(
            None,
            SpaceLog::new(memory, Heap::default()),
            Mappings::default(),
            code,
            limits,
        );
        for mapping in loaded {
            if mapping.name == b"[stack]" {
                new_thread.stack =
                    mapping.end.saturating_sub(limits.stack.min(MAX_STACK))..mapping.end;
            }
            self.add_mapping(&space, tid, mapping, None);
        }
        // Linux puts the program below its interpreter.
        let program = space.mappings.borrow().iter().find_map(|mapping| mapping.module);
        space.run.replace(program.map(|(module, _)| Run::of(module)));
        Ok(space)
    }

    /// Sets up the address space of a forked child, which still shares its parent's cache.
    fn copy_space(&mut self, parent: &Space, tid: Tid) -> Handled<Rc<Space>> {
        let memory = Memory::open(tid).map_err(unreadable)?;
        let code = parent.code.borrow().copy().map_err(no_shared_memory)?;
        self.attach_cache(tid, routines().bare_syscall, &code, libc::SHM_REMAP)?;
        let space = self.add_space(
            Some(parent.id),
            SpaceLog::new(memory, parent.log.current_heap().copy()),
            parent.mappings.borrow().clone(),
            code,
            Limits::of(tid),
        );
        space.has_written_code.set(parent.has_written_code.get());
        space.forget_anonymous_code();
        space.generated.set(parent.generated.get());
        Ok(space)
    }

    fn attach_cache(&mut self, tid: Tid, site: u64, code: &SpaceCode, flags: i32) -> Handled {
        let mut injector = Injector::new(tid, site, &mut self.postponed)?;
        injector.attach_cache(&code.cache.memory, code.cache.size(), flags)
    }

    fn add_space(
        &mut self,
        copy_of: Option<SpaceId>,
        log: SpaceLog,
        mappings: Mappings,
        code: SpaceCode,
        limits: Limits,
    ) -> Rc<Space> {
        let log = Arc::new(log);
        self.shared.watch(&log);
        Rc::new(Space::new(self.log_space(copy_of), log, mappings, code, limits))
    }

    /// Gives a new thread its area and its first key frame, and lets it run.
    fn welcome(&mut self, new_thread: &mut NewThread, space: Rc<Space>) -> Handled {
        let tid = new_thread.tid;
        let registers = tid.registers()?;
        let (area, mirror_is_stale) = space.take_area(
            tid,
            &mut Injector::new(tid, routines().bare_syscall, &mut self.postponed)?,
        )?;
        area.reset();
        self.writers.instruct(&area, &space);
        area.set(state::MIRROR_IS_STALE, mirror_is_stale.into());
        new_thread.calls_of.iter().for_each(|parent| area.inherit_calls(&parent.area));
        let (id, process) = self.log_thread(new_thread, space.id, registers.fs_base);
        let log = Arc::new(ThreadLog::new(id, area, space.log.heap.clone(), self.output.clone()));
        space.log.threads.lock().push(log.clone());
        self.shared.add_process(new_thread.pid);
        let mut thread = Thread {
            tid,
            pid: new_thread.pid,
            id,
            process,
            space,
            log,
            stack: new_thread.stack.clone(),
            phase: Phase::Running,
            stop: Status::Syscall,
            is_at_own_stop: false,
            signals: std::mem::take(&mut new_thread.signals),
            window: ThreadWindow::default(),
            round: 0,
            mirror_bits: 0,
            has_unlogged_progress: false,
            is_leaving: new_thread.is_leaving,
            resolving: None,
        };
        thread.park(registers);
        self.threads.insert(tid, thread);
        self.with_thread(tid, Self::go_on).map_err(StopError::Fatal)
    }

    /// The thread is about to die, and its memory can still be read.
    pub(super) fn on_exiting(&mut self, thread: &mut Thread) -> Handled {
        // The kernel may have changed registers for whatever else the thread was in the middle of.
        let is_as_parked = match thread.phase {
            Phase::Running
            | Phase::Waiting
            | Phase::AwaitingRoom
            | Phase::Entering
            | Phase::Forcing => true,
            Phase::Delivering(_) => thread.settle_fatal_delivery()?,
            _ => false,
        };
        if is_as_parked && thread.area().parked().is_some() {
            thread.settle_string();
            thread.end_segment(EndReason::Exit)?;
        }
        thread.log.drained().end_segment(EndReason::Exit, None);
        thread.space.end_turn(thread.tid);
        thread.phase = Phase::Ended;
        thread.proceed()
    }

    /// Forgets a thread that is dead, has become another, or is no longer traced.
    pub(super) fn bury(&mut self, thread: Thread) {
        thread.log.drained().close();
        self.ended.add(&thread);
        let space = &thread.space;
        let is_last = Rc::strong_count(space) == 1;
        thread.leave_windows(is_last, &self.output);
        space.end_turn(thread.tid);
        space.log.threads.lock().retain(|log| !Arc::ptr_eq(log, &thread.log));
        space.areas.borrow_mut().give_back(thread.log.area.clone());
        if let Some(module) = space.generated.get().filter(|_| is_last) {
            self.modules.name_generated_code(module, thread.pid);
        }
    }
}

/// Makes a new thread's registers those that it would have had after the program's own `syscall`.
fn move_to_program(tid: Tid, next: u64) -> Handled {
    Ok(tid.set_registers(&KernelRegisters {
        rip: next,
        rcx: next,
        orig_rax: u64::MAX,
        gs_base: 0,
        ..tid.registers()?
    })?)
}

fn unreadable(error: std::io::Error) -> StopError {
    StopError::Untraceable(format!(
        "its memory cannot be reached through /proc ({error}); its file must be readable"
    ))
}
