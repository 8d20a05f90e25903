//! Redundant loads: a thread loads what it last loaded from the same bytes. This is the worker's part.
//!
//! A stretch of loads first goes through the shadow, with no branch on what is found there, so that
//! its cache misses overlap. Then the repeats get their scopes and are counted, and the loads of bytes
//! that are new to the worker go to the owners.

use std::{mem::take, ops::Range};

use rewake_formats::trace::{SpaceId, ThreadId, Trace};
use rustc_hash::FxHashMap;

use super::{
    Load,
    loaded::{self, Knowledge, Loader, Page},
    log::{FirstLoad, Log, Op, Post},
    loops::Loops,
    matching::{Match, Matcher, Repeat, is_whole_words},
    nest::{LATE, Nest},
    nests::{Nests, new_nest},
};
use crate::{
    analyses::redundancy::{
        findings::{Findings, Tally, Traits},
        parts::STRETCH,
        room::Heat,
    },
    engine::Start,
    events::{Access, Batch, Carried},
    facts::tolerance::Tolerance,
    host,
    maps::pages::{self, PAGE, Pages},
};

/// The part of a task's room that is for loads.
const ROOM_SHARE: u64 = 2;

pub struct Repeats<'a> {
    trace: &'a Trace,
    loops: &'a Loops,
    spaces: FxHashMap<SpaceId, FxHashMap<ThreadId, Thread<'a>>>,
    matcher: Matcher<'a>,
    heat: Heat,
    found: Box<[Found; STRETCH]>,
    tally: Tally,
    post: Post,
}

struct Thread<'a> {
    /// Its busy pages. None until it loads, since many threads may sleep through a slice.
    shadow: Option<Pages<Page>>,
    nest: Nest<'a>,
}

/// A repeat, or a load that the worker cannot judge.
#[derive(Clone, Copy, Default)]
struct Found {
    /// Its index in the stretch.
    load: u32,
    /// None if the owner must judge it.
    earlier: Loader,
    traits: u8,
}

impl<'a> Repeats<'a> {
    pub fn new(nests: &Nests<'a>, tolerance: &'a Tolerance, start: &Start) -> Self {
        let mut repeats = Self {
            trace: nests.trace,
            loops: nests.loops,
            spaces: FxHashMap::default(),
            matcher: Matcher::new(start.room / ROOM_SHARE, tolerance),
            heat: Heat::default(),
            found: Box::new([Found::default(); _]),
            tally: Tally::default(),
            post: Post::default(),
        };
        for carried in start.carried.iter() {
            let Some(mut nest) = nests.threads.get(&carried.thread).cloned() else { continue };
            nest.advance(carried.unclosed() as u32);
            nest.renumber();
            let threads = repeats.spaces.entry(carried.batch().space).or_default();
            threads.insert(carried.thread, Thread { shadow: None, nest });
        }
        repeats
    }

    /// Starts on a thread's next batch.
    pub fn begin(&mut self, batch: &Batch) {
        let new = || Thread { shadow: None, nest: new_nest(self.trace, self.loops, batch.thread) };
        let thread =
            self.spaces.entry(batch.space).or_default().entry(batch.thread).or_insert_with(new);
        thread.nest.begin(batch);
        if thread.nest.start() > LATE {
            thread.end_lap(batch.thread, &mut self.post);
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
    pub fn load(&mut self, batch: &Batch, mut loads: &[Load]) {
        if self.matcher.meter.overflows() {
            for (&id, thread) in self.spaces.values_mut().flatten() {
                thread.hand_in(id, &mut self.post);
            }
        }
        let threads = self.spaces.get_mut(&batch.space);
        let thread = threads.and_then(|threads| threads.get_mut(&batch.thread));
        let Thread { shadow, nest } = thread.expect("its batch has begun");
        let Self { matcher, heat, found, tally, post, .. } = self;
        let shadow = shadow.get_or_insert_default();
        let mut pass = Pass { batch, nest, matcher, heat, found, tally, post };
        loop {
            let (done, count) = find_repeats(&mut pass, shadow, loads);
            pass.settle(loads, count);
            let [mixed, later @ ..] = &loads[done..] else { return };
            pass.take_mixed(shadow, mixed);
            loads = later;
        }
    }

    /// Notes that the block that had these bytes has ended.
    pub fn retire(&mut self, space: SpaceId, bytes: Range<u64>) {
        for shadow in self.shadows(space) {
            shadow.visit(pages::numbers(&bytes), |number, page| page.retire(number * PAGE, &bytes));
        }
        self.post.spread(bytes.clone(), Op::Retire(space, bytes));
    }

    pub fn unmap(&mut self, space: SpaceId, bytes: Range<u64>) {
        let numbers = pages::numbers(&bytes);
        self.shadows(space).for_each(|shadow| shadow.remove(numbers.clone()));
        self.post.spread(numbers.start * PAGE..bytes.end, Op::Unmap(space, numbers));
    }

    pub fn end(&mut self, thread: ThreadId) {
        let space = self.trace.threads()[thread.index()].start.space;
        let threads = self.spaces.entry(space).or_default();
        threads.remove(&thread);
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
    pub fn finish(&mut self, findings: &mut Findings) {
        for (&id, thread) in self.spaces.values_mut().flatten() {
            thread.end_lap(id, &mut self.post);
        }
        findings.pairs.extend(Repeat::pairs(take(&mut self.tally), self.loops));
    }

    fn shadows(&mut self, space: SpaceId) -> impl Iterator<Item = &mut Pages<Page>> {
        let threads = self.spaces.get_mut(&space).into_iter().flat_map(|all| all.values_mut());
        threads.filter_map(|thread| thread.shadow.as_mut())
    }
}

impl Thread<'_> {
    fn hand_in(&mut self, id: ThreadId, post: &mut Post) {
        if let Some(shadow) = &mut self.shadow {
            shadow.drain(pages::ALL, |number, page| post.page(id, number, page));
        }
    }

    /// Starts its times anew.
    fn end_lap(&mut self, id: ThreadId, post: &mut Post) {
        self.hand_in(id, post);
        let end = self.nest.end();
        post.lap(id, &self.nest.renumber(), end);
    }
}

/// All that a stretch of one thread's loads needs, but for its shadow.
struct Pass<'p, 'a> {
    batch: &'p Batch,
    nest: &'p mut Nest<'a>,
    matcher: &'p mut Matcher<'a>,
    heat: &'p mut Heat,
    found: &'p mut [Found; STRETCH],
    tally: &'p mut Tally,
    post: &'p mut Post,
}

impl Pass<'_, '_> {
    /// Notes loads in the shadow, up to one with both old and new bytes. Says how many it took, and
    /// how many of those are in `found`.
    #[inline(always)]
    fn find(&mut self, shadow: &mut Pages<Page>, loads: &[Load]) -> (usize, usize) {
        let (mut number, mut count) = (0, 0);
        let (start, is_exact) = (self.nest.start(), self.matcher.tolerance.is_exact());
        while let Some(load) = loads.get(number) {
            if is_exact && load.size as usize <= Access::NARROW {
                (number, count) = find_fitting(shadow, loads, start, self.found, (number, count));
            }
            let Some(load) = loads.get(number) else { break };
            if is_exact && let Some((is_found, earlier)) = self.take_vector(shadow, load, start) {
                self.found[count % STRETCH] = Found { load: number as u32, earlier, traits: 0 };
                (number, count) = (number + 1, count + usize::from(is_found));
                continue;
            }
            let Knowledge { has_old, has_new } = self.knowledge(shadow, load);
            if has_old & has_new {
                break;
            }
            let Match { is_repeat, earlier, traits } = self.exchange(shadow, load);
            self.found[count % STRETCH] = Found { load: number as u32, earlier, traits };
            (number, count) = (number + 1, count + usize::from(is_repeat | has_new));
        }
        (number, count)
    }

    /// Takes the usual vector, whose words were all loaded whole, or are all new. Says whether it is a
    /// repeat or new, and what last loaded it.
    #[inline(always)]
    fn take_vector(
        &mut self,
        shadow: &mut Pages<Page>,
        load: &Load,
        start: u32,
    ) -> Option<(bool, Loader)> {
        let size = load.size as usize;
        if size <= Access::NARROW || !is_whole_words(load.address, size) {
            return None;
        }
        let page = shadow.get(load.address / PAGE)?;
        let words = self.batch.wide[load.value as usize..][..size].as_chunks().0;
        let loader = Loader::new(load.point, start + load.index);
        let (matches, earlier) = match <&[_; 4]>::try_from(words) {
            Ok(four) => page.exchange_alike(load.address, four, loader)?,
            Err(_) => page.exchange_alike(load.address, words, loader)?,
        };
        Some((matches | (earlier.number == 0), earlier))
    }

    /// Also takes in the load's page, if that is now busy.
    #[inline(always)]
    fn knowledge(&mut self, shadow: &mut Pages<Page>, load: &Load) -> Knowledge {
        let number = load.address / PAGE;
        let mut knowledge = Knowledge::default();
        let words = loaded::words(load.address, load.size as usize);
        match shadow.get(number) {
            Some(page) if load.address % PAGE + u64::from(load.size) <= PAGE => {
                words.for_each(|(word, bytes)| page.ask(word, bytes, &mut knowledge));
                return knowledge;
            }
            Some(_) => {}
            None => self.consider(shadow, number),
        }
        for (word, bytes) in words {
            match shadow.get(word / PAGE) {
                Some(page) => page.ask(word, bytes, &mut knowledge),
                None => knowledge.has_new = true,
            }
        }
        knowledge
    }

    #[inline(never)]
    fn consider(&mut self, shadow: &mut Pages<Page>, number: u64) {
        let mut before = Knowledge::default();
        shadow
            .get(number.wrapping_sub(1))
            .into_iter()
            .for_each(|page| page.ask(PAGE - 8, u8::MAX, &mut before));
        if before.has_old || self.heat.touch(self.batch.thread.0, number) {
            shadow.put(number, self.matcher.meter.allocate(Page::new));
        }
    }

    #[inline(always)]
    fn exchange(&mut self, shadow: &mut Pages<Page>, load: &Load) -> Match {
        let access = &self.batch.accesses[load.index as usize];
        let loader = Loader::new(load.point, self.nest.start() + load.index);
        let mut buffer = [0; 8];
        let bytes = self.batch.old_bytes(access, &mut buffer);
        self.matcher.exchange(shadow, (load.address, bytes), access.site, loader)
    }

    /// Counts or sends the first `count` that were found.
    #[inline(never)]
    fn settle(&mut self, loads: &[Load], count: usize) {
        for index in 0..count.min(STRETCH) {
            let Found { load, earlier, traits } = self.found[index];
            let load = &loads[load as usize];
            self.nest.advance(load.index);
            if earlier.number == 0 {
                self.send(load);
                continue;
            }
            let (is_reused, scope) = self.nest.relate(load.address, earlier.time);
            let traits = traits | (Traits::REUSED * u8::from(is_reused));
            let repeat = Repeat {
                point: load.point,
                other: earlier.number,
                object: load.object,
                scope,
                traits,
            };
            repeat.count(load.size.into(), self.tally);
        }
    }

    /// Leaves a load with both old and new bytes to the owner, which must first hear of the old ones.
    #[inline(never)]
    fn take_mixed(&mut self, shadow: &mut Pages<Page>, load: &Load) {
        for (word, _) in loaded::words(load.address, load.size as usize) {
            if let Some(page) = shadow.get(word / PAGE) {
                page.stretches(word, |stretch| self.post.restore(self.batch.thread, stretch));
            }
        }
        self.exchange(shadow, load);
        self.nest.advance(load.index);
        self.send(load);
    }

    #[inline(never)]
    fn send(&mut self, load: &Load) {
        let access = &self.batch.accesses[load.index as usize];
        let open = self.nest.open();
        let first = FirstLoad {
            address: load.address,
            size: access.size,
            site: access.site,
            loader: Loader::new(load.point, self.nest.start() + load.index),
            object: load.object,
            iterated: open.last().map_or(0, |last| last.iterated),
            frame: self.nest.frame_of(load.address),
        };
        self.post.load(self.batch.thread, first, self.batch.old_bytes(access, &mut [0; 8]), open);
    }
}

/// Takes the usual loads from one on: those in the shape of the last, in pages that are at hand.
/// Returns the next load's number, and the count of those that were found.
#[inline(always)]
fn find_fitting(
    shadow: &mut Pages<Page>,
    loads: &[Load],
    start: u32,
    found: &mut [Found; STRETCH],
    (mut number, mut count): (usize, usize),
) -> (usize, usize) {
    while let Some(load) = loads.get(number)
        && let size @ ..=Access::NARROW = load.size as usize
        && let Some(page) = shadow.recent(load.address / PAGE)
        && page.fits(load.address, size)
    {
        let loader = Loader::new(load.point, start + load.index);
        let (changed, earlier) = page.exchange_stretch((load.address, size, load.value), loader);
        found[count % STRETCH] = Found { load: number as u32, earlier, traits: 0 };
        (number, count) = (number + 1, count + usize::from((changed == 0) | (earlier.number == 0)));
    }
    (number, count)
}

host::tuned! {
    fn find_repeats(pass: &mut Pass, shadow: &mut Pages<Page>, loads: &[Load]) -> (usize, usize) {
        pass.find(shadow, loads)
    }
}
