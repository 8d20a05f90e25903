//! Finds each reference's distance in both profiles, and counts it, or leaves it to an owner.
//!
//! References are gathered, and then taken through each step together. Short loops let the CPU work on
//! many at once, which more than halves the time.

use std::{mem::take, ops::Range};

use rewake_formats::trace::{SpaceId, ThreadId};
use rustc_hash::FxHashMap;

use super::{
    bins::Bin,
    caches::{Cache, Caches, Holders},
    edges::{self, Arrival, Edges, FirstTouch, Handover},
    ledger::Ledger,
    lines::{self, Lines},
    lru::Lru,
    tallies::{Profiles, RegionTallies, SiteTallies},
};
use crate::{
    engine::{Outbox, Start},
    events::{Batch, Role},
    host,
    shared_memory::{SHARED, SharedMemory},
    subject::Subject,
};

const GATHERED: usize = 256;
/// Threads that run at once take turns after fewer accesses than this.
const LONG_RUN: usize = 4;
/// Stacks are handed over early when they take so many bytes, or have had so many references that a
/// ledger could run out of numbers.
const MOST_BYTES: u64 = 48 << 20;
const MOST_REFERENCES: usize = 1 << 30;

#[derive(Clone, Copy, Default)]
struct Reference {
    line: usize,
    /// Among the tallies of sites and of regions.
    row: u32,
    region: u32,
    seat: u32,
    writes: bool,
}

impl Reference {
    /// What an owner needs to know of it, if its thread is alone.
    #[inline(always)]
    fn first_touch(&self, thread: ThreadId, sites: &SiteTallies) -> FirstTouch {
        let (site, object) = sites.keys[self.row as usize];
        FirstTouch {
            line: self.line as u32,
            thread,
            site,
            object,
            region: self.region,
            is_first_of_all: true,
            fills_hole: false,
            is_shared: false,
        }
    }
}

/// What several threads need to know of a line.
#[derive(Clone, Copy, Default)]
struct Line {
    holders: Holders,
    first_use: u32,
    is_written: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Company {
    None,
    /// One stack serves both profiles. No other thread has lines that a write could take away.
    Alone(ThreadId, SpaceId),
    /// The thread that was alone is gone, but lines that it touched in this space are not.
    Left(SpaceId),
    Several,
}

pub struct Stacks {
    line_bits: u32,
    private_owners: usize,
    most_bytes: u64,
    is_skimmed: bool,
    lines: Lines,
    /// The lines of a space that has ended stay in it, where they add to the depth of older ones.
    concurrent: Lru,
    company: Company,
    /// By index; empty while a thread is alone.
    by_line: Vec<Line>,
    caches: Caches,
    /// By thread: where its cache is, if it has one.
    seats: Vec<Option<(SpaceId, usize)>>,
    ledgers: FxHashMap<SpaceId, Ledger>,
    /// For the lines that processes share. Those have no regions in common, so it lasts for the slice.
    common_ledger: Ledger,
    arrivals: Vec<Arrival>,
    references: usize,
    /// The first `count` are yet to be taken. They are of one space, and while a thread is alone, of
    /// one region. Anything else that changes the stacks takes them first.
    gathered: Box<[Reference; GATHERED]>,
    count: usize,
    space: SpaceId,
    pub regions: RegionTallies,
    sites: SiteTallies,
}

impl Stacks {
    pub fn new(subject: &Subject, start: &Start) -> Self {
        let private_owners = edges::private_owners(subject.trace);
        let mut sites = SiteTallies::default();
        let company = match &start.carried[..] {
            [] => Company::None,
            [alone] => Company::Alone(alone.thread, alone.batch().space),
            _ => {
                sites.split();
                Company::Several
            }
        };
        // With several threads a handover decides which lines are shared, and no option may move it.
        let room = if private_owners == 0 { start.room / 2 } else { u64::MAX };
        Self {
            line_bits: subject.options.line_size.ilog2(),
            private_owners,
            most_bytes: room.min(MOST_BYTES),
            is_skimmed: start.role == Role::Skimmed,
            lines: Lines::default(),
            concurrent: Lru::default(),
            company,
            by_line: Vec::new(),
            caches: Caches::default(),
            seats: vec![None; subject.trace.threads().len()],
            ledgers: FxHashMap::default(),
            common_ledger: Ledger::default(),
            arrivals: Vec::new(),
            references: 0,
            gathered: Box::new([Reference::default(); _]),
            count: 0,
            space: SpaceId(0),
            regions: RegionTallies::default(),
            sites,
        }
    }

    /// Starts an address space afresh.
    pub fn start_space(&mut self, space: SpaceId, after_gap: bool) {
        self.clear_space(space);
        self.arrivals.push(Arrival::Window { space, after_gap });
    }

    pub fn end_space(&mut self, space: SpaceId) {
        self.clear_space(space);
        self.arrivals.push(Arrival::SpaceEnd(space));
    }

    fn clear_space(&mut self, id: SpaceId) {
        self.end_region(id);
        self.ledgers.remove(&id);
        let seats = self.seats.iter_mut().filter_map(|seat| seat.take_if(|seat| seat.0 == id));
        seats.for_each(|(_, seat)| self.caches.leave_seat(seat));
        self.lines.release(id).into_iter().for_each(|lines| self.concurrent.abandon(lines));
        if matches!(self.company, Company::Alone(_, space) | Company::Left(space) if space == id) {
            // If only lines are left that nothing can touch again, the next thread is alone too.
            let leaves_lines = self.lines.has_shared() && self.private_owners > 0;
            self.company = if leaves_lines { Company::Left(SHARED) } else { Company::None };
        }
    }

    pub fn end_thread(&mut self, thread: ThreadId) {
        self.take_gathered();
        if let Some((_, seat)) = self.seats[thread.index()].take() {
            self.caches.leave_seat(seat);
        }
        if let Company::Alone(alone, space) = self.company
            && alone == thread
        {
            self.company = Company::Left(space);
        }
        self.arrivals.push(Arrival::ThreadEnd(thread));
    }

    /// Decides which lines were private in the region that a space's threads leave.
    pub fn end_region(&mut self, space: SpaceId) {
        self.take_gathered();
        if let Some(ledger) = self.ledgers.get_mut(&space) {
            ledger.close(&mut self.regions, &mut self.arrivals);
        }
    }

    /// Makes the next touch of some bytes' lines cold.
    pub fn forget(&mut self, space: SpaceId, bytes: Range<u64>) {
        self.take_gathered();
        let lines = self.lines_of(bytes);
        self.lines.unlearn(lines.clone());
        for lines in self.lines.existing(space, lines.clone()) {
            self.concurrent.forget(lines.clone());
            self.caches.change(lines, Lru::forget);
        }
        self.arrivals.push(Arrival::Forget(space, lines));
    }

    /// Makes the next touch of some memory that processes share a first one.
    pub fn discard(&mut self, bytes: Range<u64>) {
        self.take_gathered();
        if matches!(self.company, Company::Alone(..)) {
            self.split();
        }
        let lines = self.lines_of(bytes);
        for lines in self.lines.existing(SHARED, lines.clone()) {
            self.concurrent.abandon(lines.clone());
            self.caches.change(lines, |lru, lines| {
                lines.clone().for_each(|line| lru.invalidate(line));
                lru.abandon(lines);
            });
        }
        self.arrivals.push(Arrival::Discard(lines));
    }

    fn lines_of(&self, bytes: Range<u64>) -> Range<u64> {
        bytes.start >> self.line_bits..bytes.end.div_ceil(1 << self.line_bits)
    }

    /// Goes on with empty stacks if these have grown large.
    pub fn make_room(&mut self, outbox: &mut Outbox<Edges>) {
        let size = 5 * self.concurrent.extent()
            + size_of_val(&self.by_line[..])
            + size_of_val(&self.arrivals[..])
            + self.caches.size()
            + self.common_ledger.size()
            + self.ledgers.values().map(Ledger::size).sum::<usize>();
        if size as u64 > self.most_bytes || self.references > MOST_REFERENCES {
            self.hand_over(outbox);
        }
    }

    /// Ends the slice.
    pub fn finish(mut self, outbox: &mut Outbox<Edges>) -> Profiles {
        self.hand_over(outbox);
        Profiles::of(self.regions, self.sites, |bin| bin != Bin::OPEN)
    }

    /// Leaves the stacks to their owners.
    fn hand_over(&mut self, outbox: &mut Outbox<Edges>) {
        self.take_gathered();
        for mut ledger in
            take(&mut self.ledgers).into_values().chain([take(&mut self.common_ledger)])
        {
            ledger.close(&mut self.regions, &mut self.arrivals);
        }
        self.by_line = Vec::new();
        self.seats.fill(None);
        self.references = 0;
        self.arrivals.extend(self.is_skimmed.then_some(Arrival::Skim));
        let concurrent = take(&mut self.concurrent).into_held(|line| line as u32);
        let private = take(&mut self.caches).into_held();
        let mut held = Vec::from_iter(private.map(|(thread, held)| (Some(thread), held)));
        if let Company::Alone(thread, _) = self.company
            && self.private_owners > 0
        {
            held.push((Some(thread), concurrent.clone()));
        }
        held.push((None, concurrent));
        let handover = Handover {
            pages: take(&mut self.lines).into_pages(),
            regions: self.regions.regions.clone(),
            arrivals: take(&mut self.arrivals),
            held,
        };
        handover.send(self.private_owners, outbox);
    }

    /// Gathers some of a batch's accesses, which are in the region with an index.
    #[inline(always)]
    pub fn run(
        &mut self,
        batch: &Batch,
        accesses: Range<usize>,
        region: u32,
        memory: &SharedMemory,
    ) {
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
                let known = self.lines.recall(space, number);
                let line =
                    known.unwrap_or_else(|| self.lines.find(space, number, line_bits, memory));
                self.gathered[count % GATHERED] = Reference { line, row, region, seat, writes };
                count += 1;
                if count == GATHERED {
                    self.count = take(&mut count);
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
        if self.company == Company::None || self.company == alone {
            self.company = alone;
            return 0;
        }
        if self.company != Company::Several {
            self.split();
        }
        let new_seat = || (id, self.caches.take_seat(Cache::new(thread, Lru::default())));
        self.seats[thread.index()].get_or_insert_with(new_seat).1 as u32
    }

    /// Gives the thread that was alone a stack of its own.
    #[cold]
    fn split(&mut self) {
        self.sites.split();
        if let Company::Alone(thread, space) = self.company {
            let seat = self.caches.take_seat(Cache::new(thread, self.concurrent.clone()));
            self.seats[thread.index()] = Some((space, seat));
            let line = Line { holders: Holders::only(seat), ..Line::default() };
            self.by_line.resize(self.concurrent.extent(), line);
        }
        self.company = Company::Several;
    }

    #[inline(never)]
    fn take_gathered(&mut self) {
        if self.count > 0 {
            measure_references(self);
        }
    }

    #[inline(always)]
    fn take_references(&mut self) {
        let references = &self.gathered[..take(&mut self.count)];
        let Some(&Reference { region, .. }) = references.first() else { return };
        self.references += references.len();
        let rows = || references.iter().map(|reference| reference.row);
        let mut concurrent = [Bin::COLD; GATHERED];
        let concurrent = &mut concurrent[..references.len()];
        self.concurrent.touch_all(references.iter().map(|r| r.line), concurrent);
        self.sites.add_concurrent(rows(), concurrent);
        if let Company::Alone(thread, _) = self.company {
            let counts = self.regions.of(region);
            for (reference, &bin) in references.iter().zip(&*concurrent) {
                lines::entry(counts, bin.0.into()).alone += 1;
                if bin == Bin::OPEN {
                    self.arrivals.push(Arrival::Touch(reference.first_touch(thread, &self.sites)));
                }
            }
            return;
        }

        // Each line's index in its thread's cache.
        let caches = &mut self.caches;
        let mut indices = [0; GATHERED];
        for (reference, index) in references.iter().zip(&mut indices) {
            *index = caches.at(reference.seat as usize).pages.index(reference.line);
        }
        let mut private = [Bin::COLD; GATHERED];
        let mut had_holes = [false; GATHERED];
        self.by_line.resize(self.concurrent.extent(), Line::default());
        let outcomes = private.iter_mut().zip(&mut had_holes);
        for ((reference, &index), (bin, had_hole)) in references.iter().zip(&indices).zip(outcomes)
        {
            let (&Reference { line, writes, .. }, seat) = (reference, reference.seat as usize);
            let lru = &mut caches.at(seat).lru;
            *had_hole = lru.has_hole();
            *bin = lru.touch(index);
            let holders = &mut self.by_line[line].holders;
            if (*holders != Holders::only(seat)) & (writes | !bin.is_reuse()) {
                caches.acquire(seat, line, holders, writes);
            }
        }
        self.sites.add_private(rows(), &private);

        let own_ledger = self.ledgers.entry(self.space).or_default();
        for (at, (reference, &concurrent)) in references.iter().zip(&*concurrent).enumerate() {
            let Cache { thread, uses, .. } = caches.at(reference.seat as usize);
            let line = &mut self.by_line[reference.line];
            let places = [lines::entry(uses, indices[at]), &mut line.first_use];
            let is_common = self.lines.is_shared(reference.line);
            let ledger = if is_common { &mut self.common_ledger } else { &mut *own_ledger };
            ledger.add(places, reference.region, [concurrent, private[at]]);
            if private[at] == Bin::OPEN {
                ledger.note_open(self.arrivals.len());
                self.arrivals.push(Arrival::Touch(FirstTouch {
                    is_first_of_all: concurrent == Bin::OPEN,
                    fills_hole: had_holes[at],
                    ..reference.first_touch(*thread, &self.sites)
                }));
            } else if private[at] == Bin::COHERENCE && !had_holes[at] {
                self.arrivals.push(Arrival::Refill(*thread));
            }
            if reference.writes & !line.is_written {
                line.is_written = true;
                self.arrivals.push(Arrival::Write(reference.line as u32));
            }
        }
        own_ledger.shorten(&mut self.regions, &mut self.arrivals);
        self.common_ledger.shorten(&mut self.regions, &mut self.arrivals);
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

host::tuned! {
    fn measure_references(stacks: &mut Stacks) {
        stacks.take_references();
    }
}
