//! Notices code that changes with neither a store to its pages nor a change of mappings.
//!
//! - A file can be changed in many ways, but nearly all need it open for writing. From then on its code
//!   checks its own bytes, in every process.
//! - A write to `/proc/PID/mem` passes any protection. Once one is open, all writes are looked at.
//! - `madvise` can discard what was written to a page. It is looked at once such code can exist.

use std::{
    fs,
    ops::Range,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use rustc_hash::FxHashSet;

use super::{
    Supervisor,
    inject::syscall_result,
    mappings::{FileId, is_executable},
    paths::descriptor_link,
    remap::pages,
    space::Space,
    thread::Thread,
};
use crate::{
    runtime::{
        emitter::Gpr,
        state::{self, Area},
    },
    sys::ptrace::Tid,
};

const MADV_GUARD_INSTALL: i32 = 102;
/// The advice after which a page may hold other bytes.
const DISCARDING: [i32; 5] = [
    libc::MADV_DONTNEED,
    libc::MADV_DONTNEED_LOCKED,
    libc::MADV_FREE,
    libc::MADV_REMOVE,
    MADV_GUARD_INSTALL,
];

/// What the traced processes have had open for writing.
#[derive(Default)]
pub struct Writers {
    files: FxHashSet<FileId>,
    has_opened_memory: bool,
}

impl Writers {
    /// Notes a descriptor, and gives its file if that can be written through it.
    fn add(&mut self, link: &Path) -> Option<FileId> {
        let file = writable_file(link)?;
        self.has_opened_memory |= is_memory(link);
        self.files.insert(file);
        Some(file)
    }

    /// Notes the descriptors that the first program starts with.
    pub fn add_inherited(&mut self, thread: Tid) {
        for link in descriptor_links(thread) {
            self.add(&link);
        }
    }

    /// Tells a thread which calls to park after.
    pub fn instruct(&self, area: &Area, space: &Space) {
        let watches_advice = self.has_opened_memory || space.has_written_code.get();
        area.set(state::WATCHES_WRITES, self.has_opened_memory.into());
        area.set(state::WATCHES_ADVICE, watches_advice.into());
    }
}

fn descriptor_links(thread: Tid) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(format!("/proc/{}/fd", thread.0));
    entries.into_iter().flatten().flatten().map(|entry| entry.path())
}

/// The regular file that a descriptor is open on, if it is open for writing.
fn writable_file(link: &Path) -> Option<FileId> {
    let can_write = fs::symlink_metadata(link).ok()?.mode() & libc::S_IWUSR != 0;
    let status = can_write.then(|| fs::metadata(link))?.ok()?;
    status.is_file().then(|| FileId::of(&status))
}

fn is_memory(link: &Path) -> bool {
    fs::read_link(link).is_ok_and(|path| path.starts_with("/proc") && path.ends_with("mem"))
}

/// Where a descriptor's next write goes.
fn file_position(thread: Tid, descriptor: i32) -> Option<u64> {
    let text = fs::read_to_string(format!("/proc/{}/fdinfo/{descriptor}", thread.0)).ok()?;
    text.lines().find_map(|line| line.strip_prefix("pos:"))?.trim().parse().ok()
}

impl Space {
    /// Drops the blocks of a file's code, and says whether it has any mapped.
    fn forget_file(&self, file: FileId) -> bool {
        let mappings = self.mappings.borrow();
        let code = mappings
            .iter()
            .filter(|found| FileId::mapped_by(found) == file && is_executable(found));
        code.map(|found| self.forget_code(&(found.start..found.end))).count() > 0
    }

    /// In a forked child, drops the code in no file: `madvise` may have had it wiped or left out.
    pub fn forget_anonymous_code(&self) {
        let mappings = self.mappings.borrow();
        let code = mappings.iter().filter(|found| is_executable(found) && found.name.is_empty());
        for mapping in code {
            self.forget_code(&(mapping.start..mapping.end));
        }
    }

    /// Has a file's code check its own bytes from now on.
    fn distrust_file(&self, file: FileId) {
        if self.forget_file(file) {
            self.mappings.borrow_mut().writable_files.insert(file);
        }
    }
}

impl Supervisor<'_> {
    /// Each address space once. `current` may be that of the thread that is being answered.
    fn spaces<'a>(&'a self, current: &'a Space) -> impl Iterator<Item = &'a Space> {
        let mut seen = FxHashSet::default();
        let all = self.threads.values().map(|thread| &*thread.space).chain([current]);
        all.filter(move |space| seen.insert(space.id))
    }

    /// Follows the system call that the parked thread has just retired, if it was watched.
    pub(super) fn follow_watched_call(&mut self, thread: &Thread) {
        let number = thread.area().get(state::WATCHED_CALL) as libc::c_long;
        let [first, second, third, fourth, ..] = thread.call().arguments;
        let result = syscall_result(thread.register(Gpr::RAX));
        match (number, result) {
            (0, _) => {}
            // These may have done a part before they failed.
            (libc::SYS_madvise, _) => forget_if_discarded(thread, pages(first, second), third),
            (libc::SYS_process_madvise, _) => forget_if_discarded(thread, 0..u64::MAX, fourth),
            (_, Err(_)) => {}
            (libc::SYS_write | libc::SYS_writev, Ok(size)) => {
                self.follow_write(thread, first as i32, None, size)
            }
            (libc::SYS_pwrite64 | libc::SYS_pwritev | libc::SYS_pwritev2, Ok(size)) => {
                let offset = Some(fourth).filter(|&offset| offset != u64::MAX);
                self.follow_write(thread, first as i32, offset, size)
            }
            (libc::SYS_truncate, Ok(_)) => {
                self.follow_truncation(thread, thread.named_file(libc::AT_FDCWD, first))
            }
            (_, Ok(descriptor)) => self.follow_open(thread, descriptor as i32),
        }
    }

    fn follow_open(&mut self, thread: &Thread, descriptor: i32) {
        let link = descriptor_link(thread.tid, descriptor);
        let had_opened_memory = self.writers.has_opened_memory;
        let Some(file) = self.writers.add(&link) else { return };
        for space in self.spaces(&thread.space) {
            space.distrust_file(file);
            if self.writers.has_opened_memory && !had_opened_memory {
                self.instruct_threads(space);
            }
        }
    }

    fn follow_truncation(&self, thread: &Thread, file: Option<PathBuf>) {
        let Some(status) = file.and_then(|file| fs::metadata(file).ok()) else { return };
        for space in self.spaces(&thread.space) {
            space.forget_file(FileId::of(&status));
        }
    }

    fn follow_write(&self, thread: &Thread, descriptor: i32, offset: Option<u64>, size: u64) {
        if !is_memory(&descriptor_link(thread.tid, descriptor)) {
            return;
        }
        let start = offset.or_else(|| file_position(thread.tid, descriptor)?.checked_sub(size));
        let written = start.map_or(0..u64::MAX, |start| start..start.saturating_add(size));
        // The path does not tell whose memory it is, after `exec` or in another PID namespace.
        self.spaces(&thread.space).for_each(|space| space.forget_code(&written));
    }

    fn instruct_threads(&self, space: &Space) {
        space.areas.borrow().iter().for_each(|area| self.writers.instruct(area, space));
    }

    /// Notes that memory which may have been written has become executable.
    pub(super) fn note_written_code(&self, space: &Space) {
        if !space.has_written_code.replace(true) {
            self.instruct_threads(space);
        }
    }

    /// Before a thread's space gets a file's code: has it check itself if the file is still open for
    /// writing, or has a shared mapping.
    pub(super) fn check_for_writers(&self, space: &Space, tid: Tid, file: FileId) {
        if !self.writers.files.contains(&file) {
            return;
        }
        let shares = |space: &Space| {
            space
                .mappings
                .borrow()
                .iter()
                .any(|found| found.shared && FileId::mapped_by(found) == file)
        };
        let mut processes = FxHashSet::default();
        let others = self.threads.values().filter(|other| other.is_live());
        let others = others.filter(|other| processes.insert(other.pid)).map(|other| other.tid);
        let mut links = [tid].into_iter().chain(others).flat_map(descriptor_links);
        if self.spaces(space).any(shares) || links.any(|link| writable_file(&link) == Some(file)) {
            space.forget_file(file);
            space.mappings.borrow_mut().writable_files.insert(file);
        }
    }
}

fn forget_if_discarded(thread: &Thread, range: Range<u64>, advice: u64) {
    if DISCARDING.contains(&(advice as i32)) {
        thread.space.forget_code(&range);
    }
}
