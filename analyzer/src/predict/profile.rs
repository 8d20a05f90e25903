//! Reuse profiles in the form that is scaled: by region, kind of profile, and sharing.

use std::collections::BTreeMap;

use rewake_formats::tables::ReuseRow;

use crate::analyses::reuse::{Bin, PROFILES, SHARINGS};

/// No stack is deeper.
const MAX_DISTANCE: f64 = u32::MAX as f64;

/// The references to private or to shared lines, in one region of one profile.
#[derive(Clone, Debug, Default)]
pub struct Part {
    /// Distances and their counts, by rising distance.
    pub reuses: Vec<(f64, f64)>,
    /// The counts of the other outcomes, by [`Bin`].
    pub misses: [f64; 3],
}

impl Part {
    pub fn references(&self) -> f64 {
        count(&self.reuses) + self.misses.iter().sum::<f64>()
    }

    pub fn sort(&mut self) {
        self.reuses.sort_by(|a, b| a.0.total_cmp(&b.0));
    }
}

pub fn count(reuses: &[(f64, f64)]) -> f64 {
    reuses.iter().map(|reuse| reuse.1).sum()
}

/// By profile, then private and shared.
pub type Parts = [[Part; 2]; 2];

/// How many lines a region adds to the footprint.
pub fn first_touches(parts: &Parts) -> f64 {
    parts[0].iter().flat_map(|part| part.misses).sum()
}

/// Both profiles of one run.
#[derive(Clone, Debug, Default)]
pub struct Profile {
    pub regions: BTreeMap<String, Parts>,
    pub instructions: f64,
}

impl Profile {
    /// None if a row has a value that Rewake does not write.
    pub fn new(rows: &[ReuseRow], instructions: f64) -> Option<Self> {
        let mut regions = BTreeMap::<_, Parts>::new();
        for row in rows.iter().filter(|row| row.count != 0) {
            let profile = PROFILES.iter().position(|&name| name == row.profile)?;
            let sharing = SHARINGS.iter().position(|&name| name == row.sharing)?;
            let part = &mut regions.entry(row.region.clone()).or_default()[profile][sharing];
            let count = u64::try_from(row.count).ok()? as f64;
            match row.distance_min.zip(row.distance_max) {
                Some((least, greatest)) => {
                    let [least, greatest] = [least, greatest].map(u32::try_from);
                    part.reuses
                        .push(((f64::from(least.ok()?) + f64::from(greatest.ok()?)) / 2.0, count));
                }
                None => part.misses[usize::from(Bin::of_miss(&row.outcome)?.0)] += count,
            }
        }
        regions.values_mut().flatten().flatten().for_each(Part::sort);
        Some(Self { regions, instructions })
    }

    pub fn references(&self) -> f64 {
        self.regions.values().flat_map(|parts| &parts[0]).map(Part::references).sum()
    }

    /// The share of its references that lie in regions which another profile lacks.
    pub fn share_outside(&self, other: &Self) -> f64 {
        let own = self.regions.iter().filter(|(name, _)| !other.regions.contains_key(*name));
        own.flat_map(|(_, parts)| &parts[0]).map(Part::references).sum::<f64>()
            / self.references().max(1.0)
    }

    /// Its rows, with whole counts that keep each part's sum.
    pub fn rows(&self, cores: u64) -> Vec<ReuseRow> {
        let mut rows = Vec::new();
        for (index, profile) in PROFILES.into_iter().enumerate() {
            for (region, parts) in &self.regions {
                for (sharing, part) in SHARINGS.into_iter().zip(&parts[index]) {
                    let row = |(bin, count): (Bin, _)| {
                        bin.row(profile, cores as i64, region, sharing, count)
                    };
                    rows.extend(bins(part).into_iter().map(row));
                }
            }
        }
        rows
    }
}

fn bins(part: &Part) -> Vec<(Bin, i64)> {
    let bin = |distance: f64| Bin::of(distance.round().min(MAX_DISTANCE) as u64);
    let reuses = part.reuses.iter().map(|&(distance, count)| (bin(distance), count));
    let mut bins = Vec::<(Bin, i64)>::new();
    let mut sum = 0.0;
    let mut given = 0;
    for (bin, count) in reuses.chain((0..).map(Bin).zip(part.misses)) {
        sum += count;
        let more = (sum.round() as i64).max(given) - given;
        given += more;
        match bins.last_mut() {
            Some(last) if last.0 == bin => last.1 += more,
            _ => bins.extend((more > 0).then_some((bin, more))),
        }
    }
    bins
}
