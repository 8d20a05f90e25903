//! What the command does when it is stopped early: it removes its unfinished files, and says why.

use std::sync::OnceLock;

use rewake_formats::files;

use crate::messages;

/// What to tell the user if the command gets no further.
static PARTING_NOTE: OnceLock<String> = OnceLock::new();

/// Sets what is said after an error or a signal, such as how to go on.
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
pub fn set_parting_note(note: &str) {
    let _ = PARTING_NOTE.set(messages::line(note));
}

/// Removes what is unfinished, and prints the parting note. The process must end after it.
pub fn leave() {
    files::abandon_all();
    if let Some(line) = PARTING_NOTE.get() {
        messages::print(line);
    }
}

#[cfg(unix)]
pub use signals::{file_size_limit_was_hit, watch};

#[cfg(unix)]
mod signals {
    #![allow(unsafe_code)]

    use std::{
        ffi::c_int,
        mem, ptr,
        sync::{
            Arc, LazyLock,
            atomic::{AtomicBool, Ordering},
        },
        thread,
    };

    use anyhow::{Context, Result};
    use signal_hook::{consts::*, flag, iterator::Signals, low_level};

    use crate::messages;

    /// Those that users, terminals, limits and batch systems end a process with.
    const ENDING: [c_int; 8] =
        [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGXCPU, SIGALRM, SIGUSR1, SIGUSR2];

    static FILE_TOO_LARGE: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

    /// Whether a write has failed because of `ulimit -f`.
    pub fn file_size_limit_was_hit() -> bool {
        FILE_TOO_LARGE.load(Ordering::Relaxed)
    }

    /// From now on, a write past `ulimit -f` is an ordinary error. With `ends`, a signal that ends
    /// the process also makes it [`leave`](super::leave) first.
    pub fn watch(ends: bool) -> Result<()> {
        const FAILED: &str = "cannot watch for signals; raise the limits on files and threads";
        flag::register(SIGXFSZ, FILE_TOO_LARGE.clone()).context(FAILED)?;
        if !ends {
            return Ok(());
        }
        let heeded = ENDING.into_iter().filter(|&signal| !is_ignored(signal));
        let mut signals = Signals::new(heeded).context(FAILED)?;
        let wait = move || {
            if let Some(signal) = signals.forever().next() {
                let name = low_level::signal_name(signal).unwrap_or("a signal");
                messages::note(format_args!("stopped by {name}"));
                super::leave();
                let _ = low_level::emulate_default_handler(signal);
            }
        };
        thread::Builder::new().stack_size(256 << 10).spawn(wait).map(drop).context(FAILED)
    }

    /// As under `nohup`, or in the background of a script.
    fn is_ignored(signal: c_int) -> bool {
        // SAFETY: the structure is plain data, and the call only fills it in.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &mut action);
            action.sa_sigaction == libc::SIG_IGN
        }
    }
}

#[cfg(not(unix))]
pub fn watch(_: bool) -> anyhow::Result<()> {
    Ok(())
}

#[cfg(not(unix))]
pub fn file_size_limit_was_hit() -> bool {
    false
}
