//! The system calls that the standard library lacks.
#![allow(unsafe_code)]

use std::{
    io,
    mem::MaybeUninit,
    os::fd::BorrowedFd,
    process::Child,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use nix::{
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::signal::{SigHandler, Signal, killpg, signal},
    unistd::Pid,
};

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Children have process groups of their own, which the terminal's signals do not reach. So this
/// process must live on to end them.
pub fn catch_interrupts() {
    extern "C" fn remember(_: libc::c_int) {
        INTERRUPTED.store(true, Relaxed);
    }
    for ending in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP] {
        // SAFETY: the handler only stores to an atomic. What `nohup` ignores is ignored again.
        unsafe {
            if let Ok(SigHandler::SigIgn) = signal(ending, SigHandler::Handler(remember)) {
                let _ = signal(ending, SigHandler::SigIgn);
            }
        }
    }
}

pub fn interrupted() -> bool {
    INTERRUPTED.load(Relaxed)
}

/// Kills the process group that `leader` started.
pub fn kill_group(leader: &Child) {
    // The leader is not reaped yet, so its number is still its own.
    let _ = killpg(Pid::from_raw(leader.id() as i32), Signal::SIGKILL);
}

/// Waits until the child has ended, and leaves it to be reaped. nix has this call on only some systems.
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
    let watch = |file| PollFd::new(file, PollFlags::POLLIN);
    let mut watched: Vec<_> = files.into_iter().flatten().map(watch).collect();
    let _ = poll(&mut watched, PollTimeout::try_from(most).unwrap_or(PollTimeout::MAX));
    let mut are_ready = watched.iter().map(|file| file.any().unwrap_or(true));
    files.map(|file| file.is_some() && are_ready.next() == Some(true))
}
