//! An address space of the program, with the recorder's memory in it.

use std::{
    cell::{Cell, RefCell},
    ops::Range,
    sync::Arc,
};

use rewake_formats::trace::{Layout, Metadata, ModuleId, SpaceId};

use super::{
    Handled,
    areas::Areas,
    code::{Run, SpaceCode},
    inject::Injector,
    mappings::Mappings,
    windows::SpaceWindow,
};
use crate::{
    log::{Output, SpaceLog},
    runtime::{
        CACHE_ADDRESS, CACHE_SIZE,
        state::{Area, FULL_MIRROR_BITS},
    },
    sys::{limits::Limits, ptrace::Tid},
};

pub struct Space {
    pub id: SpaceId,
    pub log: Arc<SpaceLog>,
    pub mappings: RefCell<Mappings>,
    pub code: RefCell<SpaceCode>,
    /// None for a forked child, which has its parent's code.
    pub run: RefCell<Option<Run>>,
    /// The module for code that is in no ELF file.
    pub generated: Cell<Option<ModuleId>>,
    /// The thread that is changing the mappings or copying them. Others wait, so that the recorder
    /// sees changes in the kernel's order.
    pub changed_by: Cell<Option<Tid>>,
    pub window: Cell<SpaceWindow>,
    pub areas: RefCell<Areas>,
    pub limits: Cell<Limits>,
    /// Whether the unused part of the cache is to be unmapped.
    pub cache_is_too_large: Cell<bool>,
    /// Whether it may have code that does not check itself, and that is not as a file has it.
    pub has_written_code: Cell<bool>,
    /// The first round whose layout is not in the trace.
    next_layout: Cell<u32>,
}

impl Space {
    pub fn new(
        id: SpaceId,
        log: Arc<SpaceLog>,
        mappings: Mappings,
        code: SpaceCode,
        limits: Limits,
    ) -> Self {
        Self {
            id,
            log,
            mappings: RefCell::new(mappings),
            code: RefCell::new(code),
            run: RefCell::default(),
            generated: Cell::new(None),
            changed_by: Cell::new(None),
            window: Cell::default(),
            areas: RefCell::default(),
            limits: Cell::new(limits),
            cache_is_too_large: Cell::new(false),
            has_written_code: Cell::new(false),
            next_layout: Cell::new(0),
        }
    }

    /// An area for a new thread, and whether its mirror has been used before.
    pub fn take_area(&self, tid: Tid, injector: &mut Injector) -> Handled<(Arc<Area>, bool)> {
        let mut areas = self.areas.borrow_mut();
        if let Some(area) = areas.take_spare() {
            return Ok((area, true));
        }
        let limits = self.limits.get();
        let area = areas.add(injector, limits.exist().then(|| limits.own_room(tid)))?;
        if area.mirror_bits() < FULL_MIRROR_BITS {
            self.code.borrow_mut().mask_addresses();
        }
        Ok((area, false))
    }

    /// Lets other threads change the mappings, if it was this one's turn.
    pub fn end_turn(&self, thread: Tid) {
        self.changed_by.set(self.changed_by.get().filter(|other| *other != thread));
    }

    /// Whether any of the recorder's memory lies in `range`.
    pub fn holds_own_memory(&self, range: &Range<u64>) -> bool {
        let overlaps = |own: Range<u64>| own.start < range.end && range.start < own.end;
        overlaps(CACHE_ADDRESS..CACHE_ADDRESS + CACHE_SIZE as u64)
            || self.areas.borrow().ranges().any(overlaps)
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
