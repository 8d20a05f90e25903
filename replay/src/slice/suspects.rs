//! Finds in a run whatever could have changed a module's code, or made its file.

use std::ops::Range;

use rewake_formats::trace::{GapReason, Mapping, ModuleId, Trace};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    events::{Batch, Event, SourceError, Syscall, Wants},
    playback::source,
    playback::walk::Walks,
};

// The numbers of x86-64 Linux, on whichever machine this runs.
const OPEN: u64 = 2;
const LSEEK: u64 = 8;
const PWRITE64: u64 = 18;
const MREMAP: u64 = 25;
const CREAT: u64 = 85;
const OPENAT: u64 = 257;
const PWRITEV: u64 = 296;
const OPEN_BY_HANDLE_AT: u64 = 304;
const MEMFD_CREATE: u64 = 319;
const PWRITEV2: u64 = 328;
const IO_URING_SETUP: u64 = 425;
const OPENAT2: u64 = 437;
const O_ACCMODE: u64 = 3;
const PROT_WRITE: u8 = 2;
const FIRST_ERROR: u64 = -4095i64 as u64;

/// What the run did, in all its address spaces together.
#[derive(Default)]
pub struct Suspects {
    /// Whether the trace lacks some of the run, in which anything may have happened.
    is_blind: bool,
    /// When a file was first opened for writing.
    first_write: Option<u64>,
    /// Addresses at which the program could write to a file's pages.
    writable: FxHashSet<Range<u64>>,
    modules: FxHashMap<ModuleId, Loaded>,
}

struct Loaded {
    time: u64,
    places: FxHashSet<Range<u64>>,
}

impl Suspects {
    pub fn find(walks: &Walks) -> Self {
        let mut suspects = Self::default();
        suspects.is_blind = lacks_part_of_run(walks.trace) || suspects.follow(walks).is_err();
        suspects
    }

    fn follow(&mut self, walks: &Walks) -> Result<(), SourceError> {
        let trace = walks.trace;
        let wants = Wants::default();
        let source = source(trace);
        let mut batch = Batch::default();
        for segment in trace.segments() {
            let space = trace.threads()[segment.thread.index()].start.space;
            let mut time = segment.start_time;
            for mapping in trace.layout(space, segment.round)?.iter().flat_map(|all| &all.mappings)
            {
                self.add_mapping(mapping, time);
            }
            let mut batches = source.open(segment, &walks.program, &wants)?;
            let mut has_more = true;
            while has_more {
                batch.clear();
                has_more = batches.fill(&mut batch)?;
                for mark in &batch.marks {
                    match mark.event {
                        Event::Stamp(now) => time = now,
                        Event::Map(ref mapping) => self.add_mapping(mapping, time),
                        Event::Syscall(ref call) => self.add_call(call, time),
                        Event::Protect { start, end, protection }
                            if protection & PROT_WRITE != 0 =>
                        {
                            self.writable.insert(start..end);
                        }
                        _ => {}
                    }
                }
            }
        }
        Ok(())
    }

    fn add_mapping(&mut self, mapping: &Mapping, time: u64) {
        let range = mapping.start..mapping.end;
        if mapping.inode != 0 && mapping.protection & PROT_WRITE != 0 {
            self.writable.insert(range.clone());
        }
        if let Some((module, _)) = mapping.module {
            let first = Loaded { time, places: FxHashSet::default() };
            let loaded = self.modules.entry(module).or_insert(first);
            loaded.time = loaded.time.min(time);
            loaded.places.insert(range);
        }
    }

    fn add_call(&mut self, call: &Syscall, time: u64) {
        let Some(result) = call.result.filter(|&result| result < FIRST_ERROR) else { return };
        let [_, second, third, fourth, ..] = call.arguments;
        let (start, size) = match call.number {
            OPEN if second & O_ACCMODE == 0 => return,
            OPENAT | OPEN_BY_HANDLE_AT if third & O_ACCMODE == 0 => return,
            OPEN | OPENAT | OPEN_BY_HANDLE_AT | OPENAT2 | CREAT | MEMFD_CREATE | IO_URING_SETUP => {
                self.first_write = Some(self.first_write.map_or(time, |first| first.min(time)));
                return;
            }
            // In `/proc/PID/mem`, an offset is an address.
            PWRITE64 | PWRITEV | PWRITEV2 => (fourth, result),
            LSEEK => (result, 1),
            // The pages may have been written where they were before.
            MREMAP => (result, third),
            _ => return,
        };
        self.writable.insert(start..start.saturating_add(size));
    }

    /// Whether the module's pages may have been written in memory.
    pub fn may_have_patched(&self, module: ModuleId) -> bool {
        let is_writable = |place: &Range<u64>| {
            self.writable.iter().any(|range| range.start < place.end && place.start < range.end)
        };
        let loaded = self.modules.get(&module);
        self.is_blind || loaded.is_some_and(|loaded| loaded.places.iter().any(is_writable))
    }

    /// Whether any file may have been written.
    pub fn may_have_written(&self) -> bool {
        self.is_blind || self.first_write.is_some()
    }

    /// Whether the module's file may have been written before it was loaded.
    pub fn may_have_made(&self, module: ModuleId) -> bool {
        let loaded = self.modules.get(&module).map_or(u64::MAX, |loaded| loaded.time);
        self.is_blind || self.first_write.is_some_and(|written| written <= loaded)
    }
}

fn lacks_part_of_run(trace: &Trace) -> bool {
    let derivation = trace.derivation();
    // What ran after the last window is not in the trace's code.
    let mut gaps = trace.gaps().iter();
    let has_gap = gaps.any(|gap| gap.reason != GapReason::OutsideWindow || gap.end_time.is_some());
    // An address-only trace is without the code that its own source left in doubt.
    !derivation.addresses_only && (has_gap || derivation.sliced_from.is_some())
}
