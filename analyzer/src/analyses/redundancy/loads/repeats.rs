//! Redundant loads: a thread loads what it last loaded from the same bytes.
//!
//! A stretch of loads first goes through the shadow, with no branch on what is found there, so that
//! its cache misses overlap. Then the loads that were repeats get their scopes, and are counted.

use std::ops::Range;

use rewake_formats::trace::{SpaceId, ThreadId, Trace};
use rustc_hash::FxHashMap;

use super::{
    Load,
    edge::{Edge, Firsts},
    loaded::{self, Loader, Page},
    loops::Loops,
    nest::Nest,
};
use crate::{
    analyses::redundancy::{
        edges::Sweep,
        findings::{Amount, Findings, Kind, Pair, Tally, Traits},
        pages::{self, PAGE, Pages},
        parts::STRETCH,
        passes::Pass,
    },
    events::{Access, Batch, ObjectKey, PointKey},
    facts::tolerance::Tolerance,
    host,
    subject::Subject,
};

pub struct Repeats<'a> {
    trace: &'a Trace,
    loops: &'a Loops,
    spaces: FxHashMap<SpaceId, FxHashMap<ThreadId, Thread<'a>>>,
    matcher: Matcher<'a>,
    found: Box<[Repeat; STRETCH]>,
    tally: Tally,
    /// Those of the threads that have ended.
    edges: Vec<(ThreadId, Edge)>,
}

struct Thread<'a> {
    shadow: Pages<Page>,
    nest: Nest<'a>,
    /// None unless an earlier shard has part of its shadow.
    firsts: Option<Firsts>,
}

#[derive(Clone, Copy, Default)]
struct Repeat {
    /// Its index in the stretch.
    load: u32,
    /// The earlier load's [`Loader::number`] and time.
    other: u32,
    time: u32,
    traits: u8,
}

/// Compares loads with a shadow.
struct Matcher<'a> {
    pass: Pass<'a>,
    tolerance: &'a Tolerance,
    /// What a load's bytes were when last loaded, if near matches count.
    earlier: Vec<u8>,
}

impl<'a> Repeats<'a> {
    pub fn new(
        subject: &'a Subject,
        pass: Pass<'a>,
        loops: &'a Loops,
        tolerance: &'a Tolerance,
    ) -> Self {
        let (matcher, found) =
            (Matcher { pass, tolerance, earlier: Vec::new() }, [<_>::default(); _]);
        let (Subject { trace, .. }, (spaces, tally, edges)) = (*subject, Default::default());
        Self { trace, loops, spaces, matcher, found: Box::new(found), tally, edges }
    }

    /// Starts on a thread's next batch.
    pub fn begin(&mut self, batch: &Batch, in_lead_in: bool) {
        let threads = self.spaces.entry(batch.space).or_default();
        let Thread { shadow, nest, .. } = threads.entry(batch.thread).or_insert_with(|| {
            let start = &self.trace.threads()[batch.thread.index()].start;
            let nest = Nest::new(self.loops, start.stack_low..start.stack_high);
            Thread { shadow: Pages::default(), nest, firsts: in_lead_in.then(Firsts::default) }
        });
        if let Some(new_time) = nest.begin(batch) {
            shadow.visit(pages::ALL, |_, page| page.retime(&new_time));
        }
    }

    /// Takes a stretch of the batch's loads.
    pub fn load(&mut self, batch: &Batch, loads: &[Load]) {
        self.keep_within_memory();
        let threads = self.spaces.get_mut(&batch.space);
        let thread = threads.and_then(|threads| threads.get_mut(&batch.thread));
        let Thread { shadow, nest, firsts } = thread.expect("its batch has begun");
        let mut rest = loads;
        while let [first, later @ ..] = rest {
            // A load with new bytes is logged as the shadow stands just before it.
            let length = firsts.as_mut().map_or(rest.len(), |firsts| {
                if !firsts.has_seen(first) {
                    firsts.load(batch, first, shadow, nest);
                }
                1 + later.iter().take_while(|load| firsts.has_seen(load)).count()
            });
            let (now, pages) = (&rest[..length], self.matcher.pass.counted());
            let (matcher, found, start) = (&mut self.matcher, &mut *self.found, nest.start());
            let count = host::tuned(
                shadow,
                #[inline(always)]
                move |shadow| matcher.find(shadow, batch, now, start, found),
            );
            tally(&self.found[..count], now, nest, pages, &mut self.tally);
            nest.advance(now[length - 1].index);
            rest = &rest[length..];
        }
    }

    pub fn sweep(&mut self, space: SpaceId, sweep: Sweep) {
        for thread in self.spaces.get_mut(&space).into_iter().flat_map(|all| all.values_mut()) {
            loaded::sweep(&mut thread.shadow, &sweep);
            thread.firsts.iter_mut().for_each(|firsts| firsts.sweep(sweep.clone()));
        }
    }

    pub fn end(&mut self, thread: ThreadId, in_lead_in: bool) {
        let space = self.trace.threads()[thread.index()].start.space;
        let threads = self.spaces.entry(space).or_default();
        if let Some(mut firsts) = threads.remove(&thread).and_then(|thread| thread.firsts)
            && !in_lead_in
        {
            firsts.sweep(Sweep::FORGET);
            self.edges.push((thread, firsts.finish()));
        }
        if threads.is_empty() {
            self.spaces.remove(&space);
        }
    }

    /// Adds all but the counts.
    pub fn finish(mut self, findings: &mut Findings) {
        for (id, Thread { mut shadow, nest, firsts }) in self.spaces.into_values().flatten() {
            self.edges.extend(firsts.map(|firsts| (id, firsts.finish())));
            self.edges.extend(false.then(|| (id, Edge::of_shadow(&mut shadow, &nest))));
        }
        findings.edges.loads = self.edges;
        findings.loads_covered = self.matcher.pass.finish();
    }

    pub fn harvest(&mut self, findings: &mut Findings) {
        findings.add(std::mem::take(&mut self.tally).into_entries().map(
            |((points, rest), amount)| {
                let pair = Pair {
                    kind: Kind::RedundantLoad,
                    point: PointKey((points >> 32) as u32),
                    other: Some(PointKey(points as u32 - 1)),
                    object: ObjectKey(rest as u32 >> 8),
                    scope: self.loops.name((rest >> 32) as u32),
                    traits: Traits(rest as u8),
                };
                (pair, amount)
            },
        ));
    }

    fn keep_within_memory(&mut self) {
        let dropped = self.matcher.pass.step(|| {
            let mut sizes = Vec::new();
            for thread in self.spaces.values_mut().flat_map(|threads| threads.values_mut()) {
                thread.shadow.visit(pages::ALL, |number, page| sizes.push((number, page.size())));
            }
            sizes
        });
        if let Some(dropped) = dropped {
            let threads = self.spaces.values_mut().flat_map(|threads| threads.values_mut());
            threads.for_each(|thread| thread.shadow.remove(dropped.clone()));
        }
    }
}

/// Takes the usual loads from one on: those in the shape of the last, in pages that are at hand.
/// Returns the next load's number, and the count of repeats.
#[inline(always)]
fn find_fitting(
    shadow: &mut Pages<Page>,
    loads: &[Load],
    start: u32,
    found: &mut [Repeat; STRETCH],
    (mut number, mut count): (usize, usize),
) -> (usize, usize) {
    while let Some(load) = loads.get(number)
        && let size @ ..=Access::NARROW = load.size as usize
        && let Some(page) = shadow.recent(load.address / PAGE)
        && page.fits(load.address, size)
    {
        let loader = Loader::new(load.point, start + load.index);
        let (changed, Loader { number: other, time }) =
            page.exchange_stretch((load.address, size, load.value), loader);
        found[count % STRETCH] = Repeat { load: number as u32, other, time, traits: 0 };
        (number, count) = (number + 1, count + usize::from((changed == 0) & (other != 0)));
    }
    (number, count)
}

/// Counts the repeats that start in some pages.
#[inline(never)]
fn tally(found: &[Repeat], loads: &[Load], nest: &mut Nest, pages: Range<u64>, tally: &mut Tally) {
    let width = pages.end.saturating_sub(pages.start);
    for repeat in found {
        let load = &loads[repeat.load as usize];
        if (load.address / PAGE).wrapping_sub(pages.start) >= width {
            continue;
        }
        nest.advance(load.index);
        let (is_reused, scope) = nest.relate(load.address, repeat.time);
        let traits = repeat.traits | (Traits::REUSED * u8::from(is_reused));
        let points = u64::from(load.point) << 32 | u64::from(repeat.other);
        let rest = u64::from(scope) << 32 | u64::from(load.object.0 << 8 | u32::from(traits));
        tally.add((points, rest), Amount { count: 1, bytes: load.size.into() });
    }
}

impl Matcher<'_> {
    /// Notes the loads, puts the repeats in `found`, and says how many those are.
    #[inline(always)]
    fn find(
        &mut self,
        shadow: &mut Pages<Page>,
        batch: &Batch,
        loads: &[Load],
        start: u32,
        found: &mut [Repeat; STRETCH],
    ) -> usize {
        let (mut count, mut number, is_exact) = (0, 0, self.tolerance.is_exact());
        while let Some(load) = loads.get(number) {
            if is_exact && load.size as usize <= Access::NARROW {
                (number, count) = find_fitting(shadow, loads, start, found, (number, count));
            }
            let Some(load) = loads.get(number) else { break };
            let (loader, pass) = (Loader::new(load.point, start + load.index), &mut self.pass);
            let (address, size) = (load.address, load.size as usize);
            let page = shadow.get(address / PAGE).filter(|_| is_exact);
            let (matches, earlier, traits) = match page {
                Some(page) if (address % 8) as usize + size <= 8 => {
                    let (changed, earlier) =
                        page.exchange((address, size, load.value), loader, pass);
                    (changed == 0, earlier, 0)
                }
                Some(page) if is_whole_words(address, size) => {
                    let words = batch.wide[load.value as usize..][..size].as_chunks().0;
                    let (matches, earlier) = match <&[_; 4]>::try_from(words) {
                        Ok(four) => page.exchange_words(address, four, loader, pass),
                        Err(_) => page.exchange_words(address, words, loader, pass),
                    };
                    (matches, earlier, 0)
                }
                _ => self.match_pieces(shadow, batch, &batch.accesses[load.index as usize], loader),
            };
            let (other, time) = (earlier.number, earlier.time);
            found[count % STRETCH] = Repeat { load: number as u32, other, time, traits };
            (number, count) = (number + 1, count + usize::from(matches & (other != 0)));
        }
        count
    }

    /// Takes any load. Says whether it matches, what loaded its first byte, and how it matches.
    #[cold]
    #[inline(never)]
    fn match_pieces(
        &mut self,
        shadow: &mut Pages<Page>,
        batch: &Batch,
        access: &Access,
        loader: Loader,
    ) -> (bool, Loader, u8) {
        let (size, is_tolerant) = (usize::from(access.size), self.tolerance.applies(access.site));
        let (mut known, mut differences, mut first, mut done) = (true, 0, Loader::default(), 0);
        self.earlier.clear();
        while done < size {
            let address = access.address.wrapping_add(done as u64);
            let part = (size - done).min(8 - (address % 8) as usize);
            let value = match size {
                ..=Access::NARROW => access.old >> (8 * done),
                // The last word of a wide value is read from its end.
                _ => {
                    let from = done.min(size - 8);
                    let word = batch.wide[access.old as usize + from..].first_chunk();
                    word.map_or(0, |word| u64::from_le_bytes(*word) >> (8 * (done - from)))
                }
            };
            let (pass, number) = (&mut self.pass, address / PAGE);
            let new = || pass.follows(number).then(|| pass.allocate(Page::new));
            let (changed, earlier) = match shadow.get_or(number, new) {
                Some(page) => page.exchange((address, part, value), loader, &mut self.pass),
                None => Default::default(),
            };
            if is_tolerant {
                let before = value ^ changed >> (8 * (address % 8));
                self.earlier.extend_from_slice(&before.to_le_bytes()[..part]);
            }
            first = if done == 0 { earlier } else { first };
            (known, differences) = (known & (earlier.number != 0), differences | changed);
            done += part;
        }
        if !is_tolerant || !known || differences == 0 {
            return (known & (differences == 0), first, 0);
        }
        let mut buffer = [0; 8];
        let loaded = batch.old_bytes(access, &mut buffer);
        (self.tolerance.near(access.site, &self.earlier, loaded), first, Traits::NEAR)
    }
}

/// Whether a load is of aligned words within one page.
#[inline(always)]
fn is_whole_words(address: u64, size: usize) -> bool {
    (address | size as u64).is_multiple_of(8) && address % PAGE + size as u64 <= PAGE
}
