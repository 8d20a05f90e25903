//! The system calls that the standard library lacks.
#![allow(unsafe_code)]

use std::{
    io,
    mem::MaybeUninit,
    os::fd::{AsRawFd, BorrowedFd},
    process::Child,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Children have process groups of their own, which the terminal's signals do not reach. So this
/// process must live on to end them.
pub fn catch_interrupts() {
    extern "C" fn remember(_: libc::c_int) {
        INTERRUPTED.store(true, Relaxed);
    }
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        // SAFETY: the handler only stores to an atomic. What `nohup` ignores is ignored again.
        unsafe {
            if libc::signal(signal, remember as *const () as usize) == libc::SIG_IGN {
                libc::signal(signal, libc::SIG_IGN);
            }
        }
    }
}

pub fn interrupted() -> bool {
    INTERRUPTED.load(Relaxed)
}

/// Kills the process group that `leader` started.
pub fn kill_group(leader: &Child) {
    // SAFETY: it takes no pointers. The leader is not reaped yet, so its number is still its own.
    unsafe { libc::killpg(leader.id() as libc::pid_t, libc::SIGKILL) };
}

/// Waits until the child has ended, and leaves it to be reaped.
pub fn await_end(child: &Child) {
    let mut info = MaybeUninit::uninit();
    let options = libc::WEXITED | libc::WNOWAIT;
    // SAFETY: the pointer is to room for one `siginfo_t`, which nothing reads.
    while unsafe { libc::waitid(libc::P_PID, child.id(), info.as_mut_ptr(), options) } != 0
        && io::Error::last_os_error().kind() == io::ErrorKind::Interrupted
    {}
}

/// Sleeps until one of the files has something to read, or for `most`. It says which have.
pub fn await_input(files: [Option<BorrowedFd>; 2], most: Duration) -> [bool; 2] {
    let number = |file: Option<BorrowedFd>| file.map_or(-1, |file| file.as_raw_fd());
    let mut wanted =
        files.map(|file| libc::pollfd { fd: number(file), events: libc::POLLIN, revents: 0 });
    // SAFETY: the pointer is to two `pollfd`, as the count says.
    unsafe { libc::poll(wanted.as_mut_ptr(), 2, most.as_millis() as libc::c_int) };
    wanted.map(|file| file.revents != 0)
}
