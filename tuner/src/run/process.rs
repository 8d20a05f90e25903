//! Runs a child to its end, or ends it with all that it started.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
    os::{
        fd::{AsFd, BorrowedFd},
        unix::process::CommandExt,
    },
    process::{Command, ExitStatus, Stdio},
    thread,
    time::{Duration, Instant},
};

use super::system;
use crate::{
    TuneError,
    error::{Failure, Fault, refuse},
};

/// How often a child is checked on. More often would disturb its timing.
const INTERVAL: Duration = Duration::from_millis(100);

/// Is called now and then, and told whether the child waits for an answer. An error ends the child.
pub type Attend<'a> = dyn FnMut(bool) -> Result<(), Failure> + 'a;

/// Returns the child's status and its time, less that for which it waited on `listener`.
pub fn supervise(
    command: &mut Command,
    limit: Option<Duration>,
    listener: Option<BorrowedFd>,
    attend: &mut Attend,
) -> Result<(ExitStatus, Duration), Failure> {
    let (ended, mut announcer) = io::pipe()?;
    let start = Instant::now();
    let mut child = match command.process_group(0).spawn() {
        Ok(child) => child,
        Err(error) => {
            let program = command.get_program().display();
            refuse!("cannot start {program}: {error}; check its path, and that it is built")
        }
    };
    let mut watch = || {
        let mut held_up = Duration::ZERO;
        loop {
            let [has_ended, is_waiting] =
                system::await_input([Some(ended.as_fd()), listener], INTERVAL);
            let time = start.elapsed() - held_up;
            if system::interrupted() {
                return Err(TuneError::Interrupted.into());
            } else if has_ended {
                return Ok(time);
            } else if let Some(limit) = limit.filter(|&limit| time > limit) {
                return Err(Fault::Hung.because(format!("it did not end within {limit:.1?}")));
            }
            attend(is_waiting)?;
            if is_waiting {
                held_up = start.elapsed() - time;
            }
        }
    };
    let time = thread::scope(|scope| {
        scope.spawn(|| {
            system::await_end(&child);
            announcer.write(&[0])
        });
        watch().inspect_err(|_| system::kill_group(&child))
    });
    Ok((child.wait()?, time?))
}

/// Runs a compiler or the like, and returns what it printed.
pub fn tool(command: &mut Command, limit: Option<Duration>) -> Result<String, Failure> {
    let mut log = tempfile::tempfile()?;
    command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log.try_clone()?);
    let status = match supervise(command, limit, None, &mut |_| Ok(())) {
        Ok((status, _)) => status,
        Err(Failure::Version(_, why) | Failure::Search(TuneError::Refused(why))) => {
            return Err(Fault::CompileError.because(why));
        }
        Err(other) => return Err(other),
    };
    let text = tail(&mut log)?;
    if status.success() {
        return Ok(text);
    }
    let reason = complaint(&text).map_or_else(|| format!("it failed ({status})"), str::to_owned);
    Err(Fault::CompileError.because(reason))
}

/// The end of a log.
pub fn tail(log: &mut File) -> io::Result<String> {
    const MOST: u64 = 1 << 16;
    let mut bytes = Vec::new();
    log.seek(SeekFrom::Start(log.metadata()?.len().saturating_sub(MOST)))?;
    log.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// The line of a log that most likely says what went wrong.
pub fn complaint(log: &str) -> Option<&str> {
    let mut lines = log.lines().map(str::trim).filter(|line| !line.is_empty());
    let error = lines.clone().find(|line| line.to_ascii_lowercase().contains("error"));
    error.or_else(|| lines.next_back()).map(|line| &line[..line.floor_char_boundary(300)])
}
