//! Counts references by bin: for each region, and for each site and object.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::Hash,
};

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

/// Counts by key. A key may occur more than once, but merging does not make it occur ever more often.
#[derive(Serialize, Deserialize)]
pub struct Sums<K> {
    pub list: Vec<(K, Pair)>,
    /// Where in the list the keys are that were merged into it.
    #[serde(skip, default = "FxHashMap::default")]
    places: FxHashMap<K, u32>,
}

impl<K> Default for Sums<K> {
    fn default() -> Self {
        Self { list: Vec::new(), places: FxHashMap::default() }
    }
}

impl<K: Copy + Eq + Hash> Sums<K> {
    fn merge(&mut self, other: Self) {
        if self.list.is_empty() {
            *self = other;
            return;
        }
        for (key, pair) in other.list {
            let place = *self.places.entry(key).or_insert_with(|| {
                self.list.push((key, [0; 2]));
                self.list.len() as u32 - 1
            });
            let sum = &mut self.list[place as usize].1;
            *sum = [sum[0] + pair[0], sum[1] + pair[1]];
        }
    }
}

/// All that was found.
#[derive(Default, Serialize, Deserialize)]
pub struct Profiles {
    /// By region, whether the lines are shared, and bin.
    pub by_region: Sums<(Region, bool, Bin)>,
    /// By site, object and the first bin of a power of two.
    pub by_site: Sums<(SiteId, ObjectKey, Bin)>,
    /// Who worked where.
    pub threads: BTreeSet<(Region, ThreadId)>,
    /// The most threads of each process that worked between two meetings.
    pub cores: BTreeMap<ProcessId, u64>,
    pub waiting_instructions: u64,
}

impl Profiles {
    /// What the tallies have in the chosen bins.
    pub fn of(regions: RegionTallies, sites: SiteTallies, is_chosen: fn(Bin) -> bool) -> Self {
        let mut found = Self::default();
        found.by_region.list = regions.into_list();
        found.by_region.list.retain(|&((.., bin), _)| is_chosen(bin));
        found.by_site.list = sites.into_list();
        found.by_site.list.retain(|&((.., bin), _)| is_chosen(bin));
        found
    }

    /// All counts of references.
    pub fn pairs(&mut self) -> impl Iterator<Item = &mut Pair> {
        let by_region = self.by_region.list.iter_mut().map(|row| &mut row.1);
        by_region.chain(self.by_site.list.iter_mut().map(|row| &mut row.1))
    }

    pub fn note_cores(&mut self, process: ProcessId, cores: u64) {
        let most = self.cores.entry(process).or_default();
        *most = cores.max(*most);
    }
}

impl engine::Counts for Profiles {
    fn merge(&mut self, mut other: Self) {
        self.by_region.merge(other.by_region);
        self.by_site.merge(other.by_site);
        self.threads.append(&mut other.threads);
        other.cores.into_iter().for_each(|(process, cores)| self.note_cores(process, cores));
        self.waiting_instructions += other.waiting_instructions;
    }

    fn scale(&mut self, factor: u64) {
        self.pairs().flatten().for_each(|count| *count *= factor);
    }

    fn translate(&mut self, keys: &Keys) {
        self.by_site.places.clear();
        for ((_, object, _), _) in &mut self.by_site.list {
            *object = keys.object(*object);
        }
    }
}

/// One region's counts, by bin.
#[derive(Default)]
pub struct RegionTally {
    /// Of private lines, then of shared ones.
    by_sharing: Vec<[Pair; 2]>,
    /// From the time when there was one thread: private, and the same in both profiles.
    alone: Vec<u64>,
}

impl RegionTally {
    #[inline(always)]
    pub fn at(&mut self, bin: Bin) -> &mut [Pair; 2] {
        count_of(&mut self.by_sharing, bin)
    }

    #[inline(always)]
    pub fn add_alone(&mut self, bins: &[Bin]) {
        bins.iter().for_each(|&bin| *count_of(&mut self.alone, bin) += 1);
    }
}

#[inline(always)]
fn count_of<T: Default>(counts: &mut Vec<T>, bin: Bin) -> &mut T {
    let index = usize::from(bin.0);
    if index < counts.len() { &mut counts[index] } else { grow(counts, index) }
}

#[cold]
#[inline(never)]
fn grow<T: Default>(counts: &mut Vec<T>, index: usize) -> &mut T {
    counts.resize_with(index + 1, T::default);
    &mut counts[index]
}

#[derive(Default)]
pub struct RegionTallies {
    indices: FxHashMap<Region, u32>,
    /// By index.
    pub regions: Vec<Region>,
    counts: Vec<RegionTally>,
}

impl RegionTallies {
    pub fn index(&mut self, region: Region) -> u32 {
        *self.indices.entry(region).or_insert_with(|| {
            self.regions.push(region);
            self.counts.push(RegionTally::default());
            self.counts.len() as u32 - 1
        })
    }

    #[inline(always)]
    pub fn of(&mut self, index: u32) -> &mut RegionTally {
        &mut self.counts[index as usize]
    }

    fn into_list(self) -> Vec<((Region, bool, Bin), Pair)> {
        let mut list = Vec::new();
        for (region, mut tally) in self.regions.into_iter().zip(self.counts) {
            for (bin, &alone) in (0..).map(Bin).zip(&tally.alone) {
                count_of(&mut tally.by_sharing, bin)[0]
                    .iter_mut()
                    .for_each(|count| *count += alone);
            }
            for (bin, [private, shared]) in (0..).map(Bin).zip(tally.by_sharing) {
                let pairs = [(false, private), (true, shared)];
                let found = pairs.into_iter().filter(|(_, pair)| *pair != [0; 2]);
                list.extend(found.map(|(is_shared, pair)| ((region, is_shared, bin), pair)));
            }
        }
        list
    }
}

/// One profile's counts, by row and coarse bin. A large program has a million rows.
#[derive(Clone, Default)]
pub struct Rows {
    /// The low bits of each.
    counts: Vec<[u16; COARSE_BINS]>,
    /// The row and bin of a count, for each time that it overflowed.
    carries: Vec<(u32, u8)>,
}

impl Rows {
    #[inline(always)]
    pub fn add(&mut self, row: u32, bin: Bin) {
        self.add_all(&[row], &[bin]);
    }

    /// Counts a reference for each of some rows.
    #[inline(always)]
    pub fn add_all(&mut self, rows: &[u32], bins: &[Bin]) {
        let counts = &mut self.counts[..];
        for (&row, bin) in rows.iter().zip(bins) {
            let count = &mut counts[row as usize][bin.coarse()];
            *count = count.wrapping_add(1);
            if *count == 0 {
                carry(&mut self.carries, row, *bin);
            }
        }
    }

    fn push(&mut self) {
        self.counts.push([0; _]);
    }

    /// The whole counts of each row.
    fn into_totals(mut self) -> impl Iterator<Item = [u64; COARSE_BINS]> {
        self.carries.sort_unstable();
        let mut carries = self.carries.into_iter().peekable();
        (0..).zip(self.counts).map(move |(row, counts)| {
            let mut totals = counts.map(u64::from);
            while let Some((_, bin)) = carries.next_if(|carry| carry.0 == row) {
                totals[usize::from(bin)] += 1 << u16::BITS;
            }
            totals
        })
    }
}

#[cold]
#[inline(never)]
fn carry(carries: &mut Vec<(u32, u8)>, row: u32, bin: Bin) {
    carries.push((row, bin.coarse() as u8));
}

#[derive(Default)]
pub struct SiteTallies {
    rows: Memo,
    /// By row.
    pub keys: Vec<(SiteId, ObjectKey)>,
    pub concurrent: Rows,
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
    pub fn private(&mut self) -> &mut Rows {
        self.private.as_mut().expect("the profiles were split")
    }

    fn into_list(self) -> Vec<((SiteId, ObjectKey, Bin), Pair)> {
        let mut private = self.private.map(Rows::into_totals);
        let mut list = Vec::new();
        for ((site, object), concurrent) in self.keys.into_iter().zip(self.concurrent.into_totals())
        {
            let private = private.as_mut().and_then(Iterator::next).unwrap_or(concurrent);
            let pairs = concurrent.into_iter().zip(private);
            let found = pairs.enumerate().filter(|(_, pair)| *pair != (0, 0));
            list.extend(
                found.map(|(bin, pair)| ((site, object, Bin::of_coarse(bin)), pair.into())),
            );
        }
        list
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_of_sites_go_past_their_narrow_cells() {
        let mut sites = SiteTallies::default();
        let rows = [0, 1].map(|site| sites.row(SiteId(site), ObjectKey::NONE));
        (0..200_000).for_each(|_| sites.concurrent.add(rows[1], Bin::COLD));
        sites.split();
        (0..1 << 16).for_each(|_| sites.private().add(rows[0], Bin::of(2)));
        let key = |site, bin| (SiteId(site), ObjectKey::NONE, bin);
        let expected = [(key(0, Bin::of(2)), [0, 1 << 16]), (key(1, Bin::COLD), [200_000; 2])];
        assert_eq!(sites.into_list(), expected);
    }
}
