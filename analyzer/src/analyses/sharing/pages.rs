//! Who touches each page first, and who uses it. Linux puts a page on its first toucher's NUMA node.

use std::{cmp::Reverse, collections::BTreeMap, io, ops::Range};

use rewake_formats::trace::{SiteId, SpaceId, ThreadId};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{
    Found,
    mail::{Mail, PAGE_GRAIN},
    ranges::Ranges,
};
use crate::{
    events::{Batch, ObjectKey, Run, Steps},
    maps::{
        BoundedRecords, Spillable,
        pages::{Inline, SmallPages},
    },
    shared_memory::SharedMemory,
};

const PAGE_BITS: u32 = 12;
const ALL_PAGES: Range<u64> = 0..1 << (64 - PAGE_BITS);
/// About what a worker keeps for each edge that is not complete.
const OPEN_EDGE_SIZE: u64 = 128;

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

/// What a worker tells the owner of some pages.
#[derive(Clone, Serialize, Deserialize)]
pub enum Edge {
    /// A thread's accesses to an object in a page. It stands at the time of the first.
    Use {
        space: SpaceId,
        page: u64,
        first: Toucher,
        object: ObjectKey,
        count: u64,
    },
    Range(SpaceId, Range<u64>, Fate),
}

/// What happens to a range of pages.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Fate {
    Forgotten,
    /// As in [`Space::placed`].
    Placed(Option<Toucher>),
    /// As in [`Space::in_doubt`].
    InDoubt(ThreadId),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
struct User {
    thread: ThreadId,
    object: ObjectKey,
}

/// A page, as its user's process numbers it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Use {
    page: u64,
    user: User,
}

/// A worker's part: it counts the uses of pages.
pub struct Counter {
    /// The edges since mappings last changed, in order, and the index of each use among them.
    edges: Vec<Edge>,
    uses: FxHashMap<Use, u32>,
    /// By thread and page: the object that it last accessed there, and the index of that use.
    latest: Vec<SmallPages<(ObjectKey, u32)>>,
    room: u64,
}

impl Counter {
    /// It keeps about `room` bytes.
    pub fn new(room: u64) -> Self {
        Self { edges: Vec::new(), uses: FxHashMap::default(), latest: Vec::new(), room }
    }

    #[inline(never)]
    pub fn count(&mut self, steps: &Steps, runs: &[Run], memory: &SharedMemory) {
        for &run in runs {
            let (batch, accesses) = steps.accesses(run);
            let thread = batch.thread;
            if thread.index() >= self.latest.len() {
                self.latest.resize_with(thread.index() + 1, SmallPages::default);
            }
            for (index, access) in (run.start as usize..).zip(accesses) {
                let user = User { thread, object: batch.object(index) };
                access.lines(PAGE_BITS).for_each(|page| {
                    let edge = match self.latest[thread.index()].get(page) {
                        Some(&mut (object, edge)) if object == user.object => edge,
                        _ => self.find(Use { page, user }, batch, access.site, memory),
                    };
                    if let Edge::Use { count, .. } = &mut self.edges[edge as usize] {
                        *count += 1;
                    }
                });
            }
        }
    }

    /// The index of a use's edge.
    #[inline(never)]
    fn find(&mut self, key: Use, batch: &Batch, site: SiteId, memory: &SharedMemory) -> u32 {
        let User { thread, object } = key.user;
        let edge = *self.uses.entry(key).or_insert_with(|| {
            let (space, address) = memory.locate(batch.space, key.page << PAGE_BITS);
            let page = address >> PAGE_BITS;
            let first = Toucher { site, thread };
            self.edges.push(Edge::Use { space, page, first, object, count: 0 });
            self.edges.len() as u32 - 1
        });
        let latest = (object, edge);
        *self.latest[thread.index()].get_or_insert_with(key.page, || Inline(latest)) = latest;
        edge
    }

    /// Notes what happens to the pages of some bytes.
    pub fn note(&mut self, space: SpaceId, bytes: Range<u64>, fate: Fate, mail: &mut Mail) {
        if bytes.is_empty() {
            return;
        }
        let pages = bytes.start >> PAGE_BITS..bytes.end.div_ceil(1 << PAGE_BITS);
        self.edges.push(Edge::Range(space, pages, fate));
        if matches!(fate, Fate::Forgotten) {
            self.hand_over(mail);
        }
    }

    pub fn is_full(&self) -> bool {
        self.edges.len() as u64 * OPEN_EDGE_SIZE > self.room
    }

    /// Sends all that it has. Later accesses make new edges.
    pub fn hand_over(&mut self, mail: &mut Mail) {
        self.latest.clear();
        self.uses = FxHashMap::default();
        for edge in self.edges.drain(..) {
            match &edge {
                &Edge::Use { page, .. } => mail.for_page(page, edge),
                Edge::Range(_, pages, _) => mail.for_pages(pages.clone(), &edge),
            }
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Page {
    /// None if it may have been touched in a gap, or from outside.
    first: Option<Toucher>,
    /// That of the program's first access.
    object: ObjectKey,
    /// Each user's accesses, by rising user.
    counts: Vec<(User, i64)>,
}

impl Spillable for Page {
    fn size(&self) -> usize {
        size_of::<Self>() + size_of_val(&self.counts[..])
    }
}

impl Page {
    fn count(&mut self, user: User, accesses: i64) {
        match self.counts.binary_search_by_key(&user, |&(user, _)| user) {
            Ok(index) => self.counts[index].1 += accesses,
            Err(index) => self.counts.insert(index, (user, accesses)),
        }
    }

    fn add_up(self, found: &mut Found) {
        let home = self.first.map(|first| first.thread);
        let by_thread = self.counts.chunk_by(|a, b| a.0.thread == b.0.thread);
        let best = by_thread.map(|counts| {
            let thread = counts[0].0.thread;
            let accesses: i64 = counts.iter().map(|(_, count)| count).sum();
            (accesses, Some(thread) == home, Reverse(thread))
        });
        let best = best.max().map(|(.., Reverse(thread))| thread);
        found.pages.entry((self.object, self.first)).or_default().pages += 1;
        for (User { thread, object }, accesses) in self.counts {
            let [local, ideal] = [home, best].map(|t| i64::from(t == Some(thread)) * accesses);
            let figures =
                Figures { pages: 0, accesses, remote: accesses - local, avoidable: ideal - local };
            found.pages.entry((object, self.first)).or_default().add(figures);
        }
    }
}

#[derive(Default)]
struct Space {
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

/// An owner's part: it adds up a page when that is forgotten.
pub struct FirstTouches {
    spaces: BTreeMap<SpaceId, Space>,
    pages: BoundedRecords<SpaceId, Page>,
}

impl FirstTouches {
    /// It keeps about `room` bytes in memory, if that is given.
    pub fn new(room: Option<u64>) -> Self {
        Self { spaces: BTreeMap::new(), pages: BoundedRecords::new(room, PAGE_GRAIN) }
    }

    pub fn join(&mut self, edge: Edge, found: &mut Found) -> io::Result<()> {
        match edge {
            Edge::Use { space: id, page, first: seen, object, count } => {
                let space = self.spaces.entry(id).or_default();
                let new = || Page {
                    first: space.first(page, seen),
                    object,
                    counts: Vec::with_capacity(1),
                };
                let user = User { thread: seen.thread, object };
                self.pages.update(id, page, new, |page| page.count(user, count as i64))?;
            }
            Edge::Range(id, pages, fate) => {
                let space = self.spaces.entry(id).or_default();
                match fate {
                    Fate::Placed(first) => space.placed.fill(pages, first),
                    Fate::InDoubt(thread) => space.in_doubt.fill(pages, thread),
                    Fate::Forgotten => {
                        space.placed.clear(&pages);
                        space.in_doubt.clear(&pages);
                        if pages == ALL_PAGES {
                            self.spaces.remove(&id);
                        }
                        self.pages.drain(id, pages, |page| page.add_up(found))?;
                    }
                }
            }
        }
        Ok(())
    }

    pub fn finish(mut self, mut found: Found) -> io::Result<Found> {
        for &id in self.spaces.keys() {
            self.pages.drain(id, ALL_PAGES, |page| page.add_up(&mut found))?;
        }
        Ok(found)
    }
}
