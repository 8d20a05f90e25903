//! Misses in set-associative caches, estimated from a reuse profile.
//!
//! The lines touched between two uses of a line are taken to fall in sets at random. The line hits if
//! fewer of them than there are ways fall in its own.

use std::collections::BTreeMap;

use rewake_formats::{
    caches::{Geometry, Hierarchy},
    tables::ReuseRow,
};

/// A wide bin is judged at this many evenly spaced distances.
const SAMPLES: u64 = 8;

/// What a reuse profile suggests for one level.
#[derive(Clone, Copy, Debug)]
pub struct MissEstimate {
    /// As in the profile.
    pub cores: i64,
    /// 1 for the nearest.
    pub level: i64,
    /// All references of the profile, not only those that reach the level.
    pub references: i64,
    /// The expected misses.
    pub misses: i64,
}

/// The chance that a reuse at a distance hits.
fn hit_chance(Geometry { sets, ways }: Geometry, distance: u64) -> f64 {
    if distance < ways || sets == 1 {
        return f64::from(distance < ways);
    }
    // The terms of the binomial distribution, as logarithms, since the first may be tiny.
    let distance = distance as f64;
    let sets = sets as f64;
    let terms = (0..ways).scan(distance * (-1.0 / sets).ln_1p(), |term, rivals| {
        let ratio = (distance - rivals as f64) / ((rivals + 1) as f64 * (sets - 1.0));
        Some(std::mem::replace(term, *term + ratio.ln()).exp())
    });
    terms.sum::<f64>().min(1.0)
}

/// The same for a bin of distances, both ends included.
fn hit_share(geometry: Geometry, least: u64, greatest: u64) -> f64 {
    let width = u128::from(greatest.saturating_sub(least)) + 1;
    let samples = width.min(SAMPLES.into());
    let distances = (0..samples).map(|at| least + ((2 * at + 1) * width / (2 * samples)) as u64);
    distances.map(|distance| hit_chance(geometry, distance)).sum::<f64>() / samples as f64
}

/// One for each core count in `profiles` and each level; or why the lines do not fit the levels.
/// The last level is judged by the shared profile, and the others by the private one.
pub fn estimate_misses(
    caches: &Hierarchy,
    line_size: u64,
    profiles: &[ReuseRow],
) -> Result<Vec<MissEstimate>, String> {
    let levels = caches.levels(line_size)?;
    let mut by_cores = BTreeMap::<i64, BTreeMap<_, f64>>::new();
    for row in profiles {
        let bin = (&row.profile[..], row.distance_min.zip(row.distance_max));
        *by_cores.entry(row.cores).or_default().entry(bin).or_default() += row.count as f64;
    }
    let mut rows = Vec::new();
    for (cores, bins) in by_cores {
        for (level, &geometry) in (1..).zip(&levels) {
            let profile = if level == levels.len() { "crd" } else { "prd" };
            let mut references = 0.0;
            let mut hits = 0.0;
            for (&(_, range), count) in bins.iter().filter(|(bin, _)| bin.0 == profile) {
                let share = range
                    .map(|(min, max)| hit_share(geometry, min.max(0) as u64, max.max(0) as u64));
                references += count;
                hits += count * share.unwrap_or(0.0);
            }
            rows.push(MissEstimate {
                cores,
                level: level as i64,
                references: references as i64,
                misses: (references - hits).round() as i64,
            });
        }
    }
    Ok(rows)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_chance_of_a_hit_is_binomial() {
        let chance = |sets, ways, distance| hit_chance(Geometry { sets, ways }, distance);
        let cases = [
            (chance(4, 1, 3), 27.0 / 64.0),
            (chance(2, 2, 4), 5.0 / 16.0),
            (chance(3, 2, 2), 8.0 / 9.0),
            (chance(64, 8, 7), 1.0),
            (chance(1, 8, 7) - chance(1, 8, 8), 1.0),
            // An odd number of fair coins has fewer heads than tails half of the time.
            (chance(2, 1024, 2047), 0.5),
            (chance(64, 8, u64::MAX), 0.0),
        ];
        assert!(cases.iter().all(|(found, exact)| (found - exact).abs() < 1e-9), "{cases:?}");
    }

    #[test]
    fn each_level_is_judged_by_its_profile() {
        let bin = |profile: &str, cores, range: Option<(i64, i64)>, count| ReuseRow {
            profile: profile.into(),
            cores,
            distance_min: range.map(|range| range.0),
            distance_max: range.map(|range| range.1),
            count,
            ..ReuseRow::default()
        };
        let bins = [
            bin("prd", 2, Some((128, 143)), 1000),
            bin("prd", 2, None, 24),
            bin("crd", 2, Some((3, 3)), 1024),
            bin("crd", 4, None, 5),
        ];
        let caches = "8448:full,256:1".parse().unwrap();
        let rows = estimate_misses(&caches, 64, &bins).unwrap();
        let found = Vec::from_iter(rows.iter().map(|r| (r.cores, r.level, r.references, r.misses)));
        assert_eq!(found, [(2, 1, 1024, 774), (2, 2, 1024, 592), (4, 1, 0, 0), (4, 2, 5, 5)]);
    }
}
