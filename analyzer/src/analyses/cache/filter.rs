//! Runs a worker's slices through the first level of one tree, and logs what does not end there.

use std::ops::Range;

use rewake_formats::{caches::Geometry, trace::ThreadId};

use super::{
    levels::First,
    log::{Log, Note, Outcome, Reference},
    plan::Tree,
};
use crate::{
    coherence::{Change, Core, Directory},
    events::{Batch, Role, Run, Steps, Window},
    host,
    shared_memory::{SHARED, SharedMemory},
};

/// A log is sent when it has so many entries, so that its owner finds it in the cache.
const FULL_LOG: usize = 1 << 14;
/// About what a filter keeps for each local id.
const LINE_SIZE: u64 = 20;

pub struct Filter<'a> {
    tree: &'a Tree,
    directory: Directory<First>,
    log: Log,
    room: u64,
}

impl<'a> Filter<'a> {
    /// It keeps about `room` bytes for lines.
    pub fn new(tree: &'a Tree, room: u64, role: Role) -> Self {
        let mut log = Log::default();
        if role == Role::Skimmed {
            log.note(Note::Skimmed);
        }
        Self { tree, directory: Directory::new(tree.line_bits), log, room }
    }

    pub fn change(&mut self, change: &Change) {
        self.directory.change(change, |_, _| {});
        self.log.note(Note::Change(change.clone()));
    }

    pub fn open_window(&mut self, window: &Window) {
        self.log.note(Note::Window { space: window.space, after_gap: window.after_gap });
    }

    pub fn run(&mut self, steps: &Steps, runs: Range<usize>, memory: &SharedMemory) {
        let merged = &steps.runs[runs.clone()];
        let Some(geometry) = self.tree.first else { return self.log_all(steps, merged, memory) };
        // Without coherence, no thread's caches depend on another's accesses.
        let apart = || steps.by_thread(runs.clone());
        match (self.tree.is_coherent, self.tree.line_bits) {
            (false, 6) => sift::<false, 6>(self, geometry, steps, &apart(), memory),
            (false, 12) => sift::<false, 12>(self, geometry, steps, &apart(), memory),
            (false, _) => sift::<false, 0>(self, geometry, steps, &apart(), memory),
            (true, 6) => sift::<true, 6>(self, geometry, steps, merged, memory),
            (true, _) => sift::<true, 0>(self, geometry, steps, merged, memory),
        }
    }

    /// The log, if it is time to send it.
    pub fn full_log(&mut self) -> Option<Log> {
        let is_full = self.directory.ids_given() * LINE_SIZE > self.room;
        if is_full {
            self.hand_over();
        }
        let length = self.log.references.len() + self.log.notes.len();
        (is_full || length >= FULL_LOG).then(|| {
            let references = Vec::with_capacity(length + length / 2);
            std::mem::replace(&mut self.log, Log { references, ..Log::default() })
        })
    }

    pub fn finish(mut self) -> Log {
        self.hand_over();
        self.log
    }

    /// Leaves the lines that it holds to the owner, and starts again from empty.
    fn hand_over(&mut self) {
        for (thread, Core { view, private }) in self.directory.cores() {
            self.log.note(Note::Held(thread, private.held(view)));
        }
        self.directory = Directory::new(self.tree.line_bits);
    }

    /// Where threads share their only level, every reference goes to it.
    fn log_all(&mut self, steps: &Steps, runs: &[Run], memory: &SharedMemory) {
        for run in runs {
            let batch = &*steps.batches[run.batch as usize];
            for index in run.start as usize..run.end as usize {
                for line in batch.accesses[index].lines(self.tree.line_bits) {
                    let reference = self.reference::<true>(batch, index, line, memory);
                    self.log.references.push(Reference { outcome: Outcome::Capacity, ..reference });
                }
            }
        }
    }

    /// Nearly all accesses end in the inner loop. It is compiled apart for the usual sizes of line and
    /// page, given as `BITS`; 0 stands for any. It knows no line of shared memory by its process's
    /// address, so those take the longer way, and others pay nothing for them.
    #[inline(always)]
    fn sift<const COHERENT: bool, const BITS: u32>(
        &mut self,
        geometry: Geometry,
        steps: &Steps,
        runs: &[Run],
        memory: &SharedMemory,
    ) {
        let tree = self.tree;
        let bits = if BITS == 0 { tree.line_bits } else { BITS };
        for run in runs {
            let batch = &*steps.batches[run.batch as usize];
            let (mut next, end) = (run.start as usize, run.end as usize);
            while next < end {
                let Core { view, private } =
                    self.directory.enter(batch.thread, || First::new(geometry, tree.homes));
                let accesses = &batch.accesses[next..end];
                next += private.touch_hits::<COHERENT>(accesses, view, bits);
                if next < end {
                    self.access::<COHERENT>(batch, next, memory);
                    next += 1;
                }
            }
        }
    }

    /// An access that may miss.
    #[inline(never)]
    fn access<const COHERENT: bool>(&mut self, batch: &Batch, index: usize, memory: &SharedMemory) {
        let (mut line, last) = batch.accesses[index].lines(self.tree.line_bits).into_inner();
        loop {
            let reference = self.reference::<COHERENT>(batch, index, line, memory);
            self.touch::<COHERENT>(batch, reference, batch.accesses[index].kind.writes());
            if line == last {
                return;
            }
            line += 1;
        }
    }

    /// An access's reference to a line, as if it hit. A TLB sees each process's own addresses.
    #[inline(always)]
    fn reference<const COHERENT: bool>(
        &self,
        batch: &Batch,
        index: usize,
        line: u64,
        memory: &SharedMemory,
    ) -> Reference {
        let bits = self.tree.line_bits;
        let aliases = if COHERENT { memory.aliases(batch.space) } else { None };
        let shared = aliases.and_then(|aliases| aliases.locate(line << bits));
        Reference {
            line: shared.map_or(line, |address| address >> bits),
            site: batch.accesses[index].site,
            object: batch.object(index),
            thread: batch.thread,
            outcome: Outcome::Hit,
            takes: false,
            is_shared: shared.is_some(),
        }
    }

    #[inline(always)]
    fn touch<const COHERENT: bool>(&mut self, batch: &Batch, reference: Reference, writes: bool) {
        let Reference { line, thread, is_shared, .. } = reference;
        let space = if is_shared { SHARED } else { batch.space };
        let local = self.directory.locate(space, thread, line);
        let first = &mut self.directory.core(thread).private;
        let takes = COHERENT && writes && !first.is_exclusive(local);
        let outcome = first.touch(line, local);
        if outcome == Outcome::Absent {
            self.log.fills.push(first.fill(line));
        }
        if takes || COHERENT && outcome == Outcome::Absent {
            self.acquire(thread, line, local, takes);
        }
        if takes || outcome != Outcome::Hit {
            self.log.references.push(Reference { outcome, takes, ..reference });
        }
    }

    /// Only a write makes a line exclusive, since others may have it from before.
    #[inline(never)]
    fn acquire(&mut self, thread: ThreadId, line: u64, local: usize, writes: bool) {
        self.directory.acquire(thread, local, writes, |other, id| match writes {
            true => other.remove(line, id),
            false => other.set_exclusive(id, false),
        });
        self.directory.core(thread).private.set_exclusive(local, writes);
    }
}

host::tuned! {
    fn sift<const COHERENT: bool, const BITS: u32>(
        filter: &mut Filter,
        geometry: Geometry,
        steps: &Steps,
        runs: &[Run],
        memory: &SharedMemory,
    ) {
        filter.sift::<COHERENT, BITS>(geometry, steps, runs, memory);
    }
}
