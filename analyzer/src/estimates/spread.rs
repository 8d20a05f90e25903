//! How far a sum over samples may be from that over the whole run, by chance alone.
//!
//! It is a jackknife. Each stratum in turn is left to its neighbours, the weights are found again, and
//! the change in the sum stands in for that stratum's error. It errs on the wide side where the run drifts.

use statrs::distribution::{ContinuousCDF, StudentsT};

use super::strata::{Sort, Stratum, peers};

const CONFIDENCE: f64 = 0.95;

pub struct Spread {
    /// For each sampled stratum, and for the rounding: what each stratum's amount adds to its error.
    errors: Vec<Vec<f64>>,
    /// Student's t, by degrees of freedom less one.
    quantiles: Vec<f64>,
}

impl Spread {
    /// `adjust` turns planned weights into better ones, which were `rounded` for the estimate.
    pub fn new(strata: &[Stratum], rounded: &[u64], adjust: impl Fn(&[f64]) -> Vec<f64>) -> Self {
        let planned = Vec::from_iter(strata.iter().map(Stratum::planned_weight));
        let weights = adjust(&planned);
        let error = |index: usize| {
            let Stratum { instructions, counted, .. } = strata[index];
            let peers = peers(strata, index);
            let count = peers.len() as f64;
            let mut without = planned.clone();
            without[index] = 0.0;
            for peer in peers {
                without[peer] += instructions as f64 / count / strata[peer].size();
            }
            // The change has the peers' errors too, and what was counted is certain.
            let own_share = count.max(1.0) / (count + 1.0);
            let factor = (own_share * (1.0 - counted as f64 / instructions.max(1) as f64)).sqrt();
            let changes = adjust(&without).into_iter().zip(&weights);
            changes.map(|(other, weight)| factor * (other - weight)).collect()
        };
        let sampled = (0..strata.len()).filter(|&index| strata[index].sort != Sort::Exact);
        let mut errors = Vec::from_iter(sampled.map(error));
        errors.push(
            rounded.iter().zip(&weights).map(|(&whole, exact)| whole as f64 - exact).collect(),
        );
        let quantile = |freedom: usize| {
            let student = StudentsT::new(0.0, 1.0, freedom as f64).expect("there is some freedom");
            student.inverse_cdf(CONFIDENCE.midpoint(1.0))
        };
        Self { quantiles: (1..=errors.len()).map(quantile).collect(), errors }
    }

    /// Half the width of the interval for the weighted sum of `amounts`, which are by stratum.
    pub fn margin(&self, amounts: &[f64]) -> f64 {
        let error = |factors: &Vec<f64>| factors.iter().zip(amounts).map(|(a, b)| a * b).sum();
        let variances = Vec::from_iter(self.errors.iter().map(error).map(|it: f64| it * it));
        let variance: f64 = variances.iter().sum();
        if variance == 0.0 {
            return 0.0;
        }
        // Satterthwaite's: where a few strata have all the variance, little is known of it.
        let freedom = variance * variance / variances.iter().map(|own| own * own).sum::<f64>();
        let freedom = (freedom.round() as usize).clamp(1, self.quantiles.len());
        self.quantiles[freedom - 1] * variance.sqrt()
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    fn stratum(phase: usize, weight: u64) -> Stratum {
        let sort = if weight == 1 { Sort::Exact } else { Sort::Held };
        Stratum { instructions: 100 * weight, counted: 100, ..Stratum::new(sort, phase) }
    }

    fn spread(strata: &[Stratum]) -> Spread {
        let weights = Vec::from_iter(strata.iter().map(|it| it.planned_weight() as u64));
        Spread::new(strata, &weights, <[f64]>::to_vec)
    }

    #[test]
    fn intervals_hold_the_sum_of_noisy_drifting_and_stepping_runs_and_are_not_wide() {
        const STRATA: usize = 24;
        const SIZE: usize = 16;
        let shapes: [fn(usize) -> f64; 4] = [
            |_| 100.0,
            |slice| slice as f64,
            |slice| if slice % 150 < 70 { 60.0 } else { 140.0 },
            |slice| if slice % SIZE < 4 { 160.0 } else { 80.0 },
        ];
        let spread = spread(&[stratum(0, SIZE as u64); STRATA]);
        let rng = &mut Rng::with_seed(1);
        for shape in shapes {
            let mut held = 0;
            for _ in 0..400 {
                let run = (0..STRATA * SIZE).map(|slice| shape(slice) * (0.5 + rng.f64()));
                let run = Vec::from_iter(run);
                let samples = Vec::from_iter(run.chunks(SIZE).map(|all| all[rng.usize(..SIZE)]));
                let estimate = samples.iter().sum::<f64>() * SIZE as f64;
                let exact: f64 = run.iter().sum();
                let margin = spread.margin(&samples);
                held += usize::from((estimate - exact).abs() <= margin);
                assert!(margin < exact / 2.0);
            }
            assert!(held >= 370, "{held}");
        }
    }

    #[test]
    fn neither_exact_parts_nor_differences_between_phases_widen_an_interval() {
        assert_eq!(spread(&[stratum(0, 1); 3]).margin(&[1.0, 50.0, 7.0]), 0.0);
        let phases = [0, 1, 0, 1].map(|phase| stratum(phase, 10));
        let amounts = [1.0, 90.0, 1.0, 90.0];
        assert_eq!(spread(&phases).margin(&amounts), 0.0);
        assert!(spread(&phases[..2]).margin(&amounts[..2]) > 900.0);
    }
}
