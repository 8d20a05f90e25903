//! Redundant loads: a thread loads what it last loaded from the same bytes. This is the worker's part.
//!
//! A stretch of loads first goes through the shadow, with no branch on what is found there, so that
//! its cache misses overlap. Then the repeats get their scopes and are counted, and the loads of bytes
//! that are new to the worker go to the owners.

use std::ops::Range;

use rewake_formats::trace::{SpaceId, ThreadId, Trace};
use rustc_hash::FxHashMap;

use super::{
    counters::Counters,
    loaded::{Loader, Page},
    log::{FirstLoad, Log, Op, Post},
    loops::Loops,
    matching::{Load, Matcher, Repeat},
    nest::{LATE, Nest},
    nests::{Nests, new_nest},
};
use crate::{
    analyses::redundancy::{parts::STRETCH, pieces::Piece, room::Room},
    engine::Start,
    events::{Access, Batch, Carried},
    facts::tolerance::Tolerance,
    host,
    maps::pages::{self, PAGE, Pages},
};

/// The part of a task's room that is for loads.
const ROOM_SHARE: u64 = 4;

pub struct Repeats<'a> {
    trace: &'a Trace,
    loops: &'a Loops,
    spaces: FxHashMap<SpaceId, FxHashMap<ThreadId, Thread<'a>>>,
    matcher: Matcher<'a>,
    room: Room<ThreadId>,
    found: Box<[Found; STRETCH]>,
    post: Post,
}

struct Thread<'a> {
    /// Its busy pages.
    shadow: Pages<Page>,
    nest: Nest<'a>,
}

/// A repeat, or a load that the worker cannot judge.
#[derive(Clone, Copy, Default)]
struct Found {
    /// Among the batch's accesses.
    index: u32,
    verdict: Verdict,
    /// What last loaded a repeat's first byte.
    earlier: Loader,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Verdict {
    #[default]
    Same,
    Near,
    /// The owner must judge it, and will get it again with its page.
    Kept,
    /// The owner must judge it and note it.
    Passed,
}

impl<'a> Repeats<'a> {
    pub fn new(nests: &Nests<'a>, tolerance: &'a Tolerance, start: &Start) -> Self {
        let mut repeats = Self {
            trace: nests.trace,
            loops: nests.loops,
            spaces: FxHashMap::default(),
            matcher: Matcher::new(tolerance),
            room: Room::new(start.room / ROOM_SHARE),
            found: Box::new([Found::default(); _]),
            post: Post::default(),
        };
        for carried in start.carried.iter() {
            let Some(mut nest) = nests.threads.get(&carried.thread).cloned() else { continue };
            nest.advance(carried.unclosed() as u32);
            nest.renumber();
            let threads = repeats.spaces.entry(carried.batch().space).or_default();
            threads.insert(carried.thread, Thread { shadow: Pages::default(), nest });
        }
        repeats
    }

    /// Starts on a thread's next batch.
    pub fn begin(&mut self, batch: &Batch) {
        let new = || Thread {
            shadow: Pages::default(),
            nest: new_nest(self.trace, self.loops, batch.thread),
        };
        let thread =
            self.spaces.entry(batch.space).or_default().entry(batch.thread).or_insert_with(new);
        thread.nest.begin(batch);
        if thread.nest.start() > LATE {
            thread.end_lap(batch.thread, &mut self.room, &mut self.post);
        }
    }

    /// Goes to where the next worker would start, in case this one ends here.
    pub fn cut(&mut self, all: &[Carried]) {
        for carried in all {
            let threads = self.spaces.get_mut(&carried.batch().space);
            if let Some(thread) = threads.and_then(|threads| threads.get_mut(&carried.thread)) {
                thread.nest.advance(carried.unclosed() as u32);
            }
        }
    }

    /// Takes a stretch of the batch's loads.
    pub fn load(&mut self, batch: &Batch, mut loads: &[u32], counters: &mut Counters) {
        self.make_room();
        let threads = self.spaces.get_mut(&batch.space);
        let thread = threads.and_then(|threads| threads.get_mut(&batch.thread));
        let Thread { shadow, nest } = thread.expect("its batch has begun");
        let Self { matcher, room, found, post, .. } = self;
        prefetch_loads(shadow, batch, loads);
        let mut pass = Pass { batch, shadow, start: nest.start(), matcher, room };
        loop {
            let (done, count) = find_repeats(&mut pass, loads, found);
            settle_repeats(batch, &found[..count], nest, counters, post);
            let [mixed, later @ ..] = &loads[done..] else { return };
            pass.take_mixed(*mixed, post);
            nest.advance(*mixed);
            send_load(batch, *mixed, false, nest, post);
            loads = later;
        }
    }

    fn make_room(&mut self) {
        while let Some((id, number)) = self.room.next_to_go() {
            let threads = self.spaces.get_mut(&self.trace.threads()[id.index()].start.space);
            let thread = threads.and_then(|threads| threads.get_mut(&id));
            if let Some(page) = thread.and_then(|thread| thread.shadow.take(number)) {
                self.room.release(&*page);
                self.post.page(id, number, page);
            }
        }
    }

    /// Notes that the block that had these bytes has ended.
    pub fn retire(&mut self, space: SpaceId, bytes: Range<u64>) {
        for thread in self.spaces.get_mut(&space).into_iter().flat_map(FxHashMap::values_mut) {
            thread.shadow.visit(pages::numbers(&bytes), |number, page| {
                page.retire(number * PAGE, &bytes, &mut self.room.meter);
            });
        }
        self.post.spread(bytes.clone(), Op::Retire(space, bytes));
    }

    pub fn unmap(&mut self, space: SpaceId, bytes: Range<u64>) {
        let numbers = pages::numbers(&bytes);
        for thread in self.spaces.get_mut(&space).into_iter().flat_map(FxHashMap::values_mut) {
            thread.shadow.drain(numbers.clone(), |_, page| self.room.release(&*page));
        }
        self.post.spread(numbers.start * PAGE..bytes.end, Op::Unmap(space, numbers));
    }

    pub fn end(&mut self, thread: ThreadId) {
        let space = self.trace.threads()[thread.index()].start.space;
        let threads = self.spaces.entry(space).or_default();
        if let Some(mut ended) = threads.remove(&thread) {
            ended.shadow.drain(pages::ALL, |_, page| self.room.release(&*page));
        }
        if threads.is_empty() {
            self.spaces.remove(&space);
        }
        self.post.spread(0..u64::MAX, Op::End(thread));
    }

    /// The bytes that wait to be sent.
    pub fn logged(&self) -> usize {
        self.post.size()
    }

    pub fn take_log(&mut self, owner: usize) -> Log {
        self.post.take(owner)
    }

    /// Logs all that the owners lack.
    pub fn finish(&mut self) {
        for (&id, thread) in self.spaces.values_mut().flatten() {
            thread.end_lap(id, &mut self.room, &mut self.post);
        }
    }
}

impl Thread<'_> {
    /// Hands in its pages, and starts its times anew.
    fn end_lap(&mut self, id: ThreadId, room: &mut Room<ThreadId>, post: &mut Post) {
        self.shadow.drain(pages::ALL, |number, page| {
            room.release(&*page);
            post.page(id, number, page);
        });
        let end = self.nest.end();
        post.lap(id, &self.nest.renumber(), end);
    }
}

/// Takes a stretch of one thread's loads through its shadow.
struct Pass<'p, 'a> {
    batch: &'p Batch,
    shadow: &'p mut Pages<Page>,
    /// The time of the batch's first access.
    start: u32,
    matcher: &'p mut Matcher<'a>,
    room: &'p mut Room<ThreadId>,
}

/// What a worker knows of a load's bytes.
#[derive(Default)]
struct Knowledge {
    has_old: bool,
    has_new: bool,
    lacks_page: bool,
}

impl Pass<'_, '_> {
    /// Notes loads in the shadow, up to one with both old and new bytes. Says how many it took, and
    /// how many of those are in `found`.
    #[inline(always)]
    fn find(&mut self, loads: &[u32], found: &mut [Found; STRETCH]) -> (usize, usize) {
        let is_exact = self.matcher.tolerance.is_exact();
        let mut done = 0;
        let mut count = 0;
        loop {
            if is_exact {
                let taken;
                (taken, count) =
                    find_fitting(self.shadow, self.batch, &loads[done..], self.start, found, count);
                done += taken;
            }
            let Some(&index) = loads.get(done) else { break };
            let mut buffer = [0; 8];
            let load = self.load(index, &mut buffer);
            let Knowledge { has_old, has_new, lacks_page } = self.knowledge(&load);
            let is_in_one_page = load.address % PAGE + load.bytes.len() as u64 <= PAGE;
            let (verdict, earlier) = if has_old && has_new {
                break;
            } else if has_new && is_in_one_page {
                if let Some(page) = self.shadow.get(load.address / PAGE) {
                    page.note(load.address, load.bytes, load.loader, &mut self.room.meter);
                }
                let verdict = if is_exact && !lacks_page { Verdict::Kept } else { Verdict::Passed };
                (Some(verdict), Loader::default())
            } else {
                match self.matcher.exchange(self.shadow, load, &mut self.room.meter) {
                    Some(Repeat { earlier, is_near: false }) => (Some(Verdict::Same), earlier),
                    Some(Repeat { earlier, is_near: true }) => (Some(Verdict::Near), earlier),
                    None => (has_new.then_some(Verdict::Passed), Loader::default()),
                }
            };
            found[count % STRETCH] = Found { index, verdict: verdict.unwrap_or_default(), earlier };
            count += usize::from(verdict.is_some());
            done += 1;
        }
        (done, count)
    }

    #[inline(always)]
    fn load<'b>(&self, index: u32, buffer: &'b mut [u8; 8]) -> Load<'b>
    where
        Self: 'b,
    {
        let access = &self.batch.accesses[index as usize];
        Load {
            address: access.address,
            bytes: self.batch.old_bytes(access, buffer),
            site: access.site,
            loader: Loader::new(self.batch.points[index as usize], self.start + index),
        }
    }

    /// Also takes in the load's pages, if those are now busy.
    #[inline(always)]
    fn knowledge(&mut self, load: &Load) -> Knowledge {
        let mut knowledge = Knowledge::default();
        for piece in Piece::all(load.address, load.bytes.len() as u64) {
            if self.shadow.get(piece.page()).is_none() {
                self.consider(piece.page());
            }
            let known = self.shadow.get(piece.page()).map(|page| page.known(piece));
            knowledge.has_old |= known.unwrap_or(0) != 0;
            knowledge.has_new |= known != Some(piece.mask());
            knowledge.lacks_page |= known.is_none();
        }
        knowledge
    }

    #[inline(never)]
    fn consider(&mut self, number: u64) {
        let last_word = Piece { address: PAGE - 8, size: 8 };
        let before = self.shadow.peek_recent(number.wrapping_sub(1));
        let is_swept = before.is_some_and(|page| page.known(last_word) != 0);
        if is_swept || self.room.touch(self.batch.thread.0, number) {
            let page = Box::<Page>::default();
            self.room.admit(self.batch.thread, number, &*page);
            self.shadow.put(number, page);
        }
    }

    /// Notes a load with both old and new bytes. The owner judges it, and must first hear of the old ones.
    #[inline(never)]
    fn take_mixed(&mut self, index: u32, post: &mut Post) {
        let mut buffer = [0; 8];
        let load = self.load(index, &mut buffer);
        for piece in Piece::all(load.address, load.bytes.len() as u64) {
            if let Some(page) = self.shadow.get(piece.page()) {
                page.remnants(piece, |remnant| post.restore(self.batch.thread, remnant));
            }
        }
        self.matcher.exchange(self.shadow, load, &mut self.room.meter);
    }
}

/// Asks for the cache lines of the shadow that some loads will need. In so short a loop, many more misses overlap.
#[inline(never)]
fn prefetch_loads(shadow: &Pages<Page>, batch: &Batch, loads: &[u32]) {
    for &index in loads {
        let address = batch.accesses[index as usize].address;
        shadow.peek_recent(address / PAGE).into_iter().for_each(|page| page.prefetch(address));
    }
}

host::tuned! {
    fn find_repeats(pass: &mut Pass, loads: &[u32], found: &mut [Found; STRETCH]) -> (usize, usize) {
        pass.find(loads, found)
    }
}

host::tuned! {
    /// Takes the usual loads: those in the shape of the last, in pages that are at hand. Says how many it
    /// took, and what `count`, the length of `found`, has become.
    fn find_fitting(
        shadow: &mut Pages<Page>,
        batch: &Batch,
        loads: &[u32],
        start: u32,
        found: &mut [Found; STRETCH],
        count: usize,
    ) -> (usize, usize) {
        let points = &batch.points[..batch.accesses.len()];
        let mut count = count;
        let mut left = loads;
        while let [index, later @ ..] = left {
            let index = *index;
            let Access { address, old, size, .. } = batch.accesses[index as usize];
            let loader = Loader::new(points[index as usize], start + index);
            let Some(page) = shadow.recent(address / PAGE) else { break };
            let exchanged = if usize::from(size) <= Access::NARROW {
                page.exchange_narrow(address, size.into(), old, loader)
            } else {
                page.exchange_vector(address, &batch.wide[old as usize..][..size.into()], loader)
            };
            let Some((is_same, earlier)) = exchanged else { break };
            found[count % STRETCH] = Found { index, verdict: Verdict::Same, earlier };
            count += usize::from(is_same);
            left = later;
        }
        (loads.len() - left.len(), count)
    }
}

host::tuned! {
    /// Counts the repeats, and sends the other loads that were found.
    fn settle_repeats(
        batch: &Batch,
        found: &[Found],
        nest: &mut Nest,
        counters: &mut Counters,
        post: &mut Post,
    ) {
        let points = &batch.points[..batch.accesses.len()];
        for &Found { index, verdict, earlier } in found {
            nest.advance(index);
            if matches!(verdict, Verdict::Kept | Verdict::Passed) {
                send_load(batch, index, verdict == Verdict::Kept, nest, post);
                continue;
            }
            let index = index as usize;
            let access = &batch.accesses[index];
            let point = points[index];
            let repeat = Repeat { earlier, is_near: verdict == Verdict::Near };
            counters.add_repeat(point, (access.size, batch.object(index)), repeat, #[inline(always)] |guess| {
                nest.relate(access.address, earlier.time(), guess)
            });
        }
    }
}

host::tuned! {
    fn send_load(batch: &Batch, index: u32, is_kept: bool, nest: &Nest, post: &mut Post) {
        let access = &batch.accesses[index as usize];
        let open = nest.open();
        let load = FirstLoad {
            address: access.address,
            size: access.size,
            site: access.site,
            loader: Loader::new(batch.points[index as usize], nest.start() + index),
            object: batch.object(index as usize),
            iterated: open.last().map_or(0, |last| last.iterated),
            frame: nest.frame_of(access.address),
            is_kept,
        };
        post.load(batch.thread, load, batch.old_bytes(access, &mut [0; 8]), open);
    }
}
