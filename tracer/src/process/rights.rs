//! Programs that come with rights, which Linux withholds from a traced process.

use std::{
    fs::{self, File},
    io::Read,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use super::{paths, syscalls::Call, thread::Thread};
use crate::sys::{host, ptrace::Tid};

/// How many scripts Linux follows to their interpreters, and how much it reads of each.
const MAX_SCRIPTS: usize = 5;
const SCRIPT_HEAD: u64 = 256;

#[derive(Clone, Copy)]
pub enum Rights {
    UserOrGroup,
    Capabilities,
}

impl Rights {
    /// What a thread would gain by running a binary, and can only while it is not traced.
    fn of(binary: &Path, thread: Tid) -> Option<Self> {
        let status = fs::metadata(binary).ok()?;
        let has = |bits| status.mode() & bits == bits;
        let differs = |field, owner| thread.effective_id(field) != Some(owner);
        let changes_ids = has(libc::S_ISUID) && differs("Uid", status.uid())
            || has(libc::S_ISGID | libc::S_IXGRP) && differs("Gid", status.gid());
        let rights = match changes_ids {
            true => Self::UserOrGroup,
            false => host::has_capabilities(binary).then_some(Self::Capabilities)?,
        };
        let renounces = thread.status_field("NoNewPrivs").is_some_and(|value| value == "1");
        let gains_none = renounces || host::ignores_rights(binary);
        let keeps_them = !differs("Uid", 0) || may_trace_any_process();
        (!gains_none && !keeps_them).then_some(rights)
    }

    pub fn reason_to_leave(self) -> &'static str {
        match self {
            Self::UserOrGroup => "it starts a set-uid or set-gid program",
            Self::Capabilities => "it starts a program that has file capabilities",
        }
    }
}

/// Whether the recorder has `CAP_SYS_PTRACE`, which root lacks in most containers.
fn may_trace_any_process() -> bool {
    const CAP_SYS_PTRACE: u64 = 1 << 19;
    let own = Tid(std::process::id() as i32).status_field("CapEff").unwrap_or_default();
    u64::from_str_radix(&own, 16).is_ok_and(|own| own & CAP_SYS_PTRACE != 0)
}

/// The warning for a program that a traced thread has just started, if it lacks its rights.
pub fn withheld(thread: Tid) -> Option<String> {
    let binary = PathBuf::from(format!("/proc/{}/exe", thread.0));
    let kind = match Rights::of(&binary, thread)? {
        Rights::UserOrGroup => "is set-uid or set-gid",
        Rights::Capabilities => "has file capabilities",
    };
    let name = fs::read_link(&binary).unwrap_or(binary);
    Some(format!("{name:?} {kind}, and ran without those rights; record as root to keep them"))
}

impl Thread {
    /// The rights that come with the program that a call of `execve` or `execveat` names.
    pub fn rights_to_gain(&self, call: &Call) -> Option<Rights> {
        let [first, second, ..] = call.arguments;
        let mut file = match call.number {
            libc::SYS_execveat => self.named_file(first as i32, second)?,
            _ => self.named_file(libc::AT_FDCWD, first)?,
        };
        // A script has its interpreter's rights, not its own.
        for _ in 0..MAX_SCRIPTS {
            let Some(path) = interpreter(&file) else { break };
            file = paths::resolve(self.tid, libc::AT_FDCWD, &path);
        }
        Rights::of(&file, self.tid)
    }
}

fn interpreter(script: &Path) -> Option<Vec<u8>> {
    // Opening a pipe would wait for its writer.
    fs::metadata(script).ok().filter(|status| status.is_file())?;
    let mut head = Vec::new();
    File::open(script).ok()?.take(SCRIPT_HEAD).read_to_end(&mut head).ok()?;
    let line = head.strip_prefix(b"#!")?.trim_ascii_start();
    line.split(u8::is_ascii_whitespace).next().map(Vec::from)
}
