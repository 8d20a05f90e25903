//! Ends a local task when its batch ends, however that is killed.
//!
//! The task's input is a pipe whose other end only the batch holds, so the kernel closes it.
#![allow(unsafe_code)]

use std::{
    io::{self, PipeWriter},
    process::Command,
    thread,
};

#[cfg(unix)]
use nix::{
    sys::signal::{SigHandler, SigSet, Signal::SIGTERM, kill, signal},
    unistd::getpid,
};

/// The watching thread's stack counts towards the task's memory.
const STACK_SIZE: usize = 64 << 10;

/// Prepares a task that will call [`watch`]. It lives no longer than the result.
pub fn tie(task: &mut Command) -> io::Result<PipeWriter> {
    let (input, held) = io::pipe()?;
    task.stdin(input);
    #[cfg(unix)]
    // SAFETY: between fork and exec, the closure makes only calls that are async-signal-safe.
    unsafe {
        std::os::unix::process::CommandExt::pre_exec(task, || {
            // The batch may have been started with the signal ignored or blocked.
            SigSet::from(SIGTERM).thread_unblock()?;
            signal(SIGTERM, SigHandler::SigDfl)?;
            Ok(())
        });
    }
    Ok(held)
}

/// Has this process terminated at the end of its input.
pub fn watch() -> io::Result<()> {
    let watcher = thread::Builder::new().stack_size(STACK_SIZE).spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        terminate();
    });
    watcher.map(drop)
}

/// By a signal, so that unfinished files are removed as after any other interruption.
#[cfg(unix)]
fn terminate() {
    let _ = kill(getpid(), SIGTERM);
}

#[cfg(not(unix))]
fn terminate() {
    std::process::exit(1);
}
