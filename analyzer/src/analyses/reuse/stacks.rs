//! Finds each reference's distance in both profiles, and counts it, or leaves it to an owner.
//!
//! References are gathered, and then taken through each step together. Short loops let the CPU work on
//! many at once, which more than halves the time.

use std::{
    mem::{replace, take},
    ops::Range,
};

use rewake_formats::trace::{SpaceId, ThreadId};
use rustc_hash::FxHashMap;

use super::{
    arrivals::{Arrival, Arrivals, FirstTouch, Notice, Turn},
    bins::Bin,
    caches::{Cache, Caches},
    edges::{self, Edges, Handover, Legend},
    gathered::{GATHERED, Gathered, Maker, gather},
    ledger::{Entry, Ledger, Uses},
    lines::{Lines, View},
    lru::{Found, Lru},
    tallies::{Profiles, RegionTallies, SiteTallies},
};
use crate::{
    engine::{Counts, Outbox, Start},
    events::{Batch, Role},
    host,
    maps::Allowance,
    shared_memory::{SHARED, SharedMemory},
    subject::Subject,
};

/// Threads that run at once take turns after fewer accesses than this.
const LONG_RUN: usize = 4;
/// Stacks are handed over early when they take so many bytes, or have had so many references that a
/// count could overflow.
const MOST_BYTES: u64 = 20 << 20;
const MOST_REFERENCES: usize = 1 << 30;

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
    allowance: Allowance,
    lines: Lines,
    /// By space.
    views: Vec<View>,
    /// The lines of a space that has ended stay in it, where they add to the depth of older ones.
    concurrent: Lru,
    company: Company,
    /// By space: a thread that was under way at its start, and so has a stack from before.
    residents: FxHashMap<SpaceId, ThreadId>,
    /// Whether their stacks may have lines that processes share. No thread that touches one is alone.
    may_hold_shared: bool,
    caches: Caches,
    /// By thread: where its cache is, if it has one.
    seats: Vec<Option<(SpaceId, usize)>>,
    uses: Uses,
    ledgers: FxHashMap<SpaceId, Ledger>,
    /// For the lines that processes share. Those have no regions in common, so it lasts for the slice.
    common_ledger: Ledger,
    arrivals: Arrivals,
    references: usize,
    /// They are of one space, and while a thread is alone, of one region. Anything else that changes
    /// the stacks takes them first.
    gathered: Gathered,
    space: SpaceId,
    pub regions: RegionTallies,
    sites: SiteTallies,
    /// What the sites had at earlier handovers.
    found: Profiles,
}

impl Stacks {
    pub fn new(subject: &Subject, start: &Start, memory: &SharedMemory) -> Self {
        let private_owners = edges::private_owners(subject.trace);
        let mut sites = SiteTallies::default();
        let residents =
            FxHashMap::from_iter(start.carried.iter().map(|it| (it.batch().space, it.thread)));
        let are_apart = residents.len() == start.carried.len();
        let company = match &start.carried[..] {
            [] => Company::None,
            [alone] => Company::Alone(alone.thread, alone.batch().space),
            // Mostly one process runs, while a shell or a driver waits for it.
            _ if are_apart => Company::None,
            _ => {
                sites.split();
                Company::Several
            }
        };
        // With several threads a handover decides which lines are shared, and no option may move it.
        // So what does not fit goes to disk. If that fails, it stays in memory, where it is bounded.
        let room = start.room / 2;
        let has_threads = private_owners > 0;
        let is_bounded = has_threads && subject.options.memory.is_some();
        let allowance = Allowance::new(is_bounded.then_some(room));
        let uses = Uses::new(&allowance);
        Self {
            line_bits: subject.options.line_size.ilog2(),
            private_owners,
            most_bytes: if has_threads { MOST_BYTES } else { room.min(MOST_BYTES) },
            is_skimmed: start.role == Role::Skimmed,
            lines: Lines::new(&allowance),
            views: Vec::new(),
            concurrent: Lru::new(&allowance),
            company,
            may_hold_shared: residents.len() > 1 && memory.has_been_used(),
            residents,
            caches: Caches::new(&allowance),
            seats: vec![None; subject.trace.threads().len()],
            ledgers: FxHashMap::default(),
            common_ledger: Ledger::new(true, &uses),
            uses,
            allowance,
            arrivals: Arrivals::default(),
            references: 0,
            gathered: Gathered::new(),
            space: SpaceId(0),
            regions: RegionTallies::default(),
            sites,
            found: Profiles::default(),
        }
    }

    /// Starts an address space afresh.
    pub fn start_space(&mut self, space: SpaceId, after_gap: bool) {
        self.clear_space(space);
        self.arrivals.add_notice(Notice::Window { space, after_gap });
    }

    pub fn end_space(&mut self, space: SpaceId) {
        self.clear_space(space);
        self.arrivals.add_notice(Notice::SpaceEnd(space));
    }

    fn clear_space(&mut self, id: SpaceId) {
        self.end_region(id);
        self.ledgers.remove(&id);
        self.views.get_mut(id.index()).map(take);
        let seats = self.seats.iter_mut().filter_map(|seat| seat.take_if(|seat| seat.0 == id));
        seats.for_each(|(_, seat)| self.caches.leave_seat(seat));
        self.lines.release(id).into_iter().for_each(|lines| self.concurrent.abandon(lines));
        if matches!(self.company, Company::Alone(_, space) | Company::Left(space) if space == id) {
            // If only lines are left that nothing can touch again, the next thread is alone too.
            let leaves_lines = self.lines.has_shared() && self.private_owners > 0;
            let needs_split = leaves_lines || self.residents.len() > 1;
            self.company = if needs_split { Company::Left(SHARED) } else { Company::None };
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
        self.arrivals.add_notice(Notice::ThreadEnd(thread));
    }

    /// Decides which lines were private in the region that a space's threads leave.
    pub fn end_region(&mut self, space: SpaceId) {
        self.take_gathered();
        if let Some(ledger) = self.ledgers.get_mut(&space) {
            ledger.close(&mut self.uses, &mut self.regions, &mut self.arrivals);
        }
    }

    /// Makes the next touch of some bytes' lines cold.
    pub fn forget(&mut self, space: SpaceId, bytes: Range<u64>) {
        self.take_gathered();
        let lines = self.lines_of(bytes);
        if let Some(view) = self.views.get_mut(space.index()) {
            view.unlearn(&lines);
        }
        for lines in self.lines.existing(space, lines.clone()) {
            self.concurrent.forget(lines.clone());
            self.caches.change(lines, Lru::forget);
        }
        self.arrivals.add_notice(Notice::Forget(space, lines));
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
        self.arrivals.add_notice(Notice::Discard(lines));
    }

    fn lines_of(&self, bytes: Range<u64>) -> Range<u64> {
        bytes.start >> self.line_bits..bytes.end.div_ceil(1 << self.line_bits)
    }

    /// Goes on with empty stacks if these have grown large.
    pub fn make_room(&mut self, outbox: &mut Outbox<Edges>) {
        let size = self.concurrent.size()
            + self.caches.size()
            + self.uses.size()
            + self.arrivals.size()
            + self.common_ledger.size()
            + self.ledgers.values().map(Ledger::size).sum::<usize>();
        if size as u64 > self.most_bytes || self.references > MOST_REFERENCES {
            self.hand_over(outbox);
        }
    }

    /// Ends the slice.
    pub fn finish(mut self, outbox: &mut Outbox<Edges>) -> Profiles {
        self.hand_over(outbox);
        self.found.merge(Profiles::of(self.regions, self.sites, is_settled));
        self.found
    }

    /// Leaves the stacks to their owners.
    fn hand_over(&mut self, outbox: &mut Outbox<Edges>) {
        self.take_gathered();
        for ledger in self.ledgers.values_mut().chain([&mut self.common_ledger]) {
            ledger.close(&mut self.uses, &mut self.regions, &mut self.arrivals);
        }
        self.uses = Uses::new(&self.allowance);
        self.ledgers.clear();
        self.common_ledger = Ledger::new(true, &self.uses);
        self.views.clear();
        self.seats.fill(None);
        self.references = 0;
        if self.is_skimmed {
            self.arrivals.add_notice(Notice::Skim);
        }

        let concurrent = replace(&mut self.concurrent, Lru::new(&self.allowance));
        let concurrent = concurrent.into_held(|line| line as u32);
        let private = replace(&mut self.caches, Caches::new(&self.allowance)).into_held();
        let mut held = Vec::from_iter(private.map(|(thread, held)| (Some(thread), held)));
        if let Company::Alone(thread, _) = self.company
            && self.private_owners > 0
        {
            held.push((Some(thread), concurrent.clone()));
        }
        held.push((None, concurrent));
        let legend = Legend {
            pages: replace(&mut self.lines, Lines::new(&self.allowance)).pages().to_vec(),
            regions: self.regions.regions.clone(),
            rows: self.sites.keys.clone(),
        };
        let handover = Handover { legend, arrivals: take(&mut self.arrivals), held };
        handover.send(self.private_owners, outbox);

        let sites = take(&mut self.sites);
        self.found.merge(Profiles::of(RegionTallies::default(), sites, is_settled));
        if self.company == Company::Several {
            self.sites.split();
        }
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
        let space = batch.space;
        let line_bits = self.line_bits;
        let seat = match self.seats[batch.thread.index()] {
            Some((_, seat)) if space == self.space => seat as u32,
            _ => self.turn_to(batch.thread, space, region),
        };
        self.gathered.turn_to(Maker { seat, region });
        let Range { start: mut next, end } = accesses;
        while next < end {
            if end - next >= LONG_RUN {
                let view = &self.views[space.index()];
                next +=
                    gather(&mut self.gathered, view, line_bits, &self.sites, batch, next..end - 1);
            }
            let access = &batch.accesses[next];
            let row = self.sites.row(access.site, batch.object(next));
            next += 1;
            let (mut number, last) = access.lines(line_bits).into_inner();
            loop {
                let line = match self.views[space.index()].recall(number) {
                    Some(line) => line,
                    None => self.find_line(batch, number, memory),
                };
                self.gathered.push(line, row, access.kind);
                if self.gathered.count == GATHERED {
                    self.take_gathered();
                }
                if number == last {
                    break;
                }
                number += 1;
            }
        }
    }

    /// The index of a line that a batch's thread is about to refer to.
    #[inline(never)]
    fn find_line(&mut self, batch: &Batch, number: u64, memory: &SharedMemory) -> u32 {
        let view = &mut self.views[batch.space.index()];
        let line = view.find((batch.space, number), self.line_bits, &mut self.lines, memory);
        if self.may_hold_shared && self.company != Company::Several && self.lines.is_shared(line) {
            self.take_gathered();
            self.split();
            let region = self.gathered.maker.region;
            let seat = self.turn_to(batch.thread, batch.space, region);
            self.gathered.turn_to(Maker { seat, region });
        }
        line
    }

    /// Prepares for a thread that has no seat, or is in another space than the last. Returns its seat.
    #[inline(never)]
    fn turn_to(&mut self, thread: ThreadId, id: SpaceId, region: u32) -> u32 {
        let alone = Company::Alone(thread, id);
        if self.company != alone || self.gathered.maker.region != region {
            self.take_gathered();
        }
        self.space = id;
        if self.views.len() <= id.index() {
            self.views.resize_with(id.index() + 1, View::default);
        }
        let has_space_alone =
            self.residents.len() < 2 || self.residents.get(&id).is_none_or(|it| *it == thread);
        if self.company == Company::None && has_space_alone || self.company == alone {
            self.company = alone;
            return 0;
        }
        if self.company != Company::Several {
            self.split();
        }
        let new_seat = || {
            let cache = Cache::new(thread, Lru::new(&self.allowance), &self.allowance);
            (id, self.caches.take_seat(cache))
        };
        self.seats[thread.index()].get_or_insert_with(new_seat).1 as u32
    }

    /// Gives the thread that was alone a stack of its own.
    #[cold]
    fn split(&mut self) {
        self.sites.split();
        if let Company::Alone(thread, space) = self.company {
            let cache = Cache::new(thread, self.concurrent.clone(), &self.allowance);
            self.seats[thread.index()] = Some((space, self.caches.take_seat(cache)));
            self.views.resize_with(self.views.len().max(space.index() + 1), View::default);
        }
        self.company = Company::Several;
    }

    #[inline(never)]
    fn take_gathered(&mut self) {
        if self.gathered.count == 0 {
            return;
        }
        self.references += self.gathered.count;
        if let Company::Alone(thread, _) = self.company {
            measure_alone(self, thread);
        } else {
            let mut concurrent = [Bin::COLD; GATHERED];
            self.gathered.end_turn();
            measure_concurrent(self, &mut concurrent);
            measure_private(self, &concurrent);
        }
        self.gathered.clear();
    }

    #[inline(always)]
    fn take_alone(&mut self, thread: ThreadId) {
        let Gathered { lines, rows, count, maker, .. } = &self.gathered;
        let turn = Turn { thread, region: maker.region };
        let mut bins = [Bin::COLD; GATHERED];
        self.concurrent.touch_all(
            lines[..*count].iter().map(|&line| line as usize),
            #[inline(always)]
            |at, found| {
                bins[at] = found.bin();
                if let Found::Far { bin: Bin::OPEN, .. } = found {
                    let touch = FirstTouch {
                        line: lines[at],
                        row: rows[at],
                        is_first_of_all: true,
                        fills_hole: false,
                        is_first_write: false,
                        is_shared: false,
                    };
                    self.arrivals.add(turn, Arrival::Touch(touch));
                }
            },
        );
        let bins = &bins[..*count];
        self.sites.concurrent.add_all(rows, bins);
        self.regions.of(maker.region).add_alone(bins);
    }

    #[inline(always)]
    fn take_concurrent(&mut self, bins: &mut [Bin; GATHERED]) {
        let Gathered { lines, rows, count, .. } = &self.gathered;
        self.concurrent.touch_all(
            lines[..*count].iter().map(|&line| line as usize),
            #[inline(always)]
            |at, found| bins[at] = found.bin(),
        );
        self.sites.concurrent.add_all(&rows[..*count], bins);
    }

    /// Takes each turn through its thread's cache, and logs it.
    #[inline(always)]
    fn take_private(&mut self, concurrent: &[Bin; GATHERED]) {
        let Self { gathered, caches, uses, arrivals, common_ledger, .. } = self;
        let Gathered { lines, rows, kinds, turns, .. } = &*gathered;
        caches.cover(self.concurrent.extent());
        uses.cover(self.concurrent.extent());
        let own_ledger = self.ledgers.entry(self.space).or_insert_with(|| Ledger::new(false, uses));
        own_ledger.expect(arrivals);
        common_ledger.expect(arrivals);
        let mut private = [Bin::COLD; GATHERED];
        for &(Maker { seat, region }, ref range) in turns {
            let seat = seat as usize;
            let mut cache = caches.lend(seat);
            let Cache { thread, lru, pages, user } = &mut *cache;
            let turn = Turn { thread: *thread, region };
            lru.touch_all(
                lines[range.clone()].iter().map(|&line| pages.index(line as usize)),
                #[inline(always)]
                |position, found| {
                    let at = (range.start + position) % GATHERED;
                    let line = lines[at];
                    let writes = kinds[at].writes();
                    let (bin, had_hole) = match found {
                        Found::Far { bin, had_hole } => (bin, had_hole),
                        Found::Near(distance) => {
                            private[at] = Bin::near(distance);
                            if writes & !caches.is_sole_writer(seat, line as usize)
                                && caches.acquire(seat, line as usize, true)
                            {
                                arrivals.add_write(line);
                            }
                            return;
                        }
                    };
                    private[at] = bin;
                    let is_first_write =
                        writes | !bin.is_reuse() && caches.acquire(seat, line as usize, writes);
                    if bin == Bin::OPEN {
                        let touch = FirstTouch {
                            line,
                            row: rows[at],
                            is_first_of_all: concurrent[at] == Bin::OPEN,
                            fills_hole: had_hole,
                            is_first_write,
                            is_shared: false,
                        };
                        return arrivals.add(turn, Arrival::Touch(touch));
                    }
                    if bin == Bin::COHERENCE && !had_hole {
                        arrivals.add(turn, Arrival::Refill);
                    }
                    if is_first_write {
                        arrivals.add_write(line);
                    }
                },
            );

            let entry = |at: usize| {
                let at = at % GATHERED;
                Entry { line: lines[at], bins: [concurrent[at], private[at]] }
            };
            let entries = || range.clone().map(entry);
            if self.lines.has_shared() {
                let is_common = |entry: &Entry| self.lines.is_shared(entry.line);
                own_ledger.add(uses, (user, pages), region, entries().filter(|it| !is_common(it)));
                common_ledger.add(uses, (user, pages), region, entries().filter(is_common));
            } else {
                own_ledger.add(uses, (user, pages), region, entries());
            }
            caches.give_back(seat, cache);
        }
        self.sites.private().add_all(&rows[..gathered.count], &private);
        own_ledger.shorten(uses, &mut self.regions, arrivals);
        common_ledger.shorten(uses, &mut self.regions, arrivals);
    }
}

/// Whether a worker counts the references in a bin.
fn is_settled(bin: Bin) -> bool {
    bin != Bin::OPEN
}

host::tuned! {
    fn measure_alone(stacks: &mut Stacks, thread: ThreadId) {
        stacks.take_alone(thread);
    }
}

host::tuned! {
    fn measure_concurrent(stacks: &mut Stacks, bins: &mut [Bin; GATHERED]) {
        stacks.take_concurrent(bins);
    }
}

host::tuned! {
    fn measure_private(stacks: &mut Stacks, concurrent: &[Bin; GATHERED]) {
        stacks.take_private(concurrent);
    }
}
