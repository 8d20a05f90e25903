//! Keeps stacks from slice to slice, and finds the distances of first touches.

use std::{io, ops::Range};

use rewake_formats::trace::{SpaceId, ThreadId, Trace};

use super::{
    bins::Bin,
    edges::{Arrival, Edges, FirstTouch, Handover, Held, Layer},
    lines::{self, Lines, OwnPages, PAGE, Page},
    pile::Pile,
    tallies::{Profiles, RegionTallies, SiteTallies},
};
use crate::{engine::Owner, host, shared_memory::SHARED};

/// Which profiles an owner's stacks are for.
#[derive(Clone, Copy, PartialEq)]
pub enum Profile {
    Concurrent,
    Private,
    /// The run has one thread.
    Both,
}

/// One stack, as the earlier slices left it, less the lines that this one has touched.
#[derive(Default)]
struct Past {
    pile: Pile<u64>,
    pages: OwnPages,
    /// How many entries the worker's stack has.
    above: u64,
}

/// The stacks of one owner. A stack's *seat* is its thread's index, or 0 for the concurrent one.
struct Pasts {
    by_seat: Vec<Option<Box<Past>>>,
    /// By page: the seats that have touched it.
    visitors: Vec<Vec<u32>>,
}

impl Pasts {
    #[inline(always)]
    fn at(&mut self, seat: usize) -> &mut Past {
        self.by_seat[seat].get_or_insert_with(Box::default)
    }

    /// A stack, and its own index of a line.
    #[inline(always)]
    fn locate(&mut self, seat: usize, line: usize) -> (&mut Past, usize) {
        let past = self.by_seat[seat].get_or_insert_with(Box::default);
        let index = past.pages.existing(line).unwrap_or_else(|| {
            lines::entry(&mut self.visitors, line / PAGE).push(seat as u32);
            past.pages.index(line)
        });
        (past, index)
    }

    /// Changes some lines of one page in all stacks that know that page.
    #[inline(always)]
    fn change(&mut self, lines: Range<usize>, change: impl Fn(&mut Pile<u64>, Range<usize>)) {
        for &seat in self.visitors.get(lines.start / PAGE).into_iter().flatten() {
            if let Some(past) = &mut self.by_seat[seat as usize]
                && let Some(start) = past.pages.existing(lines.start)
            {
                change(&mut past.pile, start..start + lines.len());
            }
        }
    }

    fn remove(&mut self, seat: usize) {
        for page in self.by_seat[seat].take().iter().flat_map(|past| past.pages.common()) {
            self.visitors[page].retain(|&visitor| visitor as usize != seat);
        }
    }
}

/// Turns a worker's indices of lines into an owner's.
struct Translation {
    pages: Vec<Page>,
    /// By the worker's page: the owner's index of its first line. It is looked up at the page's
    /// first use, since a window before that gives its space new indices.
    starts: Vec<Option<usize>>,
}

impl Translation {
    #[inline(always)]
    fn index(&mut self, lines: &mut Lines, line: u32) -> usize {
        let (page, within) = (line as usize / PAGE, line as usize % PAGE);
        *self.starts[page].get_or_insert_with(|| lines.start_of(self.pages[page])) + within
    }
}

pub struct Joiner<'a> {
    trace: &'a Trace,
    profile: Profile,
    lines: Lines,
    pasts: Pasts,
    /// By space: the outcome of a line's very first touch.
    firsts: Vec<Bin>,
    /// They count as for one thread, whatever the profile.
    regions: RegionTallies,
    sites: SiteTallies,
}

impl<'a> Joiner<'a> {
    pub fn new(trace: &'a Trace, profile: Profile) -> Self {
        let seats = if profile == Profile::Private { trace.threads().len() } else { 1 };
        Self {
            trace,
            profile,
            lines: Lines::default(),
            pasts: Pasts { by_seat: (0..seats).map(|_| None).collect(), visitors: Vec::new() },
            firsts: vec![Bin::COLD; trace.space_count()],
            regions: RegionTallies::default(),
            sites: SiteTallies::default(),
        }
    }

    #[inline(always)]
    fn take(&mut self, Handover { pages, regions, arrivals, held }: Handover) {
        let mut translation = Translation { starts: vec![None; pages.len()], pages };
        let regions = Vec::from_iter(regions.into_iter().map(|region| self.regions.index(region)));
        for arrival in arrivals {
            match arrival {
                Arrival::Touch(touch) => {
                    let line = translation.index(&mut self.lines, touch.line);
                    self.touch(touch, line, regions[touch.region as usize]);
                }
                Arrival::Refill(thread) => {
                    let past = self.pasts.at(thread.index());
                    past.pile.fill_hole();
                    past.above += 1;
                }
                Arrival::Write(line) => {
                    let line = translation.index(&mut self.lines, line);
                    self.pasts.change(line..line + 1, |pile, lines| pile.invalidate(lines.start));
                }
                Arrival::Forget(space, lines) => {
                    for lines in self.lines.existing(space, lines) {
                        self.pasts.change(lines, Pile::forget);
                    }
                }
                Arrival::Discard(lines) => self.discard(lines),
                Arrival::Window { space, after_gap } => {
                    self.end_space(space);
                    self.firsts[space.index()] = if after_gap { Bin::UNKNOWN } else { Bin::COLD };
                }
                Arrival::SpaceEnd(space) => self.end_space(space),
                Arrival::ThreadEnd(thread) if self.profile == Profile::Private => {
                    self.pasts.remove(thread.index());
                }
                Arrival::ThreadEnd(_) => {}
                Arrival::Skim => self.firsts.fill(Bin::UNKNOWN),
            }
        }
        for (thread, held) in held {
            self.cover(thread.map_or(0, ThreadId::index), held, &mut translation);
        }
    }

    #[inline(always)]
    fn touch(&mut self, touch: FirstTouch, line: usize, region: u32) {
        let is_private = self.profile == Profile::Private;
        let first = self.firsts[self.trace.threads()[touch.thread.index()].start.space.index()];
        let seat = if is_private { touch.thread.index() } else { 0 };
        let (past, index) = self.pasts.locate(seat, line);
        let bin = if is_private && touch.fills_hole {
            past.pile.swap_for_hole(index, past.above, first)
        } else {
            past.above += 1;
            past.pile.lift(index, past.above - 1, first)
        };
        let row = self.sites.row(touch.site, touch.object);
        self.sites.add_concurrent([row].into_iter(), &[bin]);
        let counts = lines::entry(self.regions.of(region), bin.0.into());
        let pair = &mut counts.by_sharing[usize::from(touch.is_shared)];
        *pair = pair.map(|count| count + 1);
    }

    /// Puts a worker's stack on top of the one at a seat.
    #[inline(always)]
    fn cover(&mut self, seat: usize, held: Held, translation: &mut Translation) {
        for layer in held.layers {
            let (Layer::Line(line) | Layer::Forgotten(line)) = layer else {
                self.pasts.at(seat).pile.push_blank(self.profile == Profile::Private);
                continue;
            };
            let (past, index) = self.pasts.locate(seat, translation.index(&mut self.lines, line));
            past.pile.push(index);
            if matches!(layer, Layer::Forgotten(_)) {
                past.pile.forget(index..index + 1);
            }
        }
        for line in held.invalidated {
            let (past, index) = self.pasts.locate(seat, translation.index(&mut self.lines, line));
            past.pile.note_invalidated(index);
        }
        self.pasts.at(seat).above = 0;
    }

    fn discard(&mut self, lines: Range<u64>) {
        for lines in self.lines.existing(SHARED, lines) {
            self.pasts.change(lines, |pile, lines| {
                if self.profile == Profile::Private {
                    lines.clone().for_each(|line| pile.invalidate(line));
                }
                pile.abandon(lines);
            });
        }
    }

    /// The space's lines stay in the concurrent stack, where they add to the depth of older ones.
    fn end_space(&mut self, space: SpaceId) {
        if self.profile == Profile::Private {
            let threads = self.trace.threads().iter().enumerate();
            let own = threads.filter(|(_, thread)| thread.start.space == space);
            own.for_each(|(seat, _)| self.pasts.remove(seat));
        }
        for lines in self.lines.release(space) {
            self.pasts.change(lines.clone(), Pile::abandon);
            self.lines.recycle(lines.start);
        }
    }
}

impl Owner<Profiles, Edges> for Joiner<'_> {
    fn join(&mut self, edges: Edges) -> io::Result<()> {
        if let Edges::Stacks(handover) = edges {
            join_stacks(self, handover);
        }
        Ok(())
    }

    fn harvest(&mut self) -> Profiles {
        let regions = std::mem::take(&mut self.regions);
        let mut found = Profiles::of(regions, std::mem::take(&mut self.sites), |_| true);
        match self.profile {
            Profile::Concurrent => found.pairs().for_each(|[_, private]| *private = 0),
            Profile::Private => found.pairs().for_each(|[concurrent, _]| *concurrent = 0),
            Profile::Both => {}
        }
        found
    }

    fn finish(mut self: Box<Self>) -> Profiles {
        self.harvest()
    }
}

host::tuned! {
    fn join_stacks(joiner: &mut Joiner, handover: Handover) {
        joiner.take(handover);
    }
}
