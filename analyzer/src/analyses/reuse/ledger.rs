//! Tells private lines from shared ones.
//!
//! Which a line is shows only when the region or the slice ends, so references wait in a log until then.
//! A log that grows long is settled by the counts so far, which bounds its memory.

use super::{
    arrivals::Arrivals,
    bins::Bin,
    lines::{self, OwnPages},
    tallies::RegionTallies,
};
use crate::maps::{Allowance, Array};

/// A line is private if one thread makes this many tenths of its references.
const PRIVATE_TENTHS: u64 = 9;
/// A ledger's logs are long with this many references.
const LONG: usize = 1 << 22;
/// A log is full with about this many entries of a kind, so that none is copied when it is large.
const FULL: usize = if cfg!(test) { 50 } else { (1 << 16) - 256 };
/// How many logs keep their memory when they are settled.
const KEPT_LOGS: usize = 4;

/// One thread's references to one line in one round. A *ticket* stands for the thread and the round.
/// Tickets rise from 1, so that what is left from earlier rounds never needs clearing.
#[derive(Clone, Copy, Default)]
struct Use {
    ticket: u32,
    references: u32,
}

/// Marks the ticket of a line's first use, if there are more. In place of its references, that use
/// then has the index of a [`Crowd`].
const CROWDED: u32 = 1 << 31;

/// The references to a line that several threads use.
#[derive(Clone, Copy)]
struct Crowd {
    line: u32,
    /// Those of the first thread, of all, and the most of any one.
    first: u32,
    all: u32,
    most: u32,
}

/// One reference.
#[derive(Clone, Copy)]
pub struct Entry {
    pub line: u32,
    /// In CRD and in PRD.
    pub bins: [Bin; 2],
}

impl Entry {
    /// As 20, 7 and 5 bits, if it fits, as most do.
    #[inline(always)]
    fn pack(self) -> Option<u32> {
        let [concurrent, private] = self.bins.map(|bin| u32::from(bin.0));
        let fits = self.line >> 20 | concurrent >> 7 | private >> 5 == 0;
        fits.then_some(self.line << 12 | concurrent << 5 | private)
    }

    #[inline(always)]
    fn unpack(word: u32) -> Self {
        Self { line: word >> 12, bins: [Bin((word >> 5) as u16 % 128), Bin(word as u16 % 32)] }
    }
}

/// Some references in the region with an index.
struct Log {
    region: u32,
    packed: Array<u32>,
    others: Array<Entry>,
}

/// What all ledgers know of each line. A line is in only one.
pub struct Uses {
    /// By line: its first use in the last round that had any.
    firsts: Array<Use>,
    /// A bit for each line that is shared, while a ledger settles.
    shared: Array<u64>,
    last_ticket: u32,
}

impl Uses {
    pub fn new(allowance: &Allowance) -> Self {
        Self { firsts: Array::new(allowance), shared: Array::new(allowance), last_ticket: 0 }
    }

    /// Makes room for the lines with indices below an extent.
    pub fn cover(&mut self, extent: usize) {
        self.firsts.grow_to(extent, Use::default());
        self.shared.grow_to(extent.div_ceil(64), 0);
    }

    pub fn size(&self) -> usize {
        size_of_val(&self.firsts[..])
    }
}

/// What ledgers know of one thread.
pub struct User {
    /// For the ledger of its own space, and for that of the memory that processes share.
    tickets: [u32; 2],
    /// By its own index of a line: its use, if that is not the line's first.
    later: Array<Use>,
}

impl User {
    pub fn new(allowance: &Allowance) -> Self {
        Self { tickets: [0; 2], later: Array::new(allowance) }
    }

    pub fn size(&self) -> usize {
        size_of_val(&self.later[..])
    }
}

/// The references of one address space since its threads last met.
pub struct Ledger {
    /// Whether it is for the memory that processes share.
    is_common: bool,
    /// Tickets up to this one are of earlier rounds.
    expired: u32,
    crowds: Array<Crowd>,
    /// The first `open` are in use.
    logs: Vec<Log>,
    open: usize,
    /// How many references they have, and how many arrivals came before those.
    logged: usize,
    earlier_arrivals: usize,
}

impl Ledger {
    pub fn new(is_common: bool, uses: &Uses) -> Self {
        Self {
            is_common,
            expired: uses.last_ticket,
            crowds: Array::new(uses.firsts.allowance()),
            logs: Vec::new(),
            open: 0,
            logged: 0,
            earlier_arrivals: 0,
        }
    }

    /// Prepares for references, whose first touches will be among the next arrivals.
    #[inline(always)]
    pub fn expect(&mut self, arrivals: &Arrivals) {
        if self.logged == 0 {
            self.earlier_arrivals = arrivals.len();
        }
    }

    /// Logs some references of a thread, in the region with an index.
    #[inline(always)]
    pub fn add(
        &mut self,
        uses: &mut Uses,
        (user, pages): (&mut User, &OwnPages),
        region: u32,
        entries: impl Iterator<Item = Entry>,
    ) {
        let ticket = &mut user.tickets[usize::from(self.is_common)];
        if *ticket <= self.expired {
            uses.last_ticket += 1;
            *ticket = uses.last_ticket;
        }
        let ticket = *ticket;
        let index = self.log_for(region);
        let log = &mut self.logs[index];
        let before = log.packed.len() + log.others.len();
        let firsts = &mut uses.firsts[..];
        for entry in entries {
            let first = &mut firsts[entry.line as usize];
            if first.ticket == ticket {
                first.references += 1;
            } else if first.ticket & !CROWDED <= self.expired {
                *first = Use { ticket, references: 1 };
            } else {
                let crowd = crowd_of(&mut self.crowds, first, entry.line);
                crowd.add(first.ticket == ticket | CROWDED, ticket, user, pages);
            }
            match entry.pack() {
                Some(word) => log.packed.push(word),
                None => log.others.push(entry),
            }
        }
        self.logged += log.packed.len() + log.others.len() - before;
    }

    /// About how many bytes it takes beside its logs.
    pub fn size(&self) -> usize {
        size_of_val(&self.crowds[..])
    }

    /// Counts what is logged, if that is long.
    #[inline(always)]
    pub fn shorten(
        &mut self,
        uses: &mut Uses,
        tallies: &mut RegionTallies,
        arrivals: &mut Arrivals,
    ) {
        if self.logged >= LONG {
            self.settle(uses, tallies, arrivals);
        }
    }

    /// Counts what is logged, and starts afresh.
    pub fn close(&mut self, uses: &mut Uses, tallies: &mut RegionTallies, arrivals: &mut Arrivals) {
        self.settle(uses, tallies, arrivals);
        self.expired = uses.last_ticket;
        self.crowds.clear();
    }

    /// The index of a log that has room.
    #[inline(always)]
    fn log_for(&mut self, region: u32) -> usize {
        let latest = self.logs[..self.open].iter().rposition(|log| log.region == region);
        let has_room = |&index: &usize| {
            self.logs[index].packed.len() < FULL && self.logs[index].others.len() < FULL
        };
        latest.filter(has_room).unwrap_or_else(|| self.open_log(region))
    }

    #[cold]
    fn open_log(&mut self, region: u32) -> usize {
        if self.open == self.logs.len() {
            let allowance = self.crowds.allowance();
            let packed = Array::new(allowance);
            self.logs.push(Log { region, packed, others: Array::new(allowance) });
        }
        self.logs[self.open].region = region;
        self.open += 1;
        self.open - 1
    }

    /// Counts what is logged.
    #[inline(never)]
    fn settle(&mut self, uses: &mut Uses, tallies: &mut RegionTallies, arrivals: &mut Arrivals) {
        let shared = &mut uses.shared[..];
        let mut has_shared = false;
        for crowd in self.crowds.iter().filter(|crowd| crowd.is_shared()) {
            shared[crowd.line as usize / 64] |= 1 << (crowd.line % 64);
            has_shared = true;
        }
        let is_shared = |line: u32| shared[line as usize / 64] >> (line % 64) & 1 != 0;
        for log in &mut self.logs[..self.open] {
            let tally = tallies.of(log.region);
            let mut count = |Entry { line, bins: [concurrent, private] }| {
                let sharing = usize::from(is_shared(line));
                tally.at(concurrent)[sharing][0] += 1;
                tally.at(private)[sharing][1] += 1;
            };
            log.packed.iter().for_each(|&word| count(Entry::unpack(word)));
            log.others.iter().for_each(|&entry| count(entry));
            log.packed.clear();
            log.others.clear();
        }
        if has_shared && self.logged > 0 {
            arrivals.mark_shared(self.earlier_arrivals, is_shared);
        }
        self.crowds.iter().for_each(|crowd| shared[crowd.line as usize / 64] = 0);
        self.logs.truncate(KEPT_LOGS);
        self.open = 0;
        self.logged = 0;
    }
}

/// The crowd of a line with a first use in this round.
#[inline(always)]
fn crowd_of<'c>(crowds: &'c mut Array<Crowd>, first: &mut Use, line: u32) -> &'c mut Crowd {
    if first.ticket & CROWDED == 0 {
        let references = first.references;
        *first = Use { ticket: first.ticket | CROWDED, references: crowds.len() as u32 };
        crowds.push(Crowd { line, first: references, all: references, most: references });
    }
    &mut crowds[first.references as usize]
}

impl Crowd {
    /// Counts a reference by the line's first thread, or by another.
    #[inline(always)]
    fn add(&mut self, is_first: bool, ticket: u32, user: &mut User, pages: &OwnPages) {
        let references = if is_first {
            &mut self.first
        } else {
            let index = pages.existing(self.line as usize).expect("the thread has touched it");
            let own = lines::entry(&mut user.later, index);
            if own.ticket != ticket {
                *own = Use { ticket, references: 0 };
            }
            &mut own.references
        };
        *references += 1;
        self.most = self.most.max(*references);
        self.all += 1;
    }

    fn is_shared(&self) -> bool {
        10 * u64::from(self.most) < PRIVATE_TENTHS * u64::from(self.all)
    }
}
