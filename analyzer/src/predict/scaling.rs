//! Carries the change between two profiles on to a third core count or problem size.
//!
//! In each part of each region, references are paired by the rank of their distance, and each *group*
//! moves on as it moved between the two. `docs/predict.md` gives the rules and what they were chosen by.

use std::ops::RangeInclusive;

use super::profile::{Part, Parts, Profile, count, first_touches};
use crate::analyses::reuse::Bin;

/// Below this distance, a group of CRD grows by the same amount for each core. Above it, the change is
/// often small beside its noise, which a power law magnifies far less.
const NEAR: f64 = 1024.0;
/// A reuse this near is within one turn of a loop, and stays as it is when the problem grows.
const WITHIN_LOOP: f64 = 16.0;
/// A size may be the edge of a cube.
const SIZE_EXPONENTS: RangeInclusive<f64> = 0.0..=3.0;

const CRD: usize = 0;
const SHARED: usize = 1;

/// What changes between the profiles.
#[derive(Clone, Copy, PartialEq)]
pub enum Axis {
    Cores,
    Size,
}

/// Two points on an axis, the lesser first, and the one to predict.
#[derive(Clone, Copy)]
pub struct Scale {
    pub axis: Axis,
    pub measured: [f64; 2],
    pub target: f64,
}

impl Scale {
    /// The profile at the target. A region that the first profile lacks stays as it is in the second.
    pub fn apply(self, [first, second]: [&Profile; 2]) -> Profile {
        if self.target == self.measured[0] {
            return first.clone();
        }
        let new_lines = |(name, later)| {
            self.count([first.regions.get(name).unwrap_or(later), later].map(first_touches))
        };
        let footprint = second.regions.iter().map(new_lines).sum();
        let region = |(name, later): (&String, &Parts)| {
            let earlier = first.regions.get(name).unwrap_or(later);
            let parts = |profile: usize| {
                self.parts(profile, [&earlier[profile], &later[profile]], footprint)
            };
            (name.clone(), [0, 1].map(parts))
        };
        Profile {
            regions: second.regions.iter().map(region).collect(),
            instructions: self.count([first.instructions, second.instructions]),
        }
    }

    /// Follows a power law, whose exponent is held within bounds.
    fn power(self, [first, second]: [f64; 2], exponents: RangeInclusive<f64>) -> f64 {
        if first <= 0.0 && second <= 0.0 {
            return 0.0;
        }
        let exponent = (second / first).ln() / (self.measured[1] / self.measured[0]).ln();
        second
            * (self.target / self.measured[1])
                .powf(exponent.clamp(*exponents.start(), *exponents.end()))
    }

    /// Grows by the same amount for each core, but no faster than the cores.
    fn linear(self, [first, second]: [f64; 2]) -> f64 {
        let [few, more] = self.measured;
        second + ((second - first) / (more - few)).min(second / more) * (self.target - more)
    }

    /// What grows with the cores is mostly each thread's own: its stack, its start, its borders.
    fn count(self, counts: [f64; 2]) -> f64 {
        match self.axis {
            Axis::Cores if counts[0] < counts[1] => self.linear(counts),
            _ => self.part(counts),
        }
    }

    /// A part of a count, which cannot outgrow the whole.
    fn part(self, counts: [f64; 2]) -> f64 {
        self.power(counts, if self.axis == Axis::Cores { -1.0..=1.0 } else { SIZE_EXPONENTS })
    }

    /// Divides a count between private and shared lines. The whole is the steadier, so it is fitted too.
    fn divide(self, [first, second]: [[f64; 2]; 2]) -> [f64; 2] {
        let all = self.count([first, second].map(|counts| counts[0] + counts[1]));
        let [private, shared] = [0, 1].map(|sharing| self.part([first[sharing], second[sharing]]));
        let shared = match self.axis {
            Axis::Cores if private > 0.0 => shared.min(all),
            _ if shared > 0.0 => all * (shared / (private + shared)),
            _ => 0.0,
        };
        [all - shared, shared]
    }

    /// One profile of one region.
    fn parts(self, profile: usize, measured: [&[Part; 2]; 2], footprint: f64) -> [Part; 2] {
        let each =
            |figure: &dyn Fn(&Part) -> f64| measured.map(|parts| parts.each_ref().map(figure));
        let references = self.divide(each(&Part::references));
        [0, 1].map(|sharing| {
            let pair = measured.map(|parts| &parts[sharing]);
            let mut misses = [0, 1, 2].map(|bin| self.count(pair.map(|part| part.misses[bin])));
            // More cores share more lines, but the lines stay the same.
            if profile == CRD {
                let cold = usize::from(Bin::COLD.0);
                misses[cold] = self.divide(each(&|part| part.misses[cold]))[sharing];
            }
            let missed: f64 = misses.iter().sum();
            if missed > references[sharing] || missed > 0.0 && pair[1].reuses.is_empty() {
                misses = misses.map(|count| count * references[sharing] / missed);
            }
            let left = (references[sharing] - missed).max(0.0);
            let shares =
                self.reuses(profile, sharing, pair.map(|part| &part.reuses[..]), footprint);
            let reuses = shares.into_iter().map(|(distance, share)| (distance, share * left));
            let mut part = Part { reuses: reuses.collect(), misses };
            part.sort();
            part
        })
    }

    /// Distances, each with its share of the reuses.
    fn reuses(
        self,
        profile: usize,
        sharing: usize,
        mut measured: [&[(f64, f64)]; 2],
        footprint: f64,
    ) -> Vec<(f64, f64)> {
        let mut spread = 1.0;
        if (self.axis, profile, sharing) == (Axis::Cores, CRD, SHARED) {
            // Threads that read the same lines in step find them on top, all but the first to come.
            let rest = measured.map(|all| &all[all.partition_point(|reuse| reuse.0 == 0.0)..]);
            let shares = [0, 1].map(|run| count(rest[run]) / count(measured[run]));
            if 0.0 < shares[1] && shares[1] < shares[0] {
                spread = self.leaders(shares);
                measured = rest;
            }
        }
        let moved = groups(measured).into_iter().map(|(distances, share)| {
            // With the line itself, P private stacks of one depth make P times that depth.
            let depth = self.depth(profile, sharing, distances.map(|distance| distance + 1.0));
            let deepest = footprint.max(distances[1] + 1.0);
            (depth.clamp(1.0, deepest) - 1.0, share * spread)
        });
        moved.chain([(0.0, 1.0 - spread)]).collect()
    }

    /// A share that is a constant plus a multiple of 1 / cores.
    fn leaders(self, [first, second]: [f64; 2]) -> f64 {
        let [few, more] = self.measured.map(f64::recip);
        let slope = ((first - second) / (few - more)).min(second / more);
        (second + slope * (self.target.recip() - more)).clamp(0.0, 1.0)
    }

    /// Where one group goes.
    fn depth(self, profile: usize, sharing: usize, depths @ [first, second]: [f64; 2]) -> f64 {
        match self.axis {
            Axis::Size if second < WITHIN_LOOP => second,
            Axis::Size => self.power(depths, SIZE_EXPONENTS),
            Axis::Cores if profile != CRD => self.power(depths, -1.0..=0.0),
            Axis::Cores if first < second && second < NEAR => self.linear(depths),
            Axis::Cores if sharing == SHARED => self.power(depths, -1.0..=1.0),
            Axis::Cores => self.power(depths, 0.0..=1.0),
        }
    }
}

/// Pairs two lists of reuses by rank. A group ends wherever either distance changes, so no finer
/// groups would differ. Each has its two distances and its share.
fn groups([first, second]: [&[(f64, f64)]; 2]) -> Vec<([f64; 2], f64)> {
    let ranks = |reuses: &[(f64, f64)]| {
        let all = count(reuses);
        let mut sum = 0.0;
        let rank = |&(distance, count): &(f64, f64)| {
            sum += count;
            (distance, sum / all)
        };
        Vec::from_iter(reuses.iter().filter(|reuse| reuse.1 > 0.0).map(rank))
    };
    let first = ranks(first);
    let second = ranks(second);
    let first = if first.is_empty() { &second } else { &first };
    let mut groups = Vec::new();
    let mut done = 0.0;
    let mut at = [0, 0];
    while let (Some(earlier), Some(later)) = (first.get(at[0]), second.get(at[1])) {
        let end = earlier.1.min(later.1);
        groups.push(([earlier.0, later.0], end - done));
        at = [at[0] + usize::from(earlier.1 <= later.1), at[1] + usize::from(earlier.1 > later.1)];
        done = end;
    }
    groups
}
