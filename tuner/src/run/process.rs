//! Runs a child to its end, or ends it with all that it started.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    os::unix::process::CommandExt,
    process::{Child, Command, ExitStatus, Stdio},
    thread,
    time::{Duration, Instant},
};

use super::system;
use crate::{
    TuneError,
    error::{Failure, Fault, refuse},
};

/// Waits for about the given time, and returns for how long it held the child up meanwhile.
pub type Attend<'a> = dyn FnMut(Duration) -> Result<Duration, Failure> + 'a;

/// Returns the child's status and its time, less that for which it was held up.
pub fn supervise(
    command: &mut Command,
    limit: Option<Duration>,
    attend: &mut Attend,
) -> Result<(ExitStatus, Duration), Failure> {
    let start = Instant::now();
    let mut child = match command.process_group(0).spawn() {
        Ok(child) => child,
        Err(error) => {
            let program = command.get_program().display();
            refuse!("cannot start {program}: {error}; check its path, and that it is built")
        }
    };
    watch(&mut child, start, limit, attend).inspect_err(|_| system::kill_group(child))
}

fn watch(
    child: &mut Child,
    start: Instant,
    limit: Option<Duration>,
    attend: &mut Attend,
) -> Result<(ExitStatus, Duration), Failure> {
    let mut held_up = Duration::ZERO;
    loop {
        if system::interrupted() {
            return Err(TuneError::Interrupted.into());
        }
        let time = start.elapsed() - held_up;
        if let Some(status) = child.try_wait()? {
            return Ok((status, time));
        }
        if let Some(limit) = limit.filter(|&limit| time > limit) {
            return Err(Fault::Hung.because(format!("it did not end within {limit:.1?}")));
        }
        // Often enough to measure to 0.2%, and seldom enough not to disturb.
        let pause = (time / 500).clamp(Duration::from_micros(200), Duration::from_millis(50));
        held_up += attend(pause)?;
    }
}

pub fn idle(pause: Duration) -> Result<Duration, Failure> {
    thread::sleep(pause);
    Ok(Duration::ZERO)
}

/// Runs a compiler or the like, and returns what it printed.
pub fn tool(command: &mut Command, limit: Option<Duration>) -> Result<String, Failure> {
    let mut log = tempfile::tempfile()?;
    command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log.try_clone()?);
    let status = match supervise(command, limit, &mut idle) {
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
