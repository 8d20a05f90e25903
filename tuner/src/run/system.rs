//! The system calls that the standard library lacks.
#![allow(unsafe_code)]

use std::{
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

/// Kills the process group that `leader` started, and waits for the leader.
pub fn kill_group(mut leader: Child) {
    // SAFETY: it takes no pointers. The leader is not reaped yet, so its number is still its own.
    unsafe { libc::killpg(leader.id() as libc::pid_t, libc::SIGKILL) };
    let _ = leader.wait();
}

/// Sleeps until there is something to read, or for `most`, or for a millisecond if that is longer.
pub fn await_input(file: BorrowedFd, most: Duration) {
    let mut wanted = libc::pollfd { fd: file.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    // SAFETY: the pointer is to one `pollfd`, as the count says.
    unsafe { libc::poll(&mut wanted, 1, most.as_millis().max(1) as libc::c_int) };
}
