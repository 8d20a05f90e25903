//! Signals sent to the recorder itself.

use std::{mem::MaybeUninit, time::Duration};

use nix::{
    sys::signal::{
        self, SaFlags, SigAction, SigHandler, SigSet, SigmaskHow,
        Signal::{self, SIGBUS, SIGCHLD, SIGFPE, SIGILL, SIGSEGV},
    },
    unistd::{Pid, getpid, gettid},
};

/// Interrupts the recorder's wait for its threads. By default it is ignored.
const WAKE: Signal = Signal::SIGURG;

/// A set of signals, which may be real-time ones.
#[derive(Clone, Copy)]
pub struct SignalSet(pub(super) SigSet);

/// Blocks every signal that is not a fault, in this thread and those it starts, until dropped.
pub struct BlockedSignals {
    pub blocked: SignalSet,
    pub before: SignalSet,
}

impl BlockedSignals {
    pub fn new() -> Self {
        // Only removal keeps the real-time signals: nix's unions and iterators skip them.
        let mut blocked = SigSet::all();
        for signal in [SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGCHLD, WAKE] {
            blocked.remove(signal);
        }
        let before =
            blocked.thread_swap_mask(SigmaskHow::SIG_BLOCK).expect("any set can be blocked");
        Self { blocked: SignalSet(blocked), before: SignalSet(before) }
    }
}

impl Drop for BlockedSignals {
    fn drop(&mut self) {
        // Signals that came for the program at its very end must not kill the recorder now.
        while self.blocked.wait(Duration::ZERO).is_some() {}
        let _ = self.before.0.thread_set_mask();
    }
}

/// A signal that the recorder took.
pub struct Received {
    pub number: i32,
    /// The process that sent it; none if the kernel did, as for Ctrl-C.
    pub sender: Option<i32>,
}

impl SignalSet {
    /// Takes one of these signals, if it comes in time.
    pub fn wait(&self, timeout: Duration) -> Option<Received> {
        let timeout = libc::timespec {
            tv_sec: timeout.as_secs() as _,
            tv_nsec: timeout.subsec_nanos().into(),
        };
        let mut details = MaybeUninit::<libc::siginfo_t>::zeroed();
        // SAFETY: all pointers are valid, and zeroed details are valid details.
        unsafe {
            let number = libc::sigtimedwait(self.0.as_ref(), details.as_mut_ptr(), &timeout);
            let details = details.assume_init();
            let sender = (details.si_code <= 0).then(|| details.si_pid());
            (number > 0).then_some(Received { number, sender })
        }
    }
}

/// Sends a process a signal, which may be a real-time one. The process may be gone already.
pub fn kill(process: i32, signal: i32) {
    // SAFETY: the call takes plain numbers.
    unsafe { libc::kill(process, signal) };
}

/// Stops this process by a job-control signal that it has blocked, and returns when it is continued.
pub fn suspend(number: i32) {
    let Ok(stop) = Signal::try_from(number) else { return };
    let set = SigSet::from(stop);
    let _ = signal::raise(stop);
    let _ = set.thread_unblock();
    let _ = set.thread_block();
}

/// Lets other threads interrupt the blocking calls of the thread that made it.
pub struct Waker(Pid);

impl Waker {
    pub fn new() -> Self {
        extern "C" fn do_nothing(_: i32) {}
        // signal-hook would set `SA_RESTART`, and the call would then go on.
        let action =
            SigAction::new(SigHandler::Handler(do_nothing), SaFlags::empty(), SigSet::empty());
        // SAFETY: the handler does nothing, and the one that it replaces is not used.
        let _ = unsafe { signal::sigaction(WAKE, &action) };
        Self(gettid())
    }

    pub fn wake(&self) {
        // SAFETY: the call takes plain numbers.
        unsafe { libc::syscall(libc::SYS_tgkill, getpid().as_raw(), self.0.as_raw(), WAKE as i32) };
    }
}
