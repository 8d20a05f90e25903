//! Counts references by bin: for each region, and for each site and object.

use std::collections::{BTreeMap, BTreeSet};

use rewake_formats::trace::{ProcessId, SiteId, ThreadId};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::bins::{Bin, COARSE_BINS};
use crate::{
    engine::{self, Keys},
    events::ObjectKey,
    events::Region,
    maps::Memo,
};

/// The counts of a bin in CRD and in PRD.
pub type Pair = [u64; 2];

/// All that was found. A key may occur more than once in a list.
#[derive(Default, Serialize, Deserialize)]
pub struct Profiles {
    /// By region, whether the lines are shared, and bin.
    pub by_region: Vec<((Region, bool, Bin), Pair)>,
    /// By site, object and the first bin of a power of two.
    pub by_site: Vec<((SiteId, ObjectKey, Bin), Pair)>,
    /// Who worked where.
    pub threads: BTreeSet<(Region, ThreadId)>,
    /// The most threads of each process that worked between two meetings.
    pub cores: BTreeMap<ProcessId, u64>,
    pub waiting_instructions: u64,
}

impl Profiles {
    pub fn note_cores(&mut self, process: ProcessId, cores: u64) {
        let most = self.cores.entry(process).or_default();
        *most = cores.max(*most);
    }
}

impl engine::Counts for Profiles {
    fn merge(&mut self, mut other: Self) {
        self.by_region.append(&mut other.by_region);
        self.by_site.append(&mut other.by_site);
        self.threads.append(&mut other.threads);
        other.cores.into_iter().for_each(|(process, cores)| self.note_cores(process, cores));
        self.waiting_instructions += other.waiting_instructions;
    }

    fn scale(&mut self, factor: u64) {
        let pairs = self
            .by_region
            .iter_mut()
            .map(|row| &mut row.1)
            .chain(self.by_site.iter_mut().map(|row| &mut row.1));
        pairs.flatten().for_each(|count| *count *= factor);
    }

    fn translate(&mut self, keys: &Keys) {
        self.by_site.iter_mut().for_each(|((_, object, _), _)| *object = keys.object(*object));
    }
}

/// One region's counts of a bin.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    /// Of private lines, then of shared ones.
    pub by_sharing: [Pair; 2],
    /// From the time when there was one thread: private, and the same in both profiles.
    pub alone: u64,
}

#[derive(Default)]
pub struct RegionTallies {
    indices: FxHashMap<Region, u32>,
    /// By index.
    pub regions: Vec<Region>,
    /// By index and bin.
    counts: Vec<Vec<Counts>>,
}

impl RegionTallies {
    pub fn index(&mut self, region: Region) -> u32 {
        *self.indices.entry(region).or_insert_with(|| {
            self.regions.push(region);
            self.counts.push(Vec::new());
            self.counts.len() as u32 - 1
        })
    }

    /// A region's counts, for [`lines::entry`](super::lines::entry).
    #[inline(always)]
    pub fn of(&mut self, index: u32) -> &mut Vec<Counts> {
        &mut self.counts[index as usize]
    }

    /// Lists the counts, and starts again from none.
    pub fn drain(&mut self) -> Vec<((Region, bool, Bin), Pair)> {
        let mut list = Vec::new();
        for (&region, &index) in &self.indices {
            for (bin, counts) in (0..).map(Bin).zip(self.counts[index as usize].drain(..)) {
                let [private, shared] = counts.by_sharing;
                let pairs = [(false, private.map(|count| count + counts.alone)), (true, shared)];
                let found = pairs.into_iter().filter(|(_, pair)| *pair != [0; 2]);
                list.extend(found.map(|(is_shared, pair)| ((region, is_shared, bin), pair)));
            }
        }
        list
    }
}

/// Small in tests, so that counts overflow.
#[cfg(test)]
type Low = u8;
#[cfg(not(test))]
type Low = u32;

/// The low bits of a site's counts. Those of the usual, near reuses share a cache line.
#[derive(Clone)]
#[repr(align(64))]
struct Row([Low; COARSE_BINS]);

/// One profile's counts, by row and coarse bin.
#[derive(Clone, Default)]
struct Rows {
    low: Vec<Row>,
    high: FxHashMap<(u32, usize), u64>,
}

impl Rows {
    fn push(&mut self) {
        self.low.push(Row([0; _]));
    }

    #[inline(always)]
    fn add(&mut self, rows: impl Iterator<Item = u32>, bins: &[Bin]) {
        let low = &mut self.low[..];
        for (row, bin) in rows.zip(bins.iter().map(|bin| bin.coarse())) {
            let count = &mut low[row as usize].0[bin];
            *count = count.wrapping_add(1);
            if *count == 0 {
                carry(&mut self.high, (row, bin));
            }
        }
    }

    fn of(&self, row: u32) -> impl Iterator<Item = u64> {
        let high = move |bin| self.high.get(&(row, bin)).copied().unwrap_or(0);
        (0..).zip(self.low[row as usize].0).map(move |(bin, low)| high(bin) + u64::from(low))
    }

    fn clear(&mut self) {
        self.low.fill(Row([0; _]));
        self.high.clear();
    }
}

#[cold]
#[inline(never)]
fn carry(high: &mut FxHashMap<(u32, usize), u64>, place: (u32, usize)) {
    *high.entry(place).or_default() += 1 << Low::BITS;
}

#[derive(Default)]
pub struct SiteTallies {
    rows: Memo,
    /// By row.
    pub keys: Vec<(SiteId, ObjectKey)>,
    concurrent: Rows,
    /// None while it would be the same.
    private: Option<Rows>,
}

impl SiteTallies {
    /// Counts the two profiles apart from now on.
    pub fn split(&mut self) {
        self.private = Some(self.concurrent.clone());
    }

    #[inline(always)]
    pub fn row(&mut self, site: SiteId, object: ObjectKey) -> u32 {
        self.rows.get(object.0, site, || {
            self.keys.push((site, object));
            self.concurrent.push();
            self.private.iter_mut().for_each(Rows::push);
            self.keys.len() as u32 - 1
        })
    }

    /// The same, if it is at hand.
    #[inline(always)]
    pub fn recall(&self, site: SiteId, object: ObjectKey) -> Option<u32> {
        self.rows.recall(object.0, site)
    }

    #[inline(always)]
    pub fn add_concurrent(&mut self, rows: impl Iterator<Item = u32>, bins: &[Bin]) {
        self.concurrent.add(rows, bins);
    }

    #[inline(always)]
    pub fn add_private(&mut self, rows: impl Iterator<Item = u32>, bins: &[Bin]) {
        self.private.as_mut().expect("the profiles were split").add(rows, bins);
    }

    /// Lists the counts, and starts again from none.
    pub fn drain(&mut self) -> Vec<((SiteId, ObjectKey, Bin), Pair)> {
        let private = self.private.as_ref().unwrap_or(&self.concurrent);
        let mut list = Vec::new();
        for (row, &(site, object)) in (0..).zip(&self.keys) {
            let pairs = self.concurrent.of(row).zip(private.of(row));
            let found = pairs.enumerate().filter(|(_, pair)| *pair != (0, 0));
            list.extend(
                found.map(|(bin, pair)| ((site, object, Bin::of_coarse(bin)), pair.into())),
            );
        }
        self.concurrent.clear();
        self.private.iter_mut().for_each(Rows::clear);
        list
    }
}
