//! Runs a command, and takes its time and peak memory.
#![allow(unsafe_code)]

use std::{
    env,
    fs::{self, File},
    io, mem,
    os::unix::process::ExitStatusExt,
    path::Path,
    process::{Child, Command, ExitStatus, Stdio},
    time::Instant,
};

use anyhow::{Context, Result, ensure};

pub const REWAKE: &str = env!("CARGO_BIN_EXE_rewake");

/// What one run took.
#[derive(Clone, Copy)]
pub struct Usage {
    pub seconds: f64,
    /// In the program and in the kernel, on all cores.
    pub cpu_seconds: f64,
    /// The peak resident size of its largest process.
    pub mebibytes: f64,
}

pub fn installed(tool: &str) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).any(|directory| directory.join(tool).is_file())
}

/// Runs a command that must succeed. Returns what it took, and its standard output.
pub fn run(directory: &Path, words: &[&str], threads: u32) -> Result<(Usage, Vec<u8>)> {
    let (stdout, stderr) = (directory.join("stdout"), directory.join("stderr"));
    let mut command = Command::new(words[0]);
    command.args(&words[1..]).current_dir(directory).env("OMP_NUM_THREADS", threads.to_string());
    command.stdin(Stdio::null()).stdout(File::create(&stdout)?).stderr(File::create(&stderr)?);
    let started = Instant::now();
    let (status, cpu_seconds, kibibytes) =
        command.spawn().and_then(wait).with_context(|| words[0].to_owned())?;
    let usage = Usage {
        seconds: started.elapsed().as_secs_f64(),
        cpu_seconds,
        mebibytes: kibibytes / 1024.0,
    };
    let errors = String::from_utf8_lossy(&fs::read(stderr)?).into_owned();
    ensure!(status.success(), "{status}: {}", errors.lines().last().unwrap_or(words[0]));
    Ok((usage, fs::read(stdout)?))
}

/// Like [`Child::wait`], which does not tell the CPU time and the peak memory.
fn wait(child: Child) -> io::Result<(ExitStatus, f64, f64)> {
    let mut status = 0;
    // SAFETY: the structure holds only integers, for which zero is valid.
    let mut usage: libc::rusage = unsafe { mem::zeroed() };
    // SAFETY: both pointers are to live locals of the types that the call writes.
    if unsafe { libc::wait4(child.id() as libc::pid_t, &mut status, 0, &mut usage) } < 0 {
        return Err(io::Error::last_os_error());
    }
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    Ok((
        ExitStatus::from_raw(status),
        seconds(usage.ru_utime) + seconds(usage.ru_stime),
        usage.ru_maxrss as f64,
    ))
}
