//! Tells private lines from shared ones.
//!
//! Which a line is shows only when the region ends, so references wait in a log until then. A log that
//! grows long is settled by the counts so far, which keeps memory in proportion to the lines.

use super::{bins::Bin, lines, tallies::RegionTallies};

/// A line is private if one thread makes this many tenths of its references.
const PRIVATE_TENTHS: u64 = 9;
/// A log is long with this many references, and this many for each line of each thread.
const LONG: usize = 1 << 22;
const LONG_PER_USE: usize = 12;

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
    closed: u64,
    log: Vec<Entry>,
}

impl Ledger {
    /// Logs a reference in the region with an index. It gets two places, in which to remember the
    /// thread's use of the line and the line's first use. They start as 0, and never need clearing.
    #[inline(always)]
    pub fn add(&mut self, [own, first]: [&mut u64; 2], region: u32, bins: [Bin; 2]) {
        let index = |number: u64| (number - self.closed - 1) as u32;
        if *own <= self.closed {
            *own = self.closed + 1 + self.uses.len() as u64;
            if *first <= self.closed {
                *first = *own;
            }
            self.uses.push(Use { first: index(*first), references: 0 });
        }
        self.log.push(Entry { used: index(*own), region, bins });
    }

    /// Counts what is logged, if that is long.
    pub fn shorten(&mut self, tallies: &mut RegionTallies) {
        if self.log.len() >= LONG && self.log.len() >= LONG_PER_USE * self.uses.len() {
            self.settle(tallies);
        }
    }

    /// Counts what is logged, and starts afresh.
    pub fn close(&mut self, tallies: &mut RegionTallies) {
        self.settle(tallies);
        self.closed += self.uses.len() as u64;
        self.uses.clear();
    }

    /// Counts what is logged.
    #[inline(never)]
    pub fn settle(&mut self, tallies: &mut RegionTallies) {
        self.log.iter().for_each(|entry| self.uses[entry.used as usize].references += 1);
        let is_shared = self.shared_uses();
        for &Entry { used, region, bins } in &self.log {
            let (sharing, counts) = (usize::from(is_shared[used as usize]), tallies.of(region));
            for (profile, bin) in bins.into_iter().enumerate() {
                lines::entry(counts, bin.0.into()).by_sharing[sharing][profile] += 1;
            }
        }
        self.log.clear();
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
