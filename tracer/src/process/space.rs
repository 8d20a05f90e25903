//! An address space of the program, with the recorder's memory in it.

use std::{
    cell::{Cell, RefCell},
    ops::Range,
    sync::Arc,
};

use rewake_formats::trace::{Layout, Metadata, ModuleId, SpaceId};

use super::{
    Handled, Trouble, code::SpaceCode, inject::Injector, mappings::Mappings, windows::SpaceWindow,
};
use crate::{
    log::{Output, SpaceLog},
    runtime::{
        CACHE_ADDRESS, CACHE_SIZE,
        state::{AREA_SIZE, Area, MIRROR_PAGES_SIZE},
    },
    sys::{ptrace::Tid, shared::SharedMemory},
};

/// Threads' areas follow the cache at this distance from each other, if those places are free.
const AREA_STRIDE: u64 = 8 << 30;

pub struct Space {
    pub id: SpaceId,
    pub log: Arc<SpaceLog>,
    pub mappings: RefCell<Mappings>,
    pub code: RefCell<SpaceCode>,
    /// The module for code that is in no ELF file.
    pub generated: Cell<Option<ModuleId>>,
    /// The thread that is changing the mappings or copying them. Others wait, so that the recorder
    /// sees changes in the kernel's order.
    pub changed_by: Cell<Option<Tid>>,
    pub window: Cell<SpaceWindow>,
    areas: RefCell<Vec<Arc<Area>>>,
    /// Areas of threads that have ended.
    spare_areas: RefCell<Vec<Arc<Area>>>,
    /// The first round whose layout is not in the trace.
    next_layout: Cell<u32>,
}

impl Space {
    pub fn new(id: SpaceId, log: Arc<SpaceLog>, mappings: Mappings, code: SpaceCode) -> Self {
        Self {
            id,
            log,
            mappings: RefCell::new(mappings),
            code: RefCell::new(code),
            generated: Cell::new(None),
            changed_by: Cell::new(None),
            window: Cell::default(),
            areas: RefCell::default(),
            spare_areas: RefCell::default(),
            next_layout: Cell::new(0),
        }
    }

    /// An area for a new thread, and whether its mirror has been used before.
    pub fn take_area(&self, injector: &mut Injector) -> Handled<(Arc<Area>, bool)> {
        if let Some(area) = self.spare_areas.borrow_mut().pop() {
            return Ok((area, true));
        }
        let size = AREA_SIZE as u64 + MIRROR_PAGES_SIZE;
        let wish =
            CACHE_ADDRESS + AREA_STRIDE * (self.areas.borrow().len() as u64 + 1) - AREA_SIZE as u64;
        let (protection, flags) = (
            libc::PROT_READ | libc::PROT_WRITE,
            libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE,
        );
        let start = injector
            .call(libc::SYS_mmap, &[wish, size, protection as u64, flags as u64, u64::MAX, 0])?
            .map_err(|error| {
                Trouble::Untraceable(format!(
                    "each thread needs 4 GiB of address space, which was refused ({error}); raise \
                     `ulimit -v` and `ulimit -d`, and do not set vm.overcommit_memory to 2"
                ))
            })?;
        let memory = SharedMemory::new(AREA_SIZE).map_err(no_shared_memory)?;
        injector.attach(&memory, start, libc::SHM_REMAP)?;
        for advice in [libc::MADV_DONTFORK, libc::MADV_DONTDUMP] {
            let _ = injector.call(libc::SYS_madvise, &[start, size, advice as u64])?;
        }
        let area = Arc::new(Area { memory, start });
        self.areas.borrow_mut().push(area.clone());
        Ok((area, false))
    }

    pub fn give_back(&self, area: Arc<Area>) {
        self.spare_areas.borrow_mut().push(area);
    }

    /// Lets other threads change the mappings, if it was this one's turn.
    pub fn end_turn(&self, thread: Tid) {
        self.changed_by.set(self.changed_by.get().filter(|other| *other != thread));
    }

    /// Whether any of the recorder's memory lies in `range`.
    pub fn holds_own_memory(&self, range: &Range<u64>) -> bool {
        let overlaps = |own: Range<u64>| own.start < range.end && range.start < own.end;
        overlaps(CACHE_ADDRESS..CACHE_ADDRESS + CACHE_SIZE as u64)
            || (self.areas.borrow().iter())
                .any(|area| overlaps(area.start..area.mirror_pages().end))
    }

    /// Puts the mappings into the trace, if this is the round's first key frame.
    pub fn log_layout(&self, round: u32, output: &Output) {
        if round >= self.next_layout.get() {
            self.next_layout.set(round + 1);
            let mappings = self.mappings.borrow().iter().cloned().collect();
            output.metadata(Metadata::Layout(Layout { space: self.id, round, mappings }));
        }
    }
}

pub fn no_shared_memory(error: std::io::Error) -> Trouble {
    Trouble::Untraceable(format!(
        "System V shared memory was refused ({error}); raise kernel.shmmni, kernel.shmmax and \
         `ulimit -v`, and keep the program in the recorder's IPC namespace"
    ))
}
