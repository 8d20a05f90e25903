//! Who touches each page first, and who uses it. Linux puts a page on its first toucher's NUMA node.

use std::{cmp::Reverse, collections::BTreeMap, ops::Range};

use rewake_formats::{
    syscalls::Effect,
    trace::{SiteId, SpaceId, ThreadId},
};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::Found;
use crate::{
    engine::Observer,
    events::{Batch, Interval, ObjectKey, Step, Steps},
    outside::{Agent, Follower},
    subject::Subject,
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
    /// None if it may have been touched in a gap, or from outside.
    first: Option<Toucher>,
    /// That of the program's first access.
    object: ObjectKey,
    /// The threads and objects that have a count.
    users: Vec<(ThreadId, ObjectKey)>,
}

#[derive(Default)]
struct Space {
    pages: BTreeMap<u64, Page>,
    /// Pages that were placed by no access that we saw, but by the kernel's write or in a gap.
    placed: Ranges<Option<Toucher>>,
    /// Pages that may have been written for a thread. That changes nothing if it is their first anyway.
    in_doubt: Ranges<ThreadId>,
}

impl Space {
    /// Who placed a page, given who accesses it first.
    fn first(&self, page: u64, seen: Toucher) -> Option<Toucher> {
        let first = self.placed.get(page).unwrap_or(Some(seen))?;
        self.in_doubt.get(page).is_none_or(|thread| thread == first.thread).then_some(first)
    }
}

/// Ranges of pages, of which no two overlap. The key is a range's end, and the value has its start.
struct Ranges<T>(BTreeMap<u64, (u64, T)>);

impl<T> Default for Ranges<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Copy> Ranges<T> {
    fn get(&self, page: u64) -> Option<T> {
        let (_, &(start, value)) = self.0.range(page + 1..).next()?;
        (start <= page).then_some(value)
    }

    /// Gives a value to the pages that have none yet.
    fn fill(&mut self, pages: Range<u64>, value: T) {
        let (mut gaps, mut from) = (Vec::new(), pages.start);
        let later = self.0.range(pages.start + 1..);
        for (&end, &(start, _)) in later.take_while(|(_, range)| range.0 < pages.end) {
            gaps.push(std::mem::replace(&mut from, end)..start);
        }
        gaps.push(from..pages.end);
        let gaps = gaps.into_iter().filter(|gap| !gap.is_empty());
        self.0.extend(gaps.map(|gap| (gap.end, (gap.start, value))));
    }

    fn clear(&mut self, pages: &Range<u64>) {
        while let Some((&end, &(start, value))) = self.0.range(pages.start + 1..).next()
            && start < pages.end
        {
            self.0.remove(&end);
            self.0.extend((start < pages.start).then_some((pages.start, (start, value))));
            self.0.extend((end > pages.end).then_some((end, (pages.end, value))));
        }
    }
}

pub struct FirstTouches<'a> {
    /// Counts that are not yet in `counts`. A slot is empty if its count is 0.
    recent: Vec<(Use, u64)>,
    counts: FxHashMap<Use, u64>,
    spaces: BTreeMap<SpaceId, Space>,
    found: Found,
    follower: Follower<'a>,
}

#[inline]
fn slot((page, thread, object): Use) -> usize {
    let mixed = page ^ u64::from(thread.0) << 36 ^ (object.index() as u64) << 24;
    (mixed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - RECENT.ilog2())) as usize
}

fn pages_of(bytes: Range<u64>) -> Option<Range<u64>> {
    (!bytes.is_empty()).then(|| bytes.start >> PAGE_BITS..bytes.end.div_ceil(1 << PAGE_BITS))
}

impl<'a> FirstTouches<'a> {
    pub fn new(subject: &Subject<'a>) -> Self {
        Self {
            recent: vec![((0, ThreadId(0), ObjectKey::NONE), 0); RECENT],
            counts: FxHashMap::default(),
            spaces: BTreeMap::new(),
            found: Found::default(),
            follower: Follower::new(subject.trace, subject.program, subject.has_values),
        }
    }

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
            let first = space.first(number, Toucher { site, thread });
            let page = space.pages.entry(number).or_insert(Page { first, object, users: vec![] });
            page.users.push((thread, object));
            0
        });
    }

    /// Adds up the accesses to some pages, and forgets the pages.
    fn release(&mut self, space: SpaceId, pages: Range<u64>) {
        let space = self.spaces.entry(space).or_default();
        space.placed.clear(&pages);
        space.in_doubt.clear(&pages);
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

    fn follow_outside(&mut self, interval: &Interval) {
        let Batch { space, thread, .. } = *interval.batch;
        let mut touches = self.follower.interval(interval).into_iter().peekable();
        for mark in interval.marks.start..=interval.marks.end {
            let event = interval.marks().get(mark - interval.marks.start).map(|mark| &mark.event);
            if let Some(pages) = event.and_then(|event| event.remapped()).and_then(pages_of) {
                self.release(space, pages);
            }
            while let Some(touch) = touches.next_if(|touch| touch.mark <= mark) {
                let Some(pages) = pages_of(touch.effect.range()) else { continue };
                let Some(space) = self.spaces.get_mut(&touch.space) else { continue };
                match (touch.effect, touch.by) {
                    (Effect::Overwrites(_), Agent::Syscall(site)) => {
                        space.placed.fill(pages, Some(Toucher { site, thread }));
                    }
                    (effect, _) if effect.writes() => space.in_doubt.fill(pages, thread),
                    _ => {}
                }
            }
        }
    }
}

impl Observer<Found> for FirstTouches<'_> {
    fn feed(&mut self, slice: &Steps) {
        for step in &slice.steps {
            match step {
                Step::Window(window) => {
                    self.release(window.space, ALL_PAGES);
                    self.follower.open_window(window);
                    if window.after_gap {
                        self.spaces.entry(window.space).or_default().placed.fill(ALL_PAGES, None);
                    }
                }
                Step::Open(interval) => self.follow_outside(interval),
                Step::ThreadEnd(thread) => self.follower.end_thread(*thread),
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
                    self.follower.end_space(*space);
                }
                Step::Close(_) | Step::Cut(_) => {}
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
