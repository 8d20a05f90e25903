//! Signals sent to the recorder itself.

use std::{mem::MaybeUninit, ptr, time::Duration};

/// Interrupts the recorder's wait for its threads. By default it is ignored.
const WAKE: i32 = libc::SIGURG;

/// A set of signals, as the C library has it.
#[derive(Clone, Copy)]
pub struct SignalSet(pub(super) libc::sigset_t);

/// Blocks every signal that is not a fault, in this thread and those it starts, until dropped.
pub struct BlockedSignals {
    pub blocked: SignalSet,
    pub before: SignalSet,
}

impl BlockedSignals {
    pub fn new() -> Self {
        // SAFETY: both sets are plain data, filled in by the calls before they are used.
        unsafe {
            let (mut blocked, mut before) = (std::mem::zeroed(), std::mem::zeroed());
            libc::sigfillset(&mut blocked);
            for signal in
                [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGCHLD, WAKE]
            {
                libc::sigdelset(&mut blocked, signal);
            }
            libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut before);
            Self { blocked: SignalSet(blocked), before: SignalSet(before) }
        }
    }
}

impl Drop for BlockedSignals {
    fn drop(&mut self) {
        // Signals that came for the program at its very end must not kill the recorder now.
        while self.blocked.wait(Duration::ZERO).is_some() {}
        // SAFETY: the set is valid.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.before.0, ptr::null_mut()) };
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
            let number = libc::sigtimedwait(&self.0, details.as_mut_ptr(), &timeout);
            let details = details.assume_init();
            let sender = (details.si_code <= 0).then(|| details.si_pid());
            (number > 0).then_some(Received { number, sender })
        }
    }
}

/// Sends a process a signal. It may be gone already.
pub fn kill(process: i32, signal: i32) {
    // SAFETY: the call takes plain numbers.
    unsafe { libc::kill(process, signal) };
}

/// Stops this process by a job-control signal that it has blocked, and returns when it is continued.
pub fn suspend(signal: i32) {
    // SAFETY: the set is plain data, filled in before it is used.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigemptyset(&mut set);
        libc::sigaddset(&mut set, signal);
        libc::raise(signal);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &set, ptr::null_mut());
        libc::pthread_sigmask(libc::SIG_BLOCK, &set, ptr::null_mut());
    }
}

/// Lets other threads interrupt the blocking calls of the thread that made it.
pub struct Waker(i32);

impl Waker {
    pub fn new() -> Self {
        extern "C" fn do_nothing(_: i32) {}
        // SAFETY: the action is plain data, and its handler does nothing.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = do_nothing as *const () as usize;
            libc::sigaction(WAKE, &action, ptr::null_mut());
            Self(libc::gettid())
        }
    }

    pub fn wake(&self) {
        // SAFETY: the call takes plain numbers.
        unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), self.0, WAKE) };
    }
}
