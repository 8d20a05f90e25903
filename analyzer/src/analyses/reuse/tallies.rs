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

/// A site's counts by coarse bin. The usual ones share a cache line.
#[derive(Clone)]
#[repr(align(64))]
struct Row([u32; COARSE_BINS]);

/// One profile's counts, by row. It can take fewer than 2^32 references.
#[derive(Clone, Default)]
pub struct Rows(Vec<Row>);

impl Rows {
    #[inline(always)]
    pub fn add(&mut self, row: u32, bin: Bin) {
        self.0[row as usize].0[bin.coarse()] += 1;
    }

    /// Counts a reference for each of some rows.
    #[inline(always)]
    pub fn add_all(&mut self, rows: &[u32], bins: &[Bin]) {
        let all = &mut self.0[..];
        rows.iter().zip(bins).for_each(|(&row, bin)| all[row as usize].0[bin.coarse()] += 1);
    }

    fn push(&mut self) {
        self.0.push(Row([0; _]));
    }

    fn of(&self, row: u32) -> [u64; COARSE_BINS] {
        self.0[row as usize].0.map(u64::from)
    }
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
        let private = self.private.as_ref().unwrap_or(&self.concurrent);
        let mut list = Vec::new();
        for (row, &(site, object)) in (0..).zip(&self.keys) {
            let pairs = self.concurrent.of(row).into_iter().zip(private.of(row));
            let found = pairs.enumerate().filter(|(_, pair)| *pair != (0, 0));
            list.extend(
                found.map(|(bin, pair)| ((site, object, Bin::of_coarse(bin)), pair.into())),
            );
        }
        list
    }
}
