//! An owner's shadow: what each thread last loaded from each byte of its zones.

use std::{io, mem::take, ops::Range};

use rewake_formats::trace::{SpaceId, ThreadId, Trace};
use rustc_hash::FxHashMap;

use super::{
    loaded::{Loader, Page},
    log::{FirstLoad, Log, Op},
    loops::Loops,
    matching::{Match, Matcher, Repeat},
    nest::{self, LATE, OpenLoop},
};
use crate::{
    analyses::redundancy::{
        edges::owner_of,
        findings::{Amount, Pair, Tally, Traits},
    },
    facts::tolerance::Tolerance,
    maps::{
        Spill,
        pages::{self, PAGE, Pages},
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
    #[inline(always)]
    fn time(&self, own: u32) -> u32 {
        match own.checked_sub(nest::rank(&[], 0) + 1) {
            Some(index) => self.milestones.get(index as usize).copied().unwrap_or(self.base + own),
            // The first access of a thread has the lowest time.
            None => own,
        }
    }
}

#[derive(Default)]
struct Thread {
    /// None until it loads from these zones.
    shadow: Option<Pages<Page>>,
    clock: Clock,
}

pub struct LastLoads<'a> {
    trace: &'a Trace,
    loops: &'a Loops,
    /// Which owner it is.
    index: usize,
    /// The thread that ops are about, with its open loops.
    id: ThreadId,
    open: Vec<OpenLoop>,
    spaces: FxHashMap<SpaceId, FxHashMap<ThreadId, Thread>>,
    spill: Spill<ThreadId>,
    matcher: Matcher<'a>,
    tally: Tally,
}

impl<'a> LastLoads<'a> {
    pub fn new(
        trace: &'a Trace,
        (loops, tolerance): (&'a Loops, &'a Tolerance),
        index: usize,
        room: u64,
    ) -> Self {
        Self {
            trace,
            loops,
            index,
            id: ThreadId(0),
            open: Vec::new(),
            spaces: FxHashMap::default(),
            spill: Spill::default(),
            matcher: Matcher::new(room, tolerance),
            tally: Tally::default(),
        }
    }

    pub fn take_pairs(&mut self) -> impl Iterator<Item = (Pair, Amount)> {
        Repeat::pairs(take(&mut self.tally), self.loops)
    }

    pub fn join(&mut self, Log { ops, bytes, .. }: Log) -> io::Result<()> {
        let (mut ops, mut bytes) = (ops.into_iter().peekable(), &bytes[..]);
        while let Some(op) = ops.peek() {
            match op {
                &Op::Thread(id) => {
                    self.id = id;
                    self.open.clear();
                }
                &Op::End(id) => self.end(id),
                Op::Retire(space, range) => self.retire(*space, range)?,
                Op::Unmap(space, numbers) => self.unmap(*space, numbers),
                _ => {
                    // Out of the map, the thread needs no look-up for each op.
                    let id = self.id;
                    let mut thread = self.threads_of(id).remove(&id).unwrap_or_default();
                    let is_own = |op: &Op| {
                        !matches!(op, Op::Thread(_) | Op::End(_) | Op::Retire(..) | Op::Unmap(..))
                    };
                    while let Some(op) = ops.next_if(is_own) {
                        self.apply(&mut thread, op, &mut bytes)?;
                    }
                    self.threads_of(id).insert(id, thread);
                    continue;
                }
            }
            ops.next();
        }
        Ok(())
    }

    #[inline(always)]
    fn apply(&mut self, thread: &mut Thread, op: Op, bytes: &mut &[u8]) -> io::Result<()> {
        match op {
            Op::Leave(depth) => self.open.truncate(depth as usize),
            Op::Enter(OpenLoop { id, entered, iterated }) => {
                let [entered, iterated] = [entered, iterated].map(|time| thread.clock.time(time));
                self.open.push(OpenLoop { id, entered, iterated });
            }
            Op::Load(load) => {
                let own = bytes.split_off(..load.size.into()).unwrap_or_default();
                self.provide(
                    thread,
                    load.address / PAGE,
                    load.address.wrapping_add(u64::from(load.size) - 1) / PAGE,
                )?;
                self.load(thread, load, own);
            }
            Op::Restore(mut stretch) => {
                let number = stretch.address / PAGE;
                self.provide(thread, number, number)?;
                stretch.loader.time = thread.clock.time(stretch.loader.time);
                let page = thread.shadow.get_or_insert_default().get(number);
                page.into_iter().for_each(|page| page.restore(stretch, &mut self.matcher.meter));
            }
            Op::Page(number, mut later) => {
                self.provide(thread, number, number)?;
                let Thread { shadow, clock } = thread;
                if let Some(page) = shadow.get_or_insert_default().get(number) {
                    page.overlay(&mut later, |time| clock.time(time), &mut self.matcher.meter);
                }
            }
            Op::Lap(milestones, end) => self.end_lap(thread, &milestones, end)?,
            Op::Thread(_) | Op::End(_) | Op::Retire(..) | Op::Unmap(..) => {}
        }
        Ok(())
    }

    #[inline(always)]
    fn load(&mut self, Thread { shadow, clock }: &mut Thread, load: FirstLoad, bytes: &[u8]) {
        let loader = Loader { time: clock.time(load.loader.time), ..load.loader };
        let shadow = shadow.get_or_insert_default();
        let Match { is_repeat, earlier, traits } =
            self.matcher.exchange(shadow, (load.address, bytes), load.site, loader);
        if !is_repeat || owner_of(load.address) != self.index {
            return;
        }
        if let Some(innermost) = self.open.last_mut() {
            innermost.iterated = clock.time(load.iterated);
        }
        let is_reused = earlier.time == Loader::RETIRED || earlier.time < clock.time(load.frame);
        let scope = if is_reused { 0 } else { nest::scope(&self.open, earlier.time) };
        let traits = traits | (Traits::REUSED * u8::from(is_reused));
        let repeat = Repeat {
            point: loader.number - 1,
            other: earlier.number,
            object: load.object,
            scope,
            traits,
        };
        repeat.count(load.size.into(), &mut self.tally);
    }

    fn end_lap(&mut self, thread: &mut Thread, milestones: &[u32], end: u32) -> io::Result<()> {
        let milestones = Vec::from_iter(milestones.iter().map(|&time| thread.clock.time(time)));
        let base = thread.clock.base + end;
        if base <= 2 * LATE {
            thread.clock = Clock { milestones, base };
            return Ok(());
        }
        // Without milestones, the clock takes the next worker's numbers as they are.
        thread.clock = Clock::default();
        let renumbered = |loader: Loader| match loader.time {
            Loader::RETIRED => loader,
            time => Loader { time: nest::rank(&milestones, time), ..loader },
        };
        visit(thread, self.id, pages::ALL, &mut self.spill, |_, page| {
            page.change_loaders(renumbered)
        })
    }

    fn retire(&mut self, space: SpaceId, bytes: &Range<u64>) -> io::Result<()> {
        for (&id, thread) in self.spaces.get_mut(&space).into_iter().flatten() {
            let retire = |number, page: &mut Page| page.retire(number * PAGE, bytes);
            visit(thread, id, pages::numbers(bytes), &mut self.spill, retire)?;
        }
        Ok(())
    }

    fn unmap(&mut self, space: SpaceId, numbers: &Range<u64>) {
        for (&id, thread) in self.spaces.get_mut(&space).into_iter().flatten() {
            thread.shadow.iter_mut().for_each(|shadow| shadow.remove(numbers.clone()));
            self.spill.remove(id, numbers.clone());
        }
    }

    fn end(&mut self, id: ThreadId) {
        self.spill.remove(id, pages::ALL);
        let threads = self.threads_of(id);
        threads.remove(&id);
        if threads.is_empty() {
            self.spaces.remove(&self.trace.threads()[id.index()].start.space);
        }
    }

    /// A thread and those that share its space.
    fn threads_of(&mut self, id: ThreadId) -> &mut FxHashMap<ThreadId, Thread> {
        self.spaces.entry(self.trace.threads()[id.index()].start.space).or_default()
    }

    /// Makes sure that two pages, which are mostly the same, are in memory.
    #[inline(always)]
    fn provide(&mut self, thread: &mut Thread, first: u64, last: u64) -> io::Result<()> {
        let shadow = thread.shadow.get_or_insert_default();
        if first == last && shadow.get(first).is_some() {
            return Ok(());
        }
        self.fetch(shadow, [first, last])
    }

    #[inline(never)]
    fn fetch(&mut self, shadow: &mut Pages<Page>, numbers: [u64; 2]) -> io::Result<()> {
        let mut outcome = Ok(());
        if self.matcher.meter.overflows() {
            let others = self.spaces.values_mut().flatten();
            let others = others.filter_map(|(&id, thread)| Some((id, thread.shadow.as_mut()?)));
            for (id, shadow) in others.chain([(self.id, &mut *shadow)]) {
                shadow.drain(pages::ALL, |number, page| {
                    if outcome.is_ok() {
                        outcome = self.spill.put(id, number, &page);
                    }
                });
            }
        }
        for number in numbers {
            if shadow.get(number).is_none() {
                let page =
                    self.spill.take(self.id, number)?.unwrap_or_else(|| Box::new(Page::new()));
                self.matcher.meter.add(page.size());
                shadow.put(number, page);
            }
        }
        outcome
    }
}

/// Visits a thread's pages in a range, also those on disk.
fn visit(
    thread: &mut Thread,
    id: ThreadId,
    numbers: Range<u64>,
    spill: &mut Spill<ThreadId>,
    mut visit: impl FnMut(u64, &mut Page),
) -> io::Result<()> {
    let Some(shadow) = &mut thread.shadow else { return Ok(()) };
    shadow.visit(numbers.clone(), &mut visit);
    for number in spill.numbers(id, numbers) {
        let Some(mut page) = spill.take::<Box<Page>>(id, number)? else { continue };
        visit(number, &mut page);
        spill.put(id, number, &page)?;
    }
    Ok(())
}
