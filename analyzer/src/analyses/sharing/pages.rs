//! Who touches each page first, and who uses it. Linux puts a page on its first toucher's NUMA node.

use std::{cmp::Reverse, collections::BTreeMap, ops::Range};

use rewake_formats::{
    syscalls::{self, Effect},
    trace::{SiteId, SpaceId, ThreadId},
};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::Found;
use crate::{
    analyses::Worker,
    events::{Batch, Event, Interval, ObjectKey, Slice, Step},
};

const PAGE_BITS: u32 = 12;
const ALL_PAGES: Range<u64> = 0..1 << (64 - PAGE_BITS);
const RECENT: usize = 1 << 12;

/// A thread, and its access or system call.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Toucher {
    pub site: SiteId,
    pub thread: ThreadId,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Figures {
    pub pages: i64,
    pub accesses: i64,
    pub remote: i64,
    pub avoidable: i64,
}

impl Figures {
    pub fn add(&mut self, other: Self) {
        self.pages += other.pages;
        self.accesses += other.accesses;
        self.remote += other.remote;
        self.avoidable += other.avoidable;
    }
}

/// A page's number, a thread and an object.
type Use = (u64, ThreadId, ObjectKey);

struct Page {
    /// None if it may have been touched in a gap.
    first: Option<Toucher>,
    /// That of the program's first access.
    object: ObjectKey,
    /// The threads and objects that have a count.
    users: Vec<(ThreadId, ObjectKey)>,
}

#[derive(Default)]
struct Space {
    pages: BTreeMap<u64, Page>,
    /// Pages that were placed by no access that we saw, but by the kernel's write or in a gap. The
    /// key is the end of a range, and the value its start and toucher. No two overlap.
    placed: BTreeMap<u64, (u64, Option<Toucher>)>,
}

impl Space {
    /// Notes the kernel's write to the pages that have no place yet.
    fn place(&mut self, pages: Range<u64>, toucher: Toucher) {
        let (mut gaps, mut from) = (Vec::new(), pages.start);
        let later = self.placed.range(pages.start + 1..);
        for (&end, &(start, _)) in later.take_while(|(_, placed)| placed.0 < pages.end) {
            gaps.push(std::mem::replace(&mut from, end)..start);
        }
        gaps.push(from..pages.end);
        let gaps = gaps.into_iter().filter(|gap| !gap.is_empty());
        self.placed.extend(gaps.map(|gap| (gap.end, (gap.start, Some(toucher)))));
    }

    fn unplace(&mut self, pages: &Range<u64>) {
        while let Some((&end, &(start, toucher))) = self.placed.range(pages.start + 1..).next()
            && start < pages.end
        {
            self.placed.remove(&end);
            self.placed.extend((start < pages.start).then_some((pages.start, (start, toucher))));
            self.placed.extend((end > pages.end).then_some((end, (pages.end, toucher))));
        }
    }
}

pub struct FirstTouches {
    /// Counts that are not yet in `counts`. A slot is empty if its count is 0.
    recent: Vec<(Use, u64)>,
    counts: FxHashMap<Use, u64>,
    spaces: BTreeMap<SpaceId, Space>,
    found: Found,
}

impl Default for FirstTouches {
    fn default() -> Self {
        let recent = vec![((0, ThreadId(0), ObjectKey::NONE), 0); RECENT];
        Self { recent, counts: <_>::default(), spaces: BTreeMap::new(), found: Found::default() }
    }
}

#[inline]
fn slot((page, thread, object): Use) -> usize {
    let mixed = page ^ u64::from(thread.0) << 36 ^ (object.index() as u64) << 24;
    (mixed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - RECENT.ilog2())) as usize
}

fn pages_of(bytes: Range<u64>) -> Option<Range<u64>> {
    (!bytes.is_empty()).then(|| bytes.start >> PAGE_BITS..bytes.end.div_ceil(1 << PAGE_BITS))
}

impl FirstTouches {
    #[inline]
    fn count(&mut self, batch: &Batch, index: usize, page: u64) {
        let key = (page, batch.thread, batch.object(index));
        match &mut self.recent[slot(key)] {
            (recent, count @ 1..) if *recent == key => *count += 1,
            _ => self.bring_in(key, batch.space, batch.accesses[index].site),
        }
    }

    #[inline(never)]
    fn bring_in(&mut self, key: Use, space: SpaceId, site: SiteId) {
        if let (old, count @ 1..) = std::mem::replace(&mut self.recent[slot(key)], (key, 1)) {
            *self.counts.entry(old).or_default() += count;
        }
        self.counts.entry(key).or_insert_with(|| {
            let ((number, thread, object), space) = (key, self.spaces.entry(space).or_default());
            let placed = space.placed.range(number + 1..).next().filter(|(_, p)| p.0 <= number);
            let first = placed.map_or(Some(Toucher { site, thread }), |(_, placed)| placed.1);
            let page = space.pages.entry(number).or_insert(Page { first, object, users: vec![] });
            page.users.push((thread, object));
            0
        });
    }

    /// Adds up the accesses to some pages, and forgets the pages.
    fn release(&mut self, space: SpaceId, pages: Range<u64>) {
        let space = self.spaces.entry(space).or_default();
        space.unplace(&pages);
        for (number, page) in space.pages.extract_if(pages, |_, _| true) {
            let mut threads = BTreeMap::<ThreadId, i64>::new();
            let mut take = |&(thread, object): &(ThreadId, ObjectKey)| {
                let key = (number, thread, object);
                let recent = Some(&mut self.recent[slot(key)]).filter(|recent| recent.0 == key);
                let recent = recent.map_or(0, |recent| std::mem::take(&mut recent.1));
                let count = (self.counts.remove(&key).unwrap_or(0) + recent) as i64;
                *threads.entry(thread).or_default() += count;
                (thread, object, count)
            };
            let counts: Vec<_> = page.users.iter().map(&mut take).collect();
            let home = page.first.map(|first| first.thread);
            let rank =
                |&(thread, count): &(ThreadId, i64)| (count, Some(thread) == home, Reverse(thread));
            let best = threads.into_iter().max_by_key(rank).map(|(thread, _)| thread);
            self.found.pages.entry((page.object, page.first)).or_default().pages += 1;
            for (thread, object, accesses) in counts {
                let [local, ideal] = [home, best].map(|t| i64::from(t == Some(thread)) * accesses);
                let figures = Figures {
                    pages: 0,
                    accesses,
                    remote: accesses - local,
                    avoidable: ideal - local,
                };
                self.found.pages.entry((object, page.first)).or_default().add(figures);
            }
        }
    }

    fn follow_kernel(&mut self, interval: &Interval) {
        let Batch { space, thread, .. } = *interval.batch;
        for mark in interval.marks() {
            if let Some(pages) = mark.event.remapped().and_then(pages_of) {
                self.release(space, pages);
            }
            let Event::Syscall(call) = &mark.event else { continue };
            for effect in syscalls::effects(call.number, &call.arguments, call.result) {
                if let Effect::Overwrites(bytes) = effect
                    && let Some(pages) = pages_of(bytes)
                {
                    let toucher = Toucher { site: call.site, thread };
                    self.spaces.entry(space).or_default().place(pages, toucher);
                }
            }
        }
    }
}

impl Worker<Slice, Found> for FirstTouches {
    fn feed(&mut self, slice: &Slice) {
        for step in &slice.steps {
            match step {
                Step::Window(window) => {
                    self.release(window.space, ALL_PAGES);
                    let unknown = window.after_gap.then_some((ALL_PAGES.end, (0, None)));
                    self.spaces.entry(window.space).or_default().placed.extend(unknown);
                }
                Step::Open(interval) => self.follow_kernel(interval),
                Step::Runs(runs) => {
                    for &run in &slice.runs[runs.clone()] {
                        let (batch, accesses) = slice.accesses(run);
                        for (index, access) in (run.start as usize..).zip(accesses) {
                            access.lines(PAGE_BITS).for_each(|page| self.count(batch, index, page));
                        }
                    }
                }
                Step::SpaceEnd(space) => {
                    self.release(*space, ALL_PAGES);
                    self.spaces.remove(space);
                }
                _ => {}
            }
        }
    }

    fn finish(mut self: Box<Self>) -> Found {
        for space in Vec::from_iter(self.spaces.keys().copied()) {
            self.release(space, ALL_PAGES);
        }
        self.found
    }
}
