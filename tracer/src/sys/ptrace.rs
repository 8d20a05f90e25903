//! ptrace requests and wait statuses.
//!
//! nix's `Signal` and `WaitStatus` cannot hold a real-time signal, so whatever carries one of the
//! program's signals goes to libc. So do the requests that nix lacks.

use std::{fs, io, mem::MaybeUninit, ptr};

use libc::{c_int, c_uint, c_void};
use nix::{
    sys::{
        ptrace::{self, Options},
        wait::{Id, WaitPidFlag as Wait, WaitStatus, waitid},
    },
    unistd::Pid,
};

use super::check;

/// The general registers, as the kernel gives them.
pub type KernelRegisters = libc::user_regs_struct;

const PTRACE_GETSIGMASK: c_uint = 0x420a;
const PTRACE_SETSIGMASK: c_uint = 0x420b;
const NT_X86_XSTATE: usize = 0x202;

/// A thread, by the kernel's id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tid(pub i32);

/// A signal with its details.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
pub struct Signal {
    pub number: i32,
    errno: i32,
    pub code: i32,
    padding: i32,
    /// For a fault, the address; for a sent signal, the sender's pid and uid.
    pub detail: u64,
    rest: [u64; 13],
}

impl Signal {
    /// The process that sent it with `kill` or the like.
    pub fn sender(&self) -> Option<i32> {
        matches!(self.code, libc::SI_USER | libc::SI_QUEUE | libc::SI_TKILL)
            .then_some(self.detail as i32)
    }
}

/// What a thread reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Exited(u8),
    Killed(u8),
    /// It is about to receive this signal.
    Signal(i32),
    /// It is entering or leaving a system call.
    Syscall,
    /// It has made a thread or process.
    Cloned,
    /// It has started a new program.
    Execed,
    /// It is about to end, and still has its memory.
    Exiting,
    /// It is new, was interrupted, or was continued.
    Paused,
    /// Its process is stopped by job control.
    GroupStop,
}

/// Waits for a report from one thread, or from any. Only the latter can be interrupted.
pub fn wait(thread: Option<Tid>) -> io::Result<(Tid, Status)> {
    let flags = libc::__WALL | libc::__WNOTHREAD;
    let mut raw = 0;
    let tid = loop {
        // SAFETY: `raw` is a valid place for the status.
        match check(unsafe { libc::waitpid(thread.map_or(-1, |tid| tid.0), &mut raw, flags) }) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted && thread.is_some() => {}
            result => break result?,
        }
    };
    let status = match (libc::WSTOPSIG(raw), raw >> 16) {
        _ if libc::WIFEXITED(raw) => Status::Exited(libc::WEXITSTATUS(raw) as u8),
        _ if libc::WIFSIGNALED(raw) => Status::Killed(libc::WTERMSIG(raw) as u8),
        (signal, 0) if signal == libc::SIGTRAP | 0x80 => Status::Syscall,
        (signal, 0) => Status::Signal(signal),
        (libc::SIGTRAP, libc::PTRACE_EVENT_STOP) => Status::Paused,
        (_, libc::PTRACE_EVENT_STOP) => Status::GroupStop,
        (_, libc::PTRACE_EVENT_EXEC) => Status::Execed,
        (_, libc::PTRACE_EVENT_EXIT) => Status::Exiting,
        _ => Status::Cloned,
    };
    Ok((Tid(tid), status))
}

/// Whether a [`wait`] for any thread would return at once.
pub fn has_report() -> bool {
    let peek = Wait::WEXITED | Wait::WNOHANG | Wait::WNOWAIT | Wait::__WALL | Wait::__WNOTHREAD;
    // A status that nix cannot hold is an error, and a report too.
    waitid(Id::All, peek) != Ok(WaitStatus::StillAlive)
}

impl Tid {
    fn pid(self) -> Pid {
        Pid::from_raw(self.0)
    }

    /// A request whose arguments are plain numbers.
    fn command(self, request: c_uint, data: c_int) -> io::Result<()> {
        // SAFETY: callers pass only requests that read and write none of our memory.
        check(unsafe { libc::ptrace(request, self.0, 0usize, data as usize) }).map(drop)
    }

    /// A request that fills in a `T`, which must be valid for any bytes.
    fn get<T>(self, request: c_uint, argument: usize) -> io::Result<T> {
        let mut value = MaybeUninit::<T>::zeroed();
        // SAFETY: callers pair each request with the plain-data type that it writes.
        unsafe {
            check(libc::ptrace(request, self.0, argument, value.as_mut_ptr()))?;
            Ok(value.assume_init())
        }
    }

    fn set<T>(self, request: c_uint, argument: usize, value: &T) -> io::Result<()> {
        // SAFETY: callers pair each request with the type that it reads.
        check(unsafe { libc::ptrace(request, self.0, argument, ptr::from_ref(value)) }).map(drop)
    }

    /// Traces the thread and all that it starts. They die if the recorder does.
    pub fn seize(self) -> io::Result<()> {
        let options = Options::PTRACE_O_TRACESYSGOOD
            | Options::PTRACE_O_TRACECLONE
            | Options::PTRACE_O_TRACEFORK
            | Options::PTRACE_O_TRACEVFORK
            | Options::PTRACE_O_TRACEEXEC
            | Options::PTRACE_O_TRACEEXIT
            | Options::PTRACE_O_EXITKILL;
        Ok(ptrace::seize(self.pid(), options)?)
    }

    pub fn resume(self) -> io::Result<()> {
        Ok(ptrace::cont(self.pid(), None)?)
    }

    /// Resumes a thread that is about to receive a signal, with this one in its place.
    pub fn resume_with(self, signal: i32) -> io::Result<()> {
        self.command(libc::PTRACE_CONT, signal)
    }

    /// Resumes until the next entry to or exit from a system call.
    pub fn resume_to_syscall(self) -> io::Result<()> {
        Ok(ptrace::syscall(self.pid(), None)?)
    }

    pub fn step(self) -> io::Result<()> {
        Ok(ptrace::step(self.pid(), None)?)
    }

    /// Leaves the thread in its group stop, to report again when it is continued.
    pub fn listen(self) -> io::Result<()> {
        self.command(libc::PTRACE_LISTEN, 0)
    }

    /// Makes the thread report before it runs another instruction.
    pub fn interrupt(self) -> io::Result<()> {
        Ok(ptrace::interrupt(self.pid())?)
    }

    pub fn detach(self) -> io::Result<()> {
        Ok(ptrace::detach(self.pid(), None)?)
    }

    /// Sends the thread alone a signal.
    pub fn send(self, signal: i32) -> io::Result<()> {
        // SAFETY: the call takes plain numbers.
        check(unsafe { libc::syscall(libc::SYS_tkill, self.0, signal) }).map(drop)
    }

    pub fn registers(self) -> io::Result<KernelRegisters> {
        Ok(ptrace::getregs(self.pid())?)
    }

    pub fn set_registers(self, registers: &KernelRegisters) -> io::Result<()> {
        Ok(ptrace::setregs(self.pid(), *registers)?)
    }

    /// The signal that it has stopped for. SIGKILL may have moved it on to the stop before its exit
    /// since. That stop is yet to be reported, so until then the thread counts as gone.
    pub fn signal(self) -> io::Result<Signal> {
        const AT_EXIT: i32 = libc::PTRACE_EVENT_EXIT << 8 | libc::SIGTRAP;
        let signal: Signal = self.get(libc::PTRACE_GETSIGINFO, 0)?;
        match (signal.number, signal.code) {
            (libc::SIGTRAP, AT_EXIT) => Err(io::Error::from_raw_os_error(libc::ESRCH)),
            _ => Ok(signal),
        }
    }

    pub fn set_signal(self, signal: &Signal) -> io::Result<()> {
        self.set(libc::PTRACE_SETSIGINFO, 0, signal)
    }

    /// A field of the thread's `/proc/TID/status`, such as `Uid`.
    pub fn status_field(self, name: &str) -> Option<String> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0)).ok()?;
        let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
        Some(value.trim().to_owned())
    }

    /// The user or group that the thread acts as, for the field `Uid` or `Gid`.
    pub fn effective_id(self, field: &str) -> Option<u32> {
        self.status_field(field)?.split_whitespace().nth(1)?.parse().ok()
    }

    /// The blocked signals; signal n is bit n - 1.
    pub fn signal_mask(self) -> io::Result<u64> {
        self.get(PTRACE_GETSIGMASK, 8)
    }

    pub fn set_signal_mask(self, mask: u64) -> io::Result<()> {
        self.set(PTRACE_SETSIGMASK, 8, &mask)
    }

    /// After `Cloned`, the new thread; after `Execed`, the id that the thread had before.
    pub fn related(self) -> io::Result<Tid> {
        Ok(Tid(ptrace::getevent(self.pid())? as i32))
    }

    /// Reads or writes the `xsave` image in `buffer`, and returns its size.
    pub(super) fn transfer_xsave(self, request: c_uint, buffer: &mut [u8]) -> io::Result<usize> {
        let iov_base = buffer.as_mut_ptr().cast::<c_void>();
        let mut vector = libc::iovec { iov_base, iov_len: buffer.len() };
        // SAFETY: the kernel stays within the buffer that `vector` describes.
        check(unsafe { libc::ptrace(request, self.0, NT_X86_XSTATE, &raw mut vector) })?;
        Ok(vector.iov_len)
    }
}

/// The general registers in the order of their encoding.
pub fn general(r: &mut KernelRegisters) -> [&mut u64; 16] {
    let KernelRegisters { rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, .. } = r;
    let KernelRegisters { r8, r9, r10, r11, r12, r13, r14, r15, .. } = r;
    [rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15]
}

#[cfg(test)]
mod tests {
    use nix::sys::wait::waitpid;

    use super::*;

    #[test]
    fn a_thread_that_is_killed_at_a_signal_is_gone() {
        let mut child = std::process::Command::new("sleep").arg("60").spawn().unwrap();
        let tid = Tid(child.id() as i32);
        tid.seize().unwrap();
        tid.send(libc::SIGUSR1).unwrap();
        // The end of its `exec` may still be reported first.
        while waitpid(tid.pid(), None).is_ok() && tid.signal().unwrap().number != libc::SIGUSR1 {
            tid.resume().unwrap();
        }
        child.kill().unwrap();
        waitpid(tid.pid(), None).unwrap();
        let error = tid.signal().err().and_then(|error| error.raw_os_error());
        tid.resume().unwrap();
        child.wait().unwrap();
        assert_eq!(error, Some(libc::ESRCH));
    }
}
