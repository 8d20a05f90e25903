//! Weighs samples so that each site's executions add up to about what the scout has counted.
//!
//! Samples that are taken by time meet each phase more or less often than is its due. The scout knows
//! how much of each phase's code has run, so this needs no pass of its own, and no clusters. It is
//! calibration, as surveys use it: the least chi-squared distance from the true executions, with a
//! penalty for leaving the planned weights.

use std::collections::BTreeMap;

use super::strata::{Sort, Stratum};
use crate::engine::Amounts;

/// The penalty. Samples that differ in less than about this share of their code keep their weights.
const STIFFNESS: f64 = 0.01;
/// The search ends after so many steps for each sample, or once no pair's slopes differ by this much.
const MOST_STEPS: usize = 50;
const TOLERANCE: f64 = 1e-6;

/// How alike the code of any two strata is.
pub struct Calibration<'s> {
    strata: &'s [Stratum],
    /// The sum over all sites of the product of two strata's executions, over the run's.
    overlaps: Vec<Vec<f64>>,
}

impl<'s> Calibration<'s> {
    /// `executions` are by stratum, and `whole` those of the run.
    pub fn new(strata: &'s [Stratum], executions: &[Option<&Amounts>], whole: &Amounts) -> Self {
        // Sites are in order, so that no sum depends on the number of cores.
        let mut by_site = BTreeMap::<_, Vec<_>>::new();
        for (index, own) in executions.iter().enumerate() {
            for (site, &count) in own.iter().copied().flatten() {
                by_site.entry(site).or_default().push((index, count as f64));
            }
        }
        let mut overlaps = vec![vec![0.0; strata.len()]; strata.len()];
        for (site, counts) in by_site {
            let all = whole[site] as f64;
            for &(one, count) in &counts {
                let share = count / all;
                counts.iter().for_each(|&(other, count)| overlaps[one][other] += share * count);
            }
        }
        Self { strata, overlaps }
    }

    /// Moves weight among the held samples that have any. Each keeps at least 1.
    pub fn adjust(&self, planned: &[f64]) -> Vec<f64> {
        let is_free =
            |&index: &usize| self.strata[index].sort == Sort::Held && planned[index] > 0.0;
        let free = Vec::from_iter((0..planned.len()).filter(is_free));
        let size = |index: usize| self.strata[index].size();
        let penalty = |index: usize| STIFFNESS * size(index) / planned[index];
        // Of the distance, by each weight.
        let slope = |(overlaps, stratum): (&Vec<f64>, &Stratum)| {
            let products = overlaps.iter().zip(planned).map(|(overlap, weight)| overlap * weight);
            products.sum::<f64>() - stratum.size()
        };
        let mut slopes = Vec::from_iter(self.overlaps.iter().zip(self.strata).map(slope));
        let mut weights = planned.to_vec();
        for _ in 0..MOST_STEPS * free.len() {
            let steepness = |index: usize| slopes[index] / size(index);
            let by_steepness = |a: &usize, b: &usize| steepness(*a).total_cmp(&steepness(*b));
            let givers = free.iter().copied().filter(|&index| weights[index] > 1.0);
            let taker = free.iter().copied().min_by(by_steepness);
            let Some((from, to)) = givers.max_by(by_steepness).zip(taker) else { break };
            if steepness(from) - steepness(to) <= TOLERANCE {
                break;
            }
            // The instructions that they stand for together stay the same.
            let ratio = size(from) / size(to);
            let own = |index: usize| self.overlaps[index][index] + penalty(index);
            let curvature =
                own(from) + ratio * ratio * own(to) - 2.0 * ratio * self.overlaps[from][to];
            let step = ((slopes[from] - ratio * slopes[to]) / curvature).min(weights[from] - 1.0);
            for (index, change) in [(from, -step), (to, ratio * step)] {
                weights[index] += change;
                slopes[index] += change * penalty(index);
                let overlaps = slopes.iter_mut().zip(&self.overlaps[index]);
                overlaps.for_each(|(slope, overlap)| *slope += change * overlap);
            }
        }
        weights
    }
}

/// Whole numbers, as counts need them, that stand for about the same instructions in all.
pub fn rounded(strata: &[Stratum], weights: &[f64]) -> Vec<u64> {
    let mut owed = 0.0;
    let round = |(stratum, &weight): (&Stratum, &f64)| {
        if stratum.sort != Sort::Held {
            return 1;
        }
        let whole = (weight + owed / stratum.size()).round().max(1.0);
        owed += (weight - whole) * stratum.size();
        whole as u64
    };
    strata.iter().zip(weights).map(round).collect()
}

#[cfg(test)]
mod tests {
    use rewake_formats::trace::SiteId;

    use super::*;

    /// Of samples with 100 instructions of one site each, and planned weights of 10.
    fn weights(sites: &[u32], whole: &[u64]) -> Vec<u64> {
        let stratum = Stratum { instructions: 1000, counted: 100, ..Stratum::new(Sort::Held, 0) };
        let strata = vec![stratum; sites.len()];
        let own = sites.iter().map(|&site| Amounts::from_iter([(Some(SiteId(site)), 100)]));
        let own = Vec::from_iter(own);
        let whole = (0..).map(|site| Some(SiteId(site))).zip(whole.iter().copied()).collect();
        let calibration = Calibration::new(&strata, &Vec::from_iter(own.iter().map(Some)), &whole);
        rounded(&strata, &calibration.adjust(&vec![10.0; sites.len()]))
    }

    #[test]
    fn each_phase_gets_its_share_of_the_run() {
        assert_eq!(weights(&[0, 1, 0, 1], &[2000, 2000]), [10; 4]);
        assert_eq!(weights(&[0, 1, 0, 0], &[1500, 2500]), [5, 25, 5, 5]);
        assert_eq!(weights(&[0, 0, 0, 1], &[3900, 100]), [13, 13, 13, 1]);
    }
}
