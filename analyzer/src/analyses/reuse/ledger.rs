//! Tells private lines from shared ones.
//!
//! Which a line is shows only when the region or the slice ends, so references wait in a log until then.
//! A log that grows long is settled by the counts so far, which bounds its memory.

use super::{bins::Bin, edges::Arrival, lines, tallies::RegionTallies};

/// A line is private if one thread makes this many tenths of its references.
const PRIVATE_TENTHS: u64 = 9;
/// A log is long with this many references.
const LONG: usize = 1 << 22;

/// One thread's use of one line.
struct Use {
    /// The index of the line's first use.
    first: u32,
    references: u64,
}

/// One reference.
struct Entry {
    /// The indices of its use and its region.
    used: u32,
    region: u32,
    /// In CRD and in PRD.
    bins: [Bin; 2],
}

/// The references of one address space since its threads last met.
#[derive(Default)]
pub struct Ledger {
    uses: Vec<Use>,
    /// How many uses came before those. A place holds the number of its use among all, from 1.
    closed: u32,
    log: Vec<Entry>,
    /// The first touches in the log: the index of each among the arrivals, and that of its use.
    open: Vec<(u32, u32)>,
}

impl Ledger {
    /// Logs a reference in the region with an index. It gets two places, in which to remember the
    /// thread's use of the line and the line's first use. They start as 0, and never need clearing.
    #[inline(always)]
    pub fn add(&mut self, [own, first]: [&mut u32; 2], region: u32, bins: [Bin; 2]) {
        let index = |number: u32| number - self.closed - 1;
        if *own <= self.closed {
            *own = self.closed + 1 + self.uses.len() as u32;
            if *first <= self.closed {
                *first = *own;
            }
            self.uses.push(Use { first: index(*first), references: 0 });
        }
        self.log.push(Entry { used: index(*own), region, bins });
    }

    /// Notes that the last reference is among the arrivals, where it must be told its sharing.
    #[inline(always)]
    pub fn note_open(&mut self, arrival: usize) {
        self.open.extend(self.log.last().map(|entry| (arrival as u32, entry.used)));
    }

    /// About how many bytes it takes beside its log, also while it settles.
    pub fn size(&self) -> usize {
        2 * size_of_val(&self.uses[..]) + size_of_val(&self.open[..])
    }

    /// Counts what is logged, if that is long.
    pub fn shorten(&mut self, tallies: &mut RegionTallies, arrivals: &mut [Arrival]) {
        if self.log.len() >= LONG {
            self.settle(tallies, arrivals);
        }
    }

    /// Counts what is logged, and starts afresh.
    pub fn close(&mut self, tallies: &mut RegionTallies, arrivals: &mut [Arrival]) {
        self.settle(tallies, arrivals);
        self.closed += self.uses.len() as u32;
        self.uses.clear();
    }

    /// Counts what is logged.
    #[inline(never)]
    fn settle(&mut self, tallies: &mut RegionTallies, arrivals: &mut [Arrival]) {
        self.log.iter().for_each(|entry| self.uses[entry.used as usize].references += 1);
        let is_shared = self.shared_uses();
        for &Entry { used, region, bins } in &self.log {
            let (sharing, counts) = (usize::from(is_shared[used as usize]), tallies.of(region));
            for (profile, bin) in bins.into_iter().enumerate() {
                lines::entry(counts, bin.0.into()).by_sharing[sharing][profile] += 1;
            }
        }
        self.log.clear();
        for (arrival, used) in self.open.drain(..) {
            if let Arrival::Touch(touch) = &mut arrivals[arrival as usize] {
                touch.is_shared = is_shared[used as usize];
            }
        }
    }

    /// By use: whether its line is shared.
    fn shared_uses(&self) -> Vec<bool> {
        // By first use, for lines with several: all references, and the most of one thread.
        let mut totals = vec![(0, 0); self.uses.len()];
        for (_, later) in (0..).zip(&self.uses).filter(|(index, u)| u.first != *index) {
            let (all, most) = &mut totals[later.first as usize];
            if *all == 0 {
                let references = self.uses[later.first as usize].references;
                (*all, *most) = (references, references);
            }
            (*all, *most) = (*all + later.references, later.references.max(*most));
        }
        let totals = self.uses.iter().map(|u| totals[u.first as usize]);
        totals.map(|(all, most)| 10 * most < PRIVATE_TENTHS * all).collect()
    }
}
