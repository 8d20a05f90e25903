//! Starts the program under ptrace, in the state that it would have without the recorder.

use std::{
    ffi::CString,
    io::{self, PipeReader, Read, Write},
    os::fd::AsRawFd,
    ptr,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use super::{
    check,
    ptrace::{self, Tid},
    signals::SignalSet,
};

// Before `main`, Rust ignores SIGPIPE and opens /dev/null on closed standard descriptors. The
// program must inherit neither, so a constructor notes how things were.
static SIGPIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);
static WAS_CLOSED: [AtomicBool; 3] = [const { AtomicBool::new(false) }; 3];

#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_INHERITED_STATE: extern "C" fn() = note_inherited_state;

extern "C" fn note_inherited_state() {
    // SAFETY: these calls only read the process's state, into a plain-data struct.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGPIPE, ptr::null(), &mut action);
        SIGPIPE_WAS_IGNORED.store(action.sa_sigaction == libc::SIG_IGN, Relaxed);
        for (descriptor, closed) in (0..).zip(&WAS_CLOSED) {
            closed.store(libc::fcntl(descriptor, libc::F_GETFD) == -1, Relaxed);
        }
    }
}

/// A traced child that is on its way to `exec`.
pub struct Child {
    pub tid: Tid,
    failure: PipeReader,
}

/// Why there is no child.
pub enum SpawnError {
    Fork(io::Error),
    Ptrace(io::Error),
}

impl Child {
    /// Forks, traces the child, and lets it run `command` with the signal mask `mask`.
    pub fn spawn(command: &[CString], mask: &SignalSet) -> Result<Self, SpawnError> {
        let arguments: Vec<_> = command.iter().map(|a| a.as_ptr()).chain([ptr::null()]).collect();
        let (gate, mut open_gate) = io::pipe().map_err(SpawnError::Fork)?;
        let (failure, report_failure) = io::pipe().map_err(SpawnError::Fork)?;
        // SAFETY: the child allocates nothing and takes no lock; it ends in `exec` or `_exit`.
        let pid = unsafe {
            let pid = check(libc::fork()).map_err(SpawnError::Fork)?;
            if pid == 0 {
                libc::close(open_gate.as_raw_fd());
                if libc::read(gate.as_raw_fd(), [0u8].as_mut_ptr().cast(), 1) == 1 {
                    restore_inherited_state(mask);
                    libc::execvp(arguments[0], arguments.as_ptr());
                    let errno = libc::__errno_location();
                    libc::write(report_failure.as_raw_fd(), errno.cast(), size_of::<i32>());
                }
                libc::_exit(127);
            }
            pid
        };
        let tid = Tid(pid);
        if let Err(error) = tid.seize().and_then(|()| open_gate.write_all(&[1])) {
            super::signals::kill(pid, libc::SIGKILL);
            let _ = ptrace::wait(Some(tid));
            return Err(SpawnError::Ptrace(error));
        }
        Ok(Self { tid, failure })
    }

    /// Why `exec` failed, once the child has ended without it.
    pub fn exec_error(mut self) -> io::Error {
        let mut errno = [0; 4];
        match self.failure.read_exact(&mut errno) {
            Ok(()) => io::Error::from_raw_os_error(i32::from_ne_bytes(errno)),
            Err(_) => io::Error::other("it was killed before it started"),
        }
    }
}

fn restore_inherited_state(mask: &SignalSet) {
    // SAFETY: only the child calls this, and it uses none of these descriptors again.
    unsafe {
        if !SIGPIPE_WAS_IGNORED.load(Relaxed) {
            libc::signal(libc::SIGPIPE, libc::SIG_DFL);
        }
        for (descriptor, closed) in (0..).zip(&WAS_CLOSED) {
            if closed.load(Relaxed) {
                libc::close(descriptor);
            }
        }
    }
    let _ = mask.0.thread_set_mask();
}
