//! An owner's shadow: what each thread last loaded from each byte of its zones.

use std::{io, ops::Range};

use rewake_formats::trace::{SpaceId, ThreadId, Trace};
use rustc_hash::FxHashMap;

use super::{
    loaded::{Loader, Page},
    log::{FirstLoad, Log, Op, Sweep},
    matching::{Load, Matcher, Repeat},
    nest::{self, LATE, OpenLoop},
};
use crate::{
    analyses::redundancy::{
        edges::owner_of,
        findings::{Amount, Pair, Tally},
        room::Meter,
    },
    facts::tolerance::Tolerance,
    host,
    maps::{
        BoundedPages,
        pages::{self, PAGE},
    },
};

/// Turns the times of a thread's current worker into times that hold through the run.
#[derive(Default)]
struct Clock {
    /// Those of the milestones that the worker started with.
    milestones: Vec<u32>,
    /// What is added to later ones.
    base: u32,
}

impl Clock {
    /// The number of the first milestone. Only a thread's first access comes before that.
    const FIRST: u32 = Loader::RETIRED + 2;

    #[inline(always)]
    fn time(&self, own: u32) -> u32 {
        let milestone = self.milestones.get(own.wrapping_sub(Self::FIRST) as usize);
        milestone.copied().unwrap_or(self.load_time(own))
    }

    /// A load's time is no milestone's.
    #[inline(always)]
    fn load_time(&self, own: u32) -> u32 {
        own + if own < Self::FIRST { 0 } else { self.base }
    }

    #[inline(always)]
    fn loader(&self, own: Loader) -> Loader {
        own.with_time(self.load_time(own.time()))
    }
}

pub struct LastLoads<'a> {
    trace: &'a Trace,
    /// Which owner it is.
    index: usize,
    /// The thread that ops are about, with its clock and its open loops.
    id: Option<ThreadId>,
    clock: Clock,
    open: Vec<OpenLoop>,
    /// Each space's threads, with their clocks. That of the current thread is a stand-in.
    spaces: FxHashMap<SpaceId, FxHashMap<ThreadId, Clock>>,
    shadow: BoundedPages<ThreadId, Page>,
    /// What the pages have grown by since the shadow was last told.
    meter: Meter,
    matcher: Matcher<'a>,
    tally: Tally,
}

host::tuned! {
    fn join_loads(last: &mut LastLoads, log: Log) -> io::Result<()> {
        let mut bytes = &log.bytes[..];
        for op in log.ops {
            last.apply(op, &mut bytes)?;
            last.shadow.grew(last.meter.take());
        }
        last.shadow.make_room()
    }
}

impl<'a> LastLoads<'a> {
    pub fn new(
        trace: &'a Trace,
        tolerance: &'a Tolerance,
        index: usize,
        room: Option<u64>,
    ) -> Self {
        Self {
            trace,
            index,
            id: None,
            clock: Clock::default(),
            open: Vec::new(),
            spaces: FxHashMap::default(),
            shadow: BoundedPages::new(room),
            meter: Meter::default(),
            matcher: Matcher::new(tolerance),
            tally: Tally::default(),
        }
    }

    pub fn take_pairs(&mut self) -> impl Iterator<Item = (Pair, Amount)> {
        self.tally.take()
    }

    pub fn join(&mut self, log: Log) -> io::Result<()> {
        join_loads(self, log)
    }

    #[inline(always)]
    fn apply(&mut self, op: Op, bytes: &mut &[u8]) -> io::Result<()> {
        match (op, self.id) {
            (Op::Thread(id), _) => self.switch(Some(id)),
            (Op::End(id), _) => self.end(id),
            (Op::Retire(space, range), _) => self.retire(space, &range)?,
            (Op::Unmap(space, numbers), _) => self.unmap(space, &numbers),
            (_, None) => {}
            (Op::Leave(depth), _) => self.open.truncate(depth as usize),
            (Op::Enter(OpenLoop { id, entered, iterated }), _) => {
                let [entered, iterated] = [entered, iterated].map(|time| self.clock.time(time));
                self.open.push(OpenLoop { id, entered, iterated });
            }
            (Op::Loads(sweep), Some(id)) => self.load(id, sweep, bytes)?,
            (Op::Restore(mut remnant), Some(id)) => {
                remnant.loader = self.clock.loader(remnant.loader);
                let page =
                    self.shadow.get_or_insert_with(id, remnant.address / PAGE, Box::default)?;
                page.restore(remnant, &mut self.meter);
            }
            (Op::Page(number, mut later), Some(id)) => {
                later.change_loaders(|loader| self.clock.loader(loader));
                match self.shadow.get(id, number)? {
                    Some(page) if !later.covers(page) => page.overlay(&later, &mut self.meter),
                    _ => self.shadow.put(id, number, later)?,
                }
            }
            (Op::Lap(milestones, end), Some(id)) => self.end_lap(id, &milestones, end)?,
        }
        Ok(())
    }

    #[inline(always)]
    fn load(&mut self, id: ThreadId, sweep: Sweep, all_bytes: &mut &[u8]) -> io::Result<()> {
        for load in sweep.loads() {
            let bytes = all_bytes.split_off(..load.size.into()).unwrap_or_default();
            let repeat = if load.is_kept {
                self.compare(id, &load, bytes)
            } else {
                self.note(id, &load, bytes)
            };
            if let Some(repeat) = repeat? {
                self.count(&load, repeat);
            }
        }
        Ok(())
    }

    /// Judges a load that the worker will hand in with its page.
    #[inline(always)]
    fn compare(
        &mut self,
        id: ThreadId,
        load: &FirstLoad,
        bytes: &[u8],
    ) -> io::Result<Option<Repeat>> {
        let Some(page) = self.shadow.get(id, load.address / PAGE)? else { return Ok(None) };
        let before = page.values(load.address, bytes.len());
        // Most vectors that have changed differ in their first word already.
        if before.first_chunk::<8>() != bytes.first_chunk() || before != bytes {
            return Ok(None);
        }
        let earlier = page.last_load(load.address, bytes.len());
        Ok(earlier.map(|earlier| Repeat { earlier, is_near: false }))
    }

    /// Notes any other, and judges it unless it starts in another owner's zone.
    #[inline(always)]
    fn note(&mut self, id: ThreadId, load: &FirstLoad, bytes: &[u8]) -> io::Result<Option<Repeat>> {
        let FirstLoad { address, site, .. } = *load;
        let last = address.saturating_add(u64::from(load.size) - 1);
        let shadow = self.shadow.provide(id, address / PAGE..last / PAGE + 1, Box::default)?;
        let load = Load { address, bytes, site, loader: self.clock.loader(load.loader) };
        let repeat = self.matcher.exchange(shadow, load, &mut self.meter);
        Ok(repeat.filter(|_| owner_of(address) == self.index))
    }

    #[inline(always)]
    fn count(&mut self, load: &FirstLoad, repeat: Repeat) {
        if let Some(innermost) = self.open.last_mut() {
            innermost.iterated = self.clock.time(load.iterated);
        }
        let time = repeat.earlier.time();
        let is_reused = time == Loader::RETIRED || time < self.clock.time(load.frame);
        let scope = if is_reused { 0 } else { nest::scope(&self.open, time) };
        let pair = repeat.pair(load.loader.point(), load.object, is_reused, scope);
        self.tally.add(pair, Amount { count: 1, bytes: load.size.into() });
    }

    /// Puts the current thread's clock back among the others, and takes out that of the next.
    fn switch(&mut self, next: Option<ThreadId>) {
        for id in [self.id, next].into_iter().flatten() {
            let threads = self.spaces.entry(self.space_of(id)).or_default();
            std::mem::swap(&mut self.clock, threads.entry(id).or_default());
        }
        self.id = next;
        self.open.clear();
    }

    fn end_lap(&mut self, id: ThreadId, milestones: &[u32], end: u32) -> io::Result<()> {
        let milestones = Vec::from_iter(milestones.iter().map(|&time| self.clock.time(time)));
        let base = self.clock.base + end;
        if base <= 2 * LATE {
            self.clock = Clock { milestones, base };
            return Ok(());
        }
        // Without milestones, the clock takes the next worker's numbers as they are.
        self.clock = Clock::default();
        let renumbered = |loader: Loader| match loader.time() {
            Loader::RETIRED => loader,
            time => loader.with_time(nest::rank(&milestones, time)),
        };
        self.shadow.visit(id, pages::ALL, |_, page| page.change_loaders(renumbered))
    }

    fn retire(&mut self, space: SpaceId, bytes: &Range<u64>) -> io::Result<()> {
        for &id in self.spaces.get(&space).into_iter().flat_map(FxHashMap::keys) {
            let retire =
                |number, page: &mut Page| page.retire(number * PAGE, bytes, &mut self.meter);
            self.shadow.visit(id, pages::numbers(bytes), retire)?;
        }
        Ok(())
    }

    fn unmap(&mut self, space: SpaceId, numbers: &Range<u64>) {
        for &id in self.spaces.get(&space).into_iter().flat_map(FxHashMap::keys) {
            self.shadow.remove(id, numbers.clone());
        }
    }

    fn end(&mut self, id: ThreadId) {
        if self.id == Some(id) {
            self.switch(None);
        }
        self.shadow.remove(id, pages::ALL);
        let space = self.space_of(id);
        let threads = self.spaces.entry(space).or_default();
        threads.remove(&id);
        if threads.is_empty() {
            self.spaces.remove(&space);
        }
    }

    fn space_of(&self, id: ThreadId) -> SpaceId {
        self.trace.threads()[id.index()].start.space
    }
}
