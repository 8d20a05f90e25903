//! Runs a worker's slices through the first level of one tree, and logs what does not end there.

use std::ops::Range;

use rewake_formats::{
    caches::Geometry,
    trace::{SiteId, ThreadId},
};
use rustc_hash::FxHashSet;

use super::{
    Letter,
    first::First,
    log::{Note, Outcome, Source, Writer},
    plan::Tree,
};
use crate::{
    coherence::{Change, Core, Directory},
    engine::Outbox,
    events::{Batch, ObjectKey, Role, Run, Steps, Window},
    host,
    shared_memory::{SHARED, SharedMemory},
};

/// About what a filter keeps for each local id.
const LINE_SIZE: u64 = 20;

pub struct Filter<'a> {
    tree: &'a Tree,
    directory: Directory<First>,
    log: Writer,
    /// The threads that it has logged, if there is no first level.
    threads: FxHashSet<ThreadId>,
    room: u64,
}

impl<'a> Filter<'a> {
    /// It keeps about `room` bytes for lines.
    pub fn new(tree: &'a Tree, room: u64, role: Role) -> Self {
        let mut log = Writer::new(tree);
        if role == Role::Skimmed {
            log.note(Note::Skimmed);
        }
        let directory = Directory::new(tree.line_bits);
        Self { tree, directory, log, threads: FxHashSet::default(), room }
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

    /// Sends the rounds that are whole.
    pub fn send(&mut self, outbox: &mut Outbox<Letter>) {
        if self.directory.ids_given() * LINE_SIZE > self.room {
            self.hand_over();
        }
        outbox.extend(self.log.sealed.drain(..).map(|(owner, log)| (owner, Letter::Log(log))));
    }

    pub fn finish(mut self, outbox: &mut Outbox<Letter>) {
        self.hand_over();
        self.log.seal();
        self.send(outbox);
    }

    /// Leaves the lines that it holds to the parts, and starts again from empty.
    fn hand_over(&mut self) {
        for (thread, Core { view, private }) in self.directory.cores() {
            for (line, outcome) in private.held(view) {
                let source =
                    Source { line, site: SiteId(0), object: ObjectKey::NONE, thread, takes: false };
                self.log.push(source, outcome);
            }
        }
        self.directory = Directory::new(self.tree.line_bits);
    }

    /// Where threads share their only level, every reference goes to it.
    fn log_all(&mut self, steps: &Steps, runs: &[Run], memory: &SharedMemory) {
        for run in runs {
            let batch = &*steps.batches[run.batch as usize];
            if self.threads.insert(batch.thread) {
                self.log.note(Note::Thread(batch.thread));
            }
            for index in run.start as usize..run.end as usize {
                for line in batch.accesses[index].lines(self.tree.line_bits) {
                    let line = self.shared_line::<true>(batch, line, memory).unwrap_or(line);
                    self.log.push(source(batch, index, line, false), Outcome::Capacity);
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
            let mut next = run.start as usize;
            let end = run.end as usize;
            while next < end {
                let Core { view, private } = self.directory.enter(batch.thread, || {
                    self.log.note(Note::Thread(batch.thread));
                    First::new(geometry, tree.homes)
                });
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
            self.touch::<COHERENT>(batch, index, line, memory);
            if line == last {
                return;
            }
            line += 1;
        }
    }

    /// What all processes know a line as, if they share it. A TLB sees each process's own addresses.
    #[inline(always)]
    fn shared_line<const COHERENT: bool>(
        &self,
        batch: &Batch,
        line: u64,
        memory: &SharedMemory,
    ) -> Option<u64> {
        let bits = self.tree.line_bits;
        let aliases = if COHERENT { memory.aliases(batch.space) } else { None };
        Some(aliases?.locate(line << bits)? >> bits)
    }

    /// Makes an access's reference to a line.
    #[inline(always)]
    fn touch<const COHERENT: bool>(
        &mut self,
        batch: &Batch,
        index: usize,
        own_line: u64,
        memory: &SharedMemory,
    ) {
        let shared = self.shared_line::<COHERENT>(batch, own_line, memory);
        let (space, line) = shared.map_or((batch.space, own_line), |line| (SHARED, line));
        let local = self.directory.locate(space, batch.thread, line);
        let first = &mut self.directory.core(batch.thread).private;
        let takes = COHERENT && batch.accesses[index].kind.writes() && !first.is_exclusive(local);
        let outcome = first.touch(line, local);
        if let Outcome::Absent { is_in_doubt: true, .. } = outcome {
            self.log.push_twin_fill(line, first.twin_fill());
        }
        if takes || COHERENT && matches!(outcome, Outcome::Absent { .. }) {
            self.acquire(batch.thread, line, local, takes);
        }
        if takes || !matches!(outcome, Outcome::Hit) {
            self.log.push(source(batch, index, line, takes), outcome);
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

#[inline(always)]
fn source(batch: &Batch, index: usize, line: u64, takes: bool) -> Source {
    let site = batch.accesses[index].site;
    Source { line, site, object: batch.object(index), thread: batch.thread, takes }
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
