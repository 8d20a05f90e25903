//! Why a program could not be recorded. Each message gives the cause and the fix.

use std::{ffi::OsString, fs, io};

use crate::sys::spawn::SpawnError;

/// A failure to record.
#[derive(Debug, thiserror::Error)]
pub enum RecordError {
    /// There is no such program.
    #[error("cannot find the program {0:?}; check its spelling and PATH, or give its full path")]
    NotFound(OsString),
    /// The program is there but cannot be run.
    #[error("cannot run {0:?}: {1}; check that it is an executable file (chmod +x)")]
    NotExecutable(OsString, io::Error),
    /// The program can be run, but not traced.
    #[error("cannot record {0:?}: {1}")]
    Untraceable(OsString, String),
    /// No module that the program loaded has the function that was to open windows.
    #[error("{0}")]
    NoFunction(String),
    /// The system does not allow ptrace.
    #[error("not allowed to trace the program ({0}); {1}")]
    Forbidden(io::Error, &'static str),
    /// The CPU lacks what generated code needs.
    #[error("recording needs a CPU with AVX2 and rdtscp; record on a newer machine")]
    OldCpu,
    /// The start of the trace could not be written.
    #[error("cannot write the trace: {0}; free some space, or write it elsewhere")]
    Output(io::Error),
    /// A system call of the recorder failed.
    #[error(
        "cannot control the program: {0}; check the limits on processes and memory (ulimit -a)"
    )]
    System(io::Error),
    /// The recorder found itself in a state that it has no answer to, and ended the program.
    #[error("{0}; this is a fault in rewake, so please report it with the command")]
    Internal(String),
}

impl From<SpawnError> for RecordError {
    fn from(error: SpawnError) -> Self {
        match error {
            SpawnError::Fork(error) => Self::System(error),
            SpawnError::Ptrace(error) => {
                let read = |path| fs::read_to_string(path).unwrap_or_default();
                let fix = ptrace_fix(
                    &read("/proc/sys/kernel/yama/ptrace_scope"),
                    &read("/proc/self/status"),
                );
                Self::Forbidden(error, fix)
            }
        }
    }
}

fn ptrace_fix(yama_scope: &str, own_status: &str) -> &'static str {
    let is_traced = own_status
        .lines()
        .any(|line| line.strip_prefix("TracerPid:").is_some_and(|pid| pid.trim() != "0"));
    match yama_scope.trim() {
        _ if is_traced => "rewake is itself being traced, so run it outside the debugger or tracer",
        "2" => "run `sysctl kernel.yama.ptrace_scope=1` as root",
        "3" => "set kernel.yama.ptrace_scope to 1 in /etc/sysctl.d and reboot",
        _ => "allow ptrace in the container or sandbox, for Docker with --cap-add=SYS_PTRACE",
    }
}

#[cfg(test)]
mod tests {
    use super::ptrace_fix;

    #[test]
    fn the_fix_names_the_setting_that_is_in_the_way() {
        let alone = "Name:\trewake\nTracerPid:\t0\n";
        assert!(ptrace_fix("2\n", alone).contains("sysctl kernel.yama.ptrace_scope=1"));
        assert!(ptrace_fix("3\n", alone).contains("reboot"));
        assert!(ptrace_fix("1\n", alone).contains("SYS_PTRACE"));
        assert!(ptrace_fix("", alone).contains("SYS_PTRACE"));
        assert!(ptrace_fix("", "TracerPid:\t77\n").contains("itself being traced"));
    }
}
