//! Finds each reference's distance in both profiles, and counts it.
//!
//! References are gathered, and then taken through each step together. Short loops let the CPU work on
//! many at once, which more than halves the time.

use std::ops::Range;

use rewake_formats::trace::{SpaceId, ThreadId};

use super::{
    bins::Bin,
    caches::{Cache, Caches, Holders},
    ledger::Ledger,
    lines::{self, Lines},
    lru::Lru,
    tallies::{Profiles, RegionTallies, SiteTallies},
};
use crate::{events::Batch, host, subject::Subject};

const GATHERED: usize = 256;
/// Threads that run at once take turns after fewer accesses than this.
const LONG_RUN: usize = 4;

#[derive(Clone, Copy, Default)]
struct Reference {
    line: usize,
    /// Among the tallies of sites and of regions.
    row: u32,
    region: u32,
    seat: u32,
    writes: bool,
}

/// An address space that is being recorded.
struct Space {
    /// The outcome of a first touch.
    first: Bin,
    caches: Caches,
    ledger: Ledger,
}

/// What several threads need to know of a line.
#[derive(Clone, Copy, Default)]
struct Line {
    holders: Holders,
    first_use: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Company {
    None,
    /// One stack serves both profiles.
    Alone(ThreadId, SpaceId),
    Several,
}

pub struct Stacks {
    line_bits: u32,
    lines: Lines,
    /// The lines of a space that has ended stay in it, where they add to the depth of older ones.
    concurrent: Lru,
    company: Company,
    /// By index; empty while a thread is alone.
    by_line: Vec<Line>,
    /// By id.
    spaces: Vec<Option<Space>>,
    /// By thread: where its cache is, if it has one.
    seats: Vec<Option<(SpaceId, usize)>>,
    /// The first `count` are yet to be taken. They are of one space, and while a thread is alone, of
    /// one region. Anything else that changes the stacks takes them first.
    gathered: Box<[Reference; GATHERED]>,
    count: usize,
    space: SpaceId,
    /// In a time slice: whether earlier ones may know its lines, and what it does to those.
    pub regions: RegionTallies,
    sites: SiteTallies,
}

impl Stacks {
    pub fn new(subject: &Subject) -> Self {
        Self {
            line_bits: subject.options.line_size.ilog2(),
            lines: Lines::default(),
            concurrent: Lru::default(),
            company: Company::None,
            by_line: Vec::new(),
            spaces: (0..subject.trace.space_count()).map(|_| None).collect(),
            seats: vec![None; subject.trace.threads().len()],
            gathered: Box::new([Reference::default(); _]),
            count: 0,
            space: SpaceId(0),
            regions: RegionTallies::default(),
            sites: SiteTallies::default(),
        }
    }

    /// Starts an address space afresh.
    pub fn start_space(&mut self, id: SpaceId, after_gap: bool) {
        if self.spaces[id.index()].is_some() {
            self.end_space(id);
            self.seats.iter_mut().for_each(|seat| *seat = seat.filter(|seat| seat.0 != id));
        }
        let first = if after_gap { Bin::UNKNOWN } else { Bin::COLD };
        let (caches, ledger) = Default::default();
        self.spaces[id.index()] = Some(Space { first, caches, ledger });
    }

    pub fn end_space(&mut self, id: SpaceId) {
        self.end_region(id);
        self.spaces[id.index()] = None;
        for lines in self.lines.release(id) {
            self.by_line.get_mut(lines.clone()).unwrap_or_default().fill(Line::default());
            self.concurrent.abandon(lines);
        }
        // Only lines that nothing can touch again are left, so the next thread is alone too.
        if matches!(self.company, Company::Alone(_, space) if space == id) {
            self.company = Company::None;
        }
    }

    pub fn end_thread(&mut self, thread: ThreadId) {
        self.take_gathered();
        if let Some((id, seat)) = self.seats[thread.index()].take()
            && let Some(space) = &mut self.spaces[id.index()]
        {
            space.caches.leave_seat(seat);
        }
    }

    /// Decides which lines were private in the region that a space's threads leave.
    pub fn end_region(&mut self, id: SpaceId) {
        self.take_gathered();
        if let Some(space) = &mut self.spaces[id.index()] {
            space.ledger.close(&mut self.regions);
        }
    }

    /// Makes the next touch of some bytes' lines cold.
    pub fn forget(&mut self, id: SpaceId, bytes: Range<u64>) {
        self.take_gathered();
        let Some(space) = &mut self.spaces[id.index()] else { return };
        let lines = bytes.start >> self.line_bits..bytes.end.div_ceil(1 << self.line_bits);
        for lines in self.lines.existing(id, lines).filter(|lines| !lines.is_empty()) {
            self.concurrent.forget(lines.clone());
            space.caches.forget(lines);
        }
    }

    /// Notes that accesses are left out, so that no line is known to be new.
    pub fn skim(&mut self) {
        self.take_gathered();
        self.spaces.iter_mut().flatten().for_each(|space| space.first = Bin::UNKNOWN);
    }

    /// Gives up the counts so far.
    pub fn harvest(&mut self) -> Profiles {
        self.take_gathered();
        self.spaces.iter_mut().flatten().for_each(|space| space.ledger.settle(&mut self.regions));
        Profiles {
            by_region: self.regions.drain(),
            by_site: self.sites.drain(),
            ..Profiles::default()
        }
    }

    /// Adds the counts to `found`, and what the next time slice needs if there is one.
    pub fn finish(mut self, mut found: Profiles) -> Profiles {
        self.take_gathered();
        (found.by_region, found.by_site) = (self.regions.drain(), self.sites.drain());
        found
    }

    /// Gathers some of a batch's accesses, which are in the region with an index.
    #[inline(always)]
    pub fn run(&mut self, batch: &Batch, accesses: Range<usize>, region: u32) {
        let (space, line_bits) = (batch.space, self.line_bits);
        let seat = match self.seats[batch.thread.index()] {
            Some((_, seat)) if space == self.space => seat as u32,
            _ => self.turn_to(batch.thread, space, region),
        };
        let (mut count, Range { start: mut next, end }) = (self.count, accesses);
        while next < end {
            if end - next >= LONG_RUN {
                // One place stays free, since the loop below takes what is gathered when it fills it.
                let room = &mut self.gathered[count..GATHERED - 1];
                let (model, known) = (Reference { region, seat, ..<_>::default() }, &self.lines);
                let (filled, done) =
                    gather(room, model, (known, line_bits), &self.sites, batch, next..end - 1);
                (count, next) = (count + filled, next + done);
            }
            let (object, access) = (batch.object(next), &batch.accesses[next]);
            next += 1;
            let (row, writes) = (self.sites.row(access.site, object), access.kind.writes());
            let (mut number, last) = access.lines(line_bits).into_inner();
            loop {
                let line = self.lines.index(space, number);
                self.gathered[count % GATHERED] = Reference { line, row, region, seat, writes };
                count += 1;
                if count == GATHERED {
                    self.count = std::mem::take(&mut count);
                    self.take_gathered();
                }
                if number == last {
                    break;
                }
                number += 1;
            }
        }
        self.count = count;
    }

    /// Prepares for a thread that has no seat, or is in another space than the last. Returns its seat.
    #[inline(never)]
    fn turn_to(&mut self, thread: ThreadId, id: SpaceId, region: u32) -> u32 {
        let alone = Company::Alone(thread, id);
        if self.company != alone || self.gathered[0].region != region {
            self.take_gathered();
        }
        self.space = id;
        match self.company {
            Company::Alone(first, space) if self.company != alone => self.split(first, space),
            Company::Several => {}
            _ => {
                self.company = alone;
                return 0;
            }
        }
        let space = self.spaces[id.index()].as_mut().expect("its window has started");
        let new_seat = || (id, space.caches.take_seat(Cache::default()));
        self.seats[thread.index()].get_or_insert_with(new_seat).1 as u32
    }

    /// Gives the thread that was alone a stack of its own.
    #[cold]
    fn split(&mut self, thread: ThreadId, id: SpaceId) {
        self.company = Company::Several;
        self.sites.split();
        let space =
            self.spaces[id.index()].as_mut().expect("it is alone only while its space lasts");
        let seat = space.caches.take_seat(Cache::copy_of(&self.concurrent));
        self.seats[thread.index()] = Some((id, seat));
        self.by_line.resize(self.concurrent.extent(), Line::default());
        for lines in self.lines.existing(id, 0..u64::MAX) {
            self.by_line[lines].fill(Line { holders: Holders::only(seat), first_use: 0 });
        }
    }

    #[inline(never)]
    fn take_gathered(&mut self) {
        if self.count > 0 {
            host::tuned(
                self,
                #[inline(always)]
                |stacks| stacks.take_references(),
            );
        }
    }

    #[inline(always)]
    fn take_references(&mut self) {
        let references = &self.gathered[..std::mem::take(&mut self.count)];
        let Some(&Reference { region, .. }) = references.first() else { return };
        let Space { first, caches, ledger } =
            self.spaces[self.space.index()].as_mut().expect("its window has started");
        let rows = || references.iter().map(|reference| reference.row);
        let mut concurrent = [Bin::COLD; GATHERED];
        let concurrent = &mut concurrent[..references.len()];
        self.concurrent.touch_all(references.iter().map(|r| r.line), *first, concurrent);
        self.sites.add_concurrent(rows(), concurrent);
        if self.company != Company::Several {
            let counts = self.regions.of(region);
            return concurrent.iter().for_each(|bin| lines::entry(counts, bin.0.into()).alone += 1);
        }

        // Each line's index in its thread's cache.
        let mut indices = [0; GATHERED];
        for (reference, index) in references.iter().zip(&mut indices) {
            *index = caches.at(reference.seat as usize).index(reference.line);
        }
        let mut private = [Bin::COLD; GATHERED];
        self.by_line.resize(self.concurrent.extent(), Line::default());
        for ((reference, &index), bin) in references.iter().zip(&indices).zip(&mut private) {
            let (&Reference { line, writes, .. }, seat) = (reference, reference.seat as usize);
            *bin = caches.at(seat).lru.touch(index, *first);
            let holders = &mut self.by_line[line].holders;
            if (*holders != Holders::only(seat)) & (writes | !bin.is_reuse()) {
                caches.acquire(seat, line, holders, writes);
            }
        }
        self.sites.add_private(rows(), &private);
        let bins =
            concurrent.iter().zip(private).map(|(&concurrent, private)| [concurrent, private]);
        for ((reference, index), bins) in references.iter().zip(indices).zip(bins) {
            let Cache { uses, .. } = caches.at(reference.seat as usize);
            let places = [lines::entry(uses, index), &mut self.by_line[reference.line].first_use];
            ledger.add(places, reference.region, bins);
        }
        ledger.shorten(&mut self.regions);
    }
}

/// Fills some room with references like a model, as long as each access is to one line or two and all
/// is at hand. Says how many references and accesses that took.
#[inline(never)]
fn gather(
    room: &mut [Reference],
    model: Reference,
    (lines, line_bits): (&Lines, u32),
    sites: &SiteTallies,
    batch: &Batch,
    accesses: Range<usize>,
) -> (usize, usize) {
    let (space, mut filled, mut done) = (batch.space, 0, 0);
    for (object, access) in batch.objects(accesses.clone()).zip(&batch.accesses[accesses]) {
        let [reference, second, ..] = &mut room[filled..] else { break };
        let end = access.address.wrapping_add(access.size.into()).wrapping_sub(1);
        let (first, last) = (access.address >> line_bits, end >> line_bits);
        let Some(row) = sites.recall(access.site, object) else { break };
        let Some(line) = lines.recall(space, first) else { break };
        *reference = Reference { line, row, writes: access.kind.writes(), ..model };
        if first != last {
            if first.checked_add(1) != Some(last) || last.is_multiple_of(lines::PAGE as u64) {
                break;
            }
            *second = Reference { line: line + 1, row, writes: access.kind.writes(), ..model };
            filled += 1;
        }
        (filled, done) = (filled + 1, done + 1);
    }
    (filled, done)
}
