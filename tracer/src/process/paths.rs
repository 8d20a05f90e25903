//! Paths by which the recorder reaches the files that a thread names.

use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use super::thread::Thread;
use crate::sys::ptrace::Tid;

/// The link to what a thread's descriptor is open on.
pub fn descriptor_link(thread: Tid, descriptor: i32) -> PathBuf {
    format!("/proc/{}/fd/{descriptor}", thread.0).into()
}

/// The file that a thread names by `path`, relative to a descriptor or to `AT_FDCWD`.
pub fn resolve(thread: Tid, directory: i32, path: &[u8]) -> PathBuf {
    let own = PathBuf::from(format!("/proc/{}", thread.0));
    let path = Path::new(OsStr::from_bytes(path));
    // The first three would lead to the recorder's own files.
    let roots = [("/proc/self", ""), ("/proc/thread-self", ""), ("/dev/fd", "fd"), ("/", "root")];
    let absolute = roots
        .into_iter()
        .find_map(|(prefix, folder)| Some(own.join(folder).join(path.strip_prefix(prefix).ok()?)));
    absolute.unwrap_or_else(|| match directory {
        libc::AT_FDCWD => own.join("cwd").join(path),
        _ if path.as_os_str().is_empty() => descriptor_link(thread, directory),
        _ => descriptor_link(thread, directory).join(path),
    })
}

impl Thread {
    /// The file that the path at `address` names.
    pub fn named_file(&self, directory: i32, address: u64) -> Option<PathBuf> {
        let path = self.space.log.memory.read_path(address).ok()?;
        Some(resolve(self.tid, directory, &path))
    }
}
