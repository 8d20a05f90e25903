//! Follows the system calls that change mappings: in the recorder's picture, in the code cache and
//! in the trace.

use std::{
    ffi::OsStr,
    fs::{self, File},
    ops::Range,
    os::unix::{
        ffi::{OsStrExt, OsStringExt},
        fs::MetadataExt,
    },
    path::{Path, PathBuf},
};

use rewake_formats::trace::{Event, Mapping, ModuleId};

use super::{
    Supervisor,
    mappings::{self, FileId, is_executable, part},
    paths::descriptor_link,
    space::Space,
    syscalls::Call,
    thread::Thread,
};
use crate::sys::{memory::PAGE, ptrace::Tid};

const PROTECTION_BITS: u64 = 7;

fn page_end(address: u64) -> u64 {
    address.saturating_add(PAGE - 1) & !(PAGE - 1)
}

pub fn pages(start: u64, size: u64) -> Range<u64> {
    start..page_end(start.saturating_add(size))
}

impl Supervisor<'_> {
    /// Follows a call that has succeeded with `result`.
    pub(super) fn follow_mapping_call(&mut self, thread: &Thread, call: &Call, result: u64) {
        let [address, size, third, flags, descriptor, offset] = call.arguments;
        match call.number {
            libc::SYS_mmap => {
                let Range { start, end } = pages(result, size);
                let protection = (third & PROTECTION_BITS) as u8;
                let shared = flags as i32 & libc::MAP_SHARED != 0;
                let mut mapping = Mapping { start, end, protection, shared, ..Mapping::default() };
                let link = (flags as i32 & libc::MAP_ANONYMOUS == 0)
                    .then(|| descriptor_link(thread.tid, descriptor as i32));
                if let Some(link) = &link
                    && let Some(status) = fs::metadata(link).ok()
                {
                    mapping.device = status.dev();
                    mapping.inode = status.ino();
                    mapping.offset = offset;
                    mapping.name =
                        fs::read_link(link).unwrap_or_default().into_os_string().into_vec();
                }
                self.map(thread, mapping, link);
            }
            libc::SYS_munmap => unmap(thread, pages(address, size)),
            libc::SYS_mprotect | libc::SYS_pkey_mprotect => {
                self.protect(thread, pages(address, size), (third & PROTECTION_BITS) as u8);
            }
            libc::SYS_mremap => {
                self.follow_mremap(thread, pages(address, size), pages(result, third), flags)
            }
            libc::SYS_brk => self.follow_brk(thread, page_end(result)),
            libc::SYS_shmat => {
                let all = mappings::from_kernel(thread.tid).unwrap_or_default();
                if let Some(mapping) = all.into_iter().find(|mapping| mapping.start == result) {
                    self.map(thread, mapping, None);
                }
            }
            libc::SYS_shmdt => {
                let end =
                    thread.space.mappings.borrow().at(address).map_or(address, |found| found.end);
                unmap(thread, address..end);
            }
            _ => {}
        }
    }

    fn follow_mremap(&mut self, thread: &Thread, old: Range<u64>, new: Range<u64>, flags: u64) {
        let Some(source) = thread.space.mappings.borrow().at(old.start).cloned() else { return };
        if new.start == old.start {
            unmap(thread, new.end..old.end);
            return self.map(thread, part(&source, old.end..new.end), None);
        }
        let moved = Mapping { start: new.start, end: new.end, ..part(&source, old.clone()) };
        match flags as i32 & libc::MREMAP_DONTUNMAP {
            0 => unmap(thread, old),
            _ => self.map(thread, part(&source, old), None),
        }
        self.map(thread, moved, None);
    }

    fn follow_brk(&mut self, thread: &Thread, end: u64) {
        let Some(start) = thread.space.mappings.borrow_mut().program_break.replace(end) else {
            return;
        };
        let protection = (libc::PROT_READ | libc::PROT_WRITE) as u8;
        unmap(thread, end..start);
        self.map(
            thread,
            Mapping { start, end, protection, name: b"[heap]".into(), ..Mapping::default() },
            None,
        );
    }

    fn map(&mut self, thread: &Thread, mapping: Mapping, file: Option<PathBuf>) {
        if mapping.start < mapping.end {
            let mapping = self.add_mapping(&thread.space, thread.tid, mapping, file);
            thread.log.drained().event(&Event::Map(Box::new(mapping)));
        }
    }

    fn protect(&mut self, thread: &Thread, range: Range<u64>, protection: u8) {
        let mut changed = thread.space.mappings.borrow().overlapping(&range);
        changed.retain(|mapping| mapping.protection != protection);
        if !changed.is_empty() && i32::from(protection) & libc::PROT_EXEC != 0 {
            self.note_written_code(&thread.space);
        }
        for old in changed {
            let within = old.start.max(range.start)..old.end.min(range.end);
            self.add_mapping(
                &thread.space,
                thread.tid,
                Mapping { protection, ..part(&old, within) },
                None,
            );
        }
        thread.log.drained().event(&Event::Protect {
            start: range.start,
            end: range.end,
            protection,
        });
    }

    /// Puts a mapping into the picture, with its module if it is executable. `file` may lead to its
    /// file.
    pub(super) fn add_mapping(
        &mut self,
        space: &Space,
        tid: Tid,
        mut mapping: Mapping,
        file: Option<PathBuf>,
    ) -> Mapping {
        mapping.module =
            is_executable(&mapping).then(|| self.module_of(space, tid, &mapping, file));
        space.forget(&(mapping.start..mapping.end));
        if is_executable(&mapping) {
            self.check_for_writers(space, tid, FileId::mapped_by(&mapping));
        }
        space.mappings.borrow_mut().insert(mapping.clone());
        mapping
    }

    fn module_of(
        &mut self,
        space: &Space,
        tid: Tid,
        mapping: &Mapping,
        file: Option<PathBuf>,
    ) -> (ModuleId, u64) {
        let found = if mapping.name == b"[vdso]" {
            self.modules.of_vdso(mapping.start, || {
                let mut bytes = vec![0; (mapping.end - mapping.start) as usize];
                space.log.memory.read(mapping.start, &mut bytes).ok().map(|()| bytes)
            })
        } else {
            let path = Path::new(OsStr::from_bytes(&mapping.name));
            let file = open_mapped_file(tid, mapping, file);
            file.and_then(|file| self.modules.of_file(&file, path, mapping.start, mapping.offset))
        };
        *self.shared.missing_function.lock() = self.modules.missing_function();
        found.unwrap_or_else(|| {
            let module = space.generated.get().unwrap_or_else(|| self.modules.for_generated_code());
            space.generated.set(Some(module));
            (module, 0)
        })
    }

    /// Catches up with memory that became executable in a way that no managed call shows, as a stack
    /// that grows does. Says whether `address` is executable.
    pub(super) fn find_executable(&mut self, thread: &Thread, address: u64) -> bool {
        let all = mappings::from_kernel(thread.tid).unwrap_or_default();
        let holds = |mapping: &Mapping| (mapping.start..mapping.end).contains(&address);
        let own = thread.space.holds_own_memory(&(address..address.saturating_add(1)));
        let found = all.into_iter().find(holds).filter(|mapping| is_executable(mapping) && !own);
        found.map(|mapping| self.add_mapping(&thread.space, thread.tid, mapping, None)).is_some()
    }
}

fn unmap(thread: &Thread, range: Range<u64>) {
    if !range.is_empty() {
        thread.space.forget(&range);
        thread.log.drained().event(&Event::Unmap { start: range.start, end: range.end });
    }
}

/// The path may be gone or lead elsewhere by now, so only a file with the right inode will do.
fn open_mapped_file(tid: Tid, mapping: &Mapping, hint: Option<PathBuf>) -> Option<File> {
    let process = format!("/proc/{}", tid.0);
    let by_path = [process.as_bytes(), b"/root", &mapping.name].concat();
    let candidates = [PathBuf::from(OsStr::from_bytes(&by_path)), format!("{process}/exe").into()];
    let is_it = |path: &PathBuf| {
        fs::metadata(path).is_ok_and(|status| status.is_file() && status.ino() == mapping.inode)
    };
    hint.into_iter()
        .chain(candidates)
        .filter(|_| mapping.inode != 0)
        .find(is_it)
        .and_then(|path| File::open(path).ok())
}
