//! Keeps stacks from slice to slice, and finds the distances of first touches.

use std::{io, ops::Range};

use rewake_formats::trace::{SpaceId, ThreadId, Trace};

use super::{
    arrivals::{Arrival, FirstTouch, Notice},
    bins::Bin,
    edges::{Edges, Handover, Held},
    lines::{self, Lines, OwnPages, PAGE, Page},
    pile::Pile,
    tallies::{Profiles, RegionTallies, SiteTallies},
};
use crate::{
    engine::{Counts, Owner},
    host,
    maps::{Allowance, Array},
    shared_memory::SHARED,
};

/// Which profiles an owner's stacks are for.
#[derive(Clone, Copy, PartialEq)]
pub enum Profile {
    Concurrent,
    Private,
    /// The run has one thread.
    Both,
}

/// One stack, as the earlier slices left it, less the lines that this one has touched.
struct Past {
    pile: Pile<u64>,
    pages: OwnPages,
    /// How many entries the worker's stack has.
    above: u64,
}

/// The stacks of one owner. A new one takes the first free seat.
struct Pasts {
    by_seat: Vec<Option<Past>>,
    /// By thread: the seat of its stack, if it has one. The concurrent stack is the first thread's.
    seats: Vec<Option<usize>>,
    /// By page: bit `seat % 64` of each seat that may have touched it.
    visitors: Array<u64>,
}

impl Pasts {
    #[inline(always)]
    fn seat_of(&mut self, thread: ThreadId) -> usize {
        self.seats[thread.index()].unwrap_or_else(|| self.add(thread))
    }

    #[cold]
    fn add(&mut self, thread: ThreadId) -> usize {
        let seat = self.by_seat.iter().position(Option::is_none).unwrap_or(self.by_seat.len());
        self.by_seat.resize_with(self.by_seat.len().max(seat + 1), || None);
        let allowance = self.visitors.allowance();
        let pages = OwnPages::new(0, allowance);
        self.by_seat[seat] = Some(Past { pile: Pile::new(allowance), pages, above: 0 });
        self.seats[thread.index()] = Some(seat);
        seat
    }

    fn remove(&mut self, thread: usize) {
        if let Some(seat) = self.seats[thread].take() {
            self.by_seat[seat] = None;
        }
    }

    #[inline(always)]
    fn at(&mut self, seat: usize) -> &mut Past {
        self.by_seat[seat].as_mut().expect("the seat is taken")
    }

    /// A stack, and its own index of a line.
    #[inline(always)]
    fn locate(&mut self, seat: usize, line: usize) -> (&mut Past, usize) {
        let past = self.by_seat[seat].as_mut().expect("the seat is taken");
        let index = past.pages.existing(line).unwrap_or_else(|| {
            *lines::entry(&mut self.visitors, line / PAGE) |= 1 << (seat % 64);
            past.pages.index(line)
        });
        (past, index)
    }

    /// Changes some lines of one page in all stacks that know that page.
    #[inline(always)]
    fn change(&mut self, lines: Range<usize>, change: impl Fn(&mut Pile<u64>, Range<usize>)) {
        let mut visitors = self.visitors.get(lines.start / PAGE).copied().unwrap_or(0);
        while visitors != 0 {
            let mut seat = visitors.trailing_zeros() as usize;
            while let Some(past) = self.by_seat.get_mut(seat) {
                if let Some(past) = past
                    && let Some(start) = past.pages.existing(lines.start)
                {
                    change(&mut past.pile, start..start + lines.len());
                }
                seat += 64;
            }
            visitors &= visitors - 1;
        }
    }

    #[inline(always)]
    fn invalidate(&mut self, line: usize) {
        self.change(line..line + 1, |pile, lines| pile.invalidate(lines.start));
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
        let page = line as usize / PAGE;
        let start = self.starts[page].get_or_insert_with(|| lines.start_of(self.pages[page]));
        *start + line as usize % PAGE
    }
}

pub struct Joiner<'a> {
    trace: &'a Trace,
    profile: Profile,
    allowance: Allowance,
    lines: Lines,
    pasts: Pasts,
    /// By space: the outcome of a line's very first touch.
    firsts: Vec<Bin>,
    found: Profiles,
}

impl<'a> Joiner<'a> {
    /// Its stacks take about `room` bytes of memory at most, if that is given.
    pub fn new(trace: &'a Trace, profile: Profile, room: Option<u64>) -> Self {
        let allowance = Allowance::new(room);
        let seats = vec![None; trace.threads().len().max(1)];
        Self {
            trace,
            profile,
            lines: Lines::new(&allowance),
            pasts: Pasts { by_seat: Vec::new(), seats, visitors: Array::new(&allowance) },
            allowance,
            firsts: vec![Bin::COLD; trace.space_count()],
            found: Profiles::default(),
        }
    }

    #[inline(always)]
    fn take(&mut self, Handover { legend, arrivals, held }: Handover) {
        let is_private = self.profile == Profile::Private;
        let mut translation =
            Translation { starts: vec![None; legend.pages.len()], pages: legend.pages };
        // They count as for one thread, whatever the profile.
        let mut regions = RegionTallies::default();
        legend.regions.into_iter().for_each(|region| _ = regions.index(region));
        let mut sites = SiteTallies::default();
        // By the worker's row. Most have no first touch.
        let mut rows = vec![None; legend.rows.len()];
        let mut seat = 0;
        let mut region = 0;
        let mut first = Bin::COLD;
        for arrival in arrivals.iter() {
            match arrival {
                Arrival::Touch(touch) => {
                    let line = translation.index(&mut self.lines, touch.line);
                    let bin = self.touch(touch, seat, line, first);
                    let row = rows[touch.row as usize].get_or_insert_with(|| {
                        let (site, object) = legend.rows[touch.row as usize];
                        sites.row(site, object)
                    });
                    sites.concurrent.add(*row, bin);
                    let pair = &mut regions.of(region).at(bin)[usize::from(touch.is_shared)];
                    *pair = pair.map(|count| count + 1);
                }
                Arrival::Turn(turn) => {
                    seat = self.pasts.seat_of(if is_private { turn.thread } else { ThreadId(0) });
                    region = turn.region;
                    first =
                        self.firsts[self.trace.threads()[turn.thread.index()].start.space.index()];
                }
                Arrival::Refill => {
                    let past = self.pasts.at(seat);
                    past.pile.fill_hole();
                    past.above += 1;
                }
                Arrival::Write(line) => {
                    self.pasts.invalidate(translation.index(&mut self.lines, line))
                }
                Arrival::Notice(index) => self.heed(arrivals.notice(index)),
            }
        }
        for (thread, held) in held {
            let seat = self.pasts.seat_of(thread.unwrap_or(ThreadId(0)));
            self.cover(seat, held, &mut translation);
        }
        self.count(regions, sites);
    }

    /// Lifts a line out of the stack at a seat. Says where it was, or gives `first`.
    #[inline(always)]
    fn touch(&mut self, touch: FirstTouch, seat: usize, line: usize, first: Bin) -> Bin {
        let is_private = self.profile == Profile::Private;
        let (past, index) = self.pasts.locate(seat, line);
        let bin = if is_private && touch.fills_hole {
            past.pile.swap_for_hole(index, past.above, first)
        } else {
            past.above += 1;
            past.pile.lift(index, past.above - 1, first)
        };
        if is_private && touch.is_first_write {
            self.pasts.invalidate(line);
        }
        bin
    }

    /// Puts a worker's stack on top of the one at a seat.
    #[inline(always)]
    fn cover(&mut self, seat: usize, held: Held, translation: &mut Translation) {
        for layer in held.layers {
            let Some(line) = layer.line() else {
                self.pasts.at(seat).pile.push_blank(self.profile == Profile::Private);
                continue;
            };
            let (past, index) = self.pasts.locate(seat, translation.index(&mut self.lines, line));
            past.pile.push(index);
            if layer.is_forgotten() {
                past.pile.forget(index..index + 1);
            }
        }
        for line in held.invalidated {
            let (past, index) = self.pasts.locate(seat, translation.index(&mut self.lines, line));
            past.pile.note_invalidated(index);
        }
        self.pasts.at(seat).above = 0;
    }

    fn count(&mut self, regions: RegionTallies, sites: SiteTallies) {
        let mut found = Profiles::of(regions, sites, |_| true);
        match self.profile {
            Profile::Concurrent => found.pairs().for_each(|[_, private]| *private = 0),
            Profile::Private => found.pairs().for_each(|[concurrent, _]| *concurrent = 0),
            Profile::Both => {}
        }
        self.found.merge(found);
    }

    #[inline(never)]
    fn heed(&mut self, notice: &Notice) {
        match *notice {
            Notice::Forget(space, ref lines) => {
                for lines in self.lines.existing(space, lines.clone()) {
                    self.pasts.change(lines, Pile::forget);
                }
            }
            Notice::Discard(ref lines) => self.discard(lines.clone()),
            Notice::Window { space, after_gap } => {
                self.end_space(space);
                self.firsts[space.index()] = if after_gap { Bin::UNKNOWN } else { Bin::COLD };
            }
            Notice::SpaceEnd(space) => self.end_space(space),
            Notice::ThreadEnd(thread) if self.profile == Profile::Private => {
                self.pasts.remove(thread.index());
            }
            Notice::ThreadEnd(_) => {}
            Notice::Skim => self.firsts.fill(Bin::UNKNOWN),
        }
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
            own.for_each(|(thread, _)| self.pasts.remove(thread));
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
        self.allowance.check()
    }

    fn harvest(&mut self) -> Profiles {
        std::mem::take(&mut self.found)
    }

    fn finish(self: Box<Self>) -> io::Result<Profiles> {
        Ok(self.found)
    }
}

host::tuned! {
    fn join_stacks(joiner: &mut Joiner, handover: Handover) {
        joiner.take(handover);
    }
}
