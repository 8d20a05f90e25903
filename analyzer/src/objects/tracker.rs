//! Applies the threads' changes in the merged order, and places each access in its block.
//!
//! An interval is applied whole when it opens. A thread that spins takes no stamp when it stops, so it can
//! use a block that seems to be freed already, or not yet allocated again. The last large blocks that
//! other threads freed therefore stand in where there is no live one.

use std::{collections::VecDeque, ops::Range, sync::Arc};

use parking_lot::Mutex;
use rewake_formats::{
    allocators::{PoolEnd, Pools},
    trace::{
        self, HeapChanges, Inheritance, ModuleId, Record, Segment, SpaceId, ThreadId, TraceError,
    },
};
use rustc_hash::FxHashMap;

use super::{
    Allocators, Catalog, Description, Family, Known,
    blocks::{Blocks, LiveBlock},
    images::{self, Part},
    scanner::{Change, Placed, Scan, Scanner},
};
use crate::{
    contexts::Contexts,
    events::{
        Access, Batch, Event, Interval, Life, ObjectKey, ObjectKind, Step, Steps, Wants, Window,
    },
    subject::Subject,
};

/// How many freed blocks an address space remembers, and the size of the smallest.
const FREED_BLOCKS: usize = 16;
const FREED_SIZE: u64 = 1024;

/// The blocks of all address spaces.
#[derive(Clone)]
pub struct Tracker<'a> {
    subject: &'a Subject<'a>,
    contexts: &'a Contexts<'a>,
    scanner: Scanner<'a>,
    has_allocators: bool,
    has_threads: bool,
    catalog: Known<'a>,
    threads: FxHashMap<ThreadId, Thread>,
    spaces: FxHashMap<SpaceId, Space>,
    /// The space that `fork` made, by the parent and the child's process id.
    forks: FxHashMap<(ThreadId, u64), SpaceId>,
    guesses: Guesses,
}

/// By site: the slot of the block that it last accessed. A copy has none until it is used, since many
/// trackers only wait.
#[derive(Default)]
struct Guesses(Vec<u32>);

impl Clone for Guesses {
    fn clone(&self) -> Self {
        Self::default()
    }
}

#[derive(Clone, Default)]
struct Thread {
    scan: Scan,
    /// Where its stack and thread-local variables start.
    own: Vec<u64>,
    /// The block that it freed last.
    freed: Option<LiveBlock>,
    /// Those of its open interval.
    lives: Arc<[Life]>,
}

#[derive(Clone, Default)]
struct Space {
    blocks: Blocks,
    pools: Pools,
    /// The modules that are loaded, each with its bias and the start of its first block.
    modules: Vec<(ModuleId, u64, u64)>,
    /// Fixed once a thread has a thread pointer.
    thread_locals: Option<Arc<[Part]>>,
    /// The large blocks that were freed last, the latest first, each with the thread that freed it.
    freed: VecDeque<(ThreadId, LiveBlock)>,
    /// Whether the program ran unrecorded before now.
    has_past: bool,
}

impl<'a> Tracker<'a> {
    pub fn new(
        subject: &'a Subject,
        contexts: &'a Contexts,
        (allocators, wants): (&'a Allocators, &'a Wants),
        catalog: &'a Mutex<Catalog>,
    ) -> Self {
        let children = subject.trace.threads().iter().map(|thread| &thread.start);
        let forks = children
            .filter(|child| child.memory == Inheritance::Copied)
            .filter_map(|child| Some(((child.parent?.thread, child.pid.into()), child.space)));
        Self {
            subject,
            contexts,
            scanner: Scanner::new(subject, allocators, wants),
            has_allocators: allocators.are_known,
            has_threads: subject.has_threads(),
            catalog: Known::new(catalog),
            threads: FxHashMap::default(),
            spaces: FxHashMap::default(),
            forks: forks.collect(),
            guesses: Guesses::default(),
        }
    }

    /// About how many bytes a copy takes, once it is used.
    pub fn size(&self) -> u64 {
        let blocks: u64 = self.spaces.values().map(|space| space.blocks.size()).sum();
        blocks + (size_of::<u32>() * self.subject.program.site_count()) as u64
    }

    /// Reads a thread's next batch, before the merger does.
    pub fn scan(&mut self, segment: &Segment, batch: &Batch) -> Result<(), TraceError> {
        let is_new = !self.threads.contains_key(&batch.thread);
        let scan = &mut self.threads.entry(batch.thread).or_default().scan;
        if is_new && self.subject.has_values {
            let start = &self.subject.trace.threads()[batch.thread.index()].start;
            let stack = Description::Stack(batch.thread);
            let reader = self.subject.trace.read(segment)?;
            let pointer = match reader.current() {
                Some((_, Record::Event(trace::Event::KeyFrame(frame)))) => frame.registers.fs_base,
                _ => 0,
            };
            scan.start_with([
                Change::Map(start.stack_low..start.stack_high, stack),
                Change::ThreadPointer(pointer),
            ]);
        }
        self.scanner.scan(scan, batch, |event| match event {
            Event::Heap(heap) => inherited(self.contexts, segment, heap),
            _ => Ok(Vec::new()),
        })
    }

    /// Places the accesses of the intervals that open in a slice, and tells of their lives.
    pub fn follow(&mut self, slice: &mut Steps) {
        for step in &mut slice.steps {
            match step {
                Step::Window(window) => self.open_window(window),
                Step::Open(interval) => self.open_interval(interval),
                Step::Close(interval) => {
                    let thread = self.threads.entry(interval.batch.thread).or_default();
                    interval.lives = std::mem::take(&mut thread.lives);
                }
                Step::ThreadEnd(thread) => drop(self.threads.remove(thread)),
                Step::SpaceEnd(space) => drop(self.spaces.remove(space)),
                _ => {}
            }
        }
    }

    /// Takes in what is mapped when a window opens.
    fn open_window(&mut self, window: &Window) {
        let space = self.spaces.entry(window.space).or_default();
        space.has_past |= window.after_gap;
        if window.after_gap {
            space.pools = Pools::default();
        }
        let mut unmapped = 0;
        for mapping in window.mappings.iter().filter(|_| window.after_gap) {
            space.blocks.clear(unmapped..mapping.start, |block| block.kind != ObjectKind::Stack);
            unmapped = unmapped.max(mapping.end);
        }
        for mapping in &window.mappings {
            if let Some((module, bias)) = mapping.module {
                space.load(self.subject, &mut self.catalog, module, bias, window.after_gap);
            } else if mapping.name == b"[heap]" && !self.has_allocators {
                let range = mapping.start..mapping.end;
                space.add(&mut self.catalog, range, Description::Break, window.after_gap);
            }
        }
    }

    fn open_interval(&mut self, interval: &mut Interval) {
        let batch = &*interval.batch;
        let Range { start: mut done, end } = interval.accesses.clone();
        let mut lives = Vec::new();
        self.guesses.0.resize(self.subject.program.site_count(), 0);
        loop {
            let next = self.next(batch, |next| next.mark <= interval.marks.end);
            let space = self.spaces.entry(batch.space).or_default();
            lives.extend(
                space.blocks.news.drain(..).map(|life| Life { access: done as u32, ..life }),
            );
            let until = next.as_ref().map_or(end, |next| (next.access as usize).clamp(done, end));
            place(space, &mut self.guesses.0, batch, std::mem::replace(&mut done, until)..until);
            let Some(next) = next else { break };
            self.apply(batch, next.change);
        }
        if !lives.is_empty() {
            interval.lives = lives.into();
            self.threads.entry(batch.thread).or_default().lives = interval.lives.clone();
        }
    }

    fn next(&mut self, batch: &Batch, is_due: impl FnOnce(&mut Placed) -> bool) -> Option<Placed> {
        self.threads.get_mut(&batch.thread)?.scan.changes.pop_front_if(is_due)
    }

    fn apply(&mut self, batch: &Batch, change: Change) {
        let space = self.spaces.entry(batch.space).or_default();
        let Change::Fork(pid) = change else {
            let thread = self.threads.entry(batch.thread).or_default();
            let frees = self.has_threads && matches!(change, Change::Free(_));
            space.apply(self.subject, &mut self.catalog, thread, change);
            if let Some(block) = thread.freed.filter(|block| frees && block.size >= FREED_SIZE) {
                space.freed.truncate(FREED_BLOCKS - 1);
                space.freed.push_front((batch.thread, block));
            }
            return;
        };
        if let Some(child) = self.forks.remove(&(batch.thread, pid)) {
            let copy = space.copy();
            self.spaces.entry(child).or_insert(copy);
        }
    }
}

#[inline(never)]
fn place(space: &mut Space, guesses: &mut [u32], batch: &Batch, range: Range<usize>) {
    let mut index = range.start;
    let accesses = &batch.accesses[..range.end];
    loop {
        let guess = space.blocks.guesser();
        let guessed = |access: &Access| guess(access.address, *guesses.get(access.site.index())?);
        index += batch.placements.fill(index, accesses[index..].iter().map_while(guessed));
        drop(guess);
        let Some(access) = accesses.get(index) else { return };
        let holds = |block: &LiveBlock| access.address.wrapping_sub(block.start) < block.size;
        let freed = || space.freed.iter().find(|(by, block)| *by != batch.thread && holds(block));
        let live = space.blocks.find(access.address, &mut guesses[access.site.index()]);
        match live.or_else(|| Some(&freed()?.1)) {
            Some(block) => batch.placements.set(index, block.object, access.address - block.start),
            None => batch.placements.set(index, ObjectKey::NONE, 0),
        }
        index += 1;
    }
}

fn block(catalog: &mut Known, range: Range<u64>, what: Description) -> LiveBlock {
    let is_divisible = match what {
        Description::Allocation { family, .. } => family == Family::Mmap,
        Description::Variable(..) => false,
        Description::Section(..) | Description::Stack(_) | Description::Break => true,
    };
    let start = range.start;
    let size = range.end - range.start;
    let object = catalog.key(what);
    LiveBlock { start, size, object, kind: what.kind(), is_divisible, filled: true, copied: 0 }
}

/// Whether an allocator has cut a block out of memory that the program gave it to manage.
fn is_host(host: &LiveBlock, block: &LiveBlock, is_pooled: bool) -> bool {
    host.size > block.size
        && match host.kind {
            ObjectKind::Stack => false,
            ObjectKind::Static => !host.is_divisible,
            // Else it may be one whose end has not been seen yet.
            ObjectKind::Heap => host.is_divisible || is_pooled,
        }
}

/// What the recorder saw the allocator do before a window.
fn inherited(
    contexts: &Contexts,
    segment: &Segment,
    heap: &HeapChanges,
) -> Result<Vec<Change>, TraceError> {
    let origins = contexts.of_return_addresses(segment, &heap.origins)?;
    let live = heap.live.iter().filter_map(|block| {
        let &(context, call) = origins.get(block.origin as usize)?;
        let description = Description::Allocation { context, call, family: Family::Unknown };
        Some(Change::Inherit(block.address..block.address.saturating_add(block.size), description))
    });
    Ok(heap.freed.iter().map(|&address| Change::Free(address)).chain(live).collect())
}

impl Space {
    fn copy(&self) -> Self {
        let modules = self.modules.clone();
        let thread_locals = self.thread_locals.clone();
        Self {
            blocks: self.blocks.copy(),
            pools: self.pools.clone(),
            modules,
            thread_locals,
            has_past: self.has_past,
            ..Self::default()
        }
    }

    fn apply(&mut self, subject: &Subject, catalog: &mut Known, by: &mut Thread, change: Change) {
        match change {
            Change::Map(range, stack @ Description::Stack(_)) => {
                // The child of `fork` or `vfork` goes on with its parent's stack.
                if self.blocks.starting_at(range.start).is_none_or(|b| b.kind != ObjectKind::Stack)
                {
                    by.own.push(range.start);
                    self.add(catalog, range, stack, self.has_past);
                }
            }
            Change::Map(range, description) => self.add(catalog, range, description, false),
            Change::Allocate(new, description) => {
                let block =
                    block(catalog, new.start..new.start.saturating_add(new.size), description);
                let old = by.freed.take().filter(|_| new.replaces.is_some());
                let copied = old.map_or(0, |old| old.size.min(block.size));
                let filled = new.is_zeroed || new.replaces.is_some();
                if new.replaces != Some(new.start) {
                    self.pools.set(new.start, new.pool);
                }
                self.blocks.hand_over(new.start, |host| is_host(host, &block, new.pool.is_some()));
                self.blocks.add(LiveBlock { filled, copied, ..block }, false);
            }
            Change::Inherit(range, description) => self.add(catalog, range, description, true),
            Change::Free(start) => by.freed = self.free(start),
            Change::EndPool(PoolEnd { pool, frees_blocks }) => {
                for start in self.pools.take(pool).into_iter().filter(|_| frees_blocks) {
                    self.free(start);
                }
            }
            Change::Keep(start) => {
                if let Some(block) = by.freed.take_if(|block| block.start == start) {
                    self.blocks.add(block, true);
                }
            }
            // The loader maps a module's data after its code.
            Change::Replace(range) => self.blocks.clear(range, |b| b.kind != ObjectKind::Static),
            Change::Unmap(range) => self.blocks.clear(range, |_| true),
            Change::Load(module, bias) => self.load(subject, catalog, module, bias, false),
            Change::ThreadPointer(0) | Change::Fork(_) => {}
            Change::ThreadPointer(pointer) => {
                let parts = self.thread_locals(subject);
                for part in parts.iter() {
                    let start = pointer.wrapping_add(part.offset);
                    if self.blocks.starting_at(start).is_none_or(|b| b.kind != ObjectKind::Static) {
                        by.own.push(start);
                        let range = start..start.saturating_add(part.size);
                        self.add(catalog, range, part.description, self.has_past);
                    }
                }
            }
            Change::Exit => by.own.drain(..).for_each(|start| _ = self.blocks.remove(start)),
        }
    }

    fn free(&mut self, start: u64) -> Option<LiveBlock> {
        let block = self.blocks.starting_at(start)?;
        (block.kind == ObjectKind::Heap && !block.is_divisible)
            .then(|| self.blocks.remove(start))?
    }

    fn add(&mut self, catalog: &mut Known, range: Range<u64>, what: Description, has_past: bool) {
        if !range.is_empty() {
            self.blocks.add(block(catalog, range, what), has_past);
        }
    }

    /// Adds a module's variables, unless they are there.
    fn load(&mut self, subject: &Subject, catalog: &mut Known, id: ModuleId, bias: u64, old: bool) {
        let blocks = &self.blocks;
        self.modules.retain(|&(.., first)| blocks.starting_at(first).is_some());
        let is_loaded = self.modules.iter().any(|module| (module.0, module.1) == (id, bias));
        if is_loaded || id.index() >= subject.trace.modules().len() {
            return;
        }
        let parts = images::statics(subject.trace, id);
        self.modules.extend(parts.first().map(|part| (id, bias, part.offset.wrapping_add(bias))));
        for part in parts {
            let start = part.offset.wrapping_add(bias);
            self.add(catalog, start..start.saturating_add(part.size), part.description, old);
        }
    }

    /// The executable lies lowest, and the loader maps each library below the one before.
    fn thread_locals(&mut self, subject: &Subject) -> Arc<[Part]> {
        let parts = self.thread_locals.get_or_insert_with(|| {
            let mut modules = self.modules.clone();
            modules.sort_by_key(|&(.., first)| first);
            modules.get_mut(1..).unwrap_or_default().reverse();
            images::thread_locals(subject.trace, modules.iter().map(|module| module.0)).into()
        });
        parts.clone()
    }
}
