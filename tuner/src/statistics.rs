//! Confidence intervals from few samples with outliers. A sample is the logarithm of a speed-up.

use statrs::distribution::{ContinuousCDF, StudentsT};

/// Code that is only placed differently can differ by this much, so less is a tie.
pub const MARGIN: f64 = 0.01;

/// How much two measurements of the same code differ.
#[derive(Clone, Copy, Debug, Default)]
pub struct Noise {
    variance: f64,
    /// The degrees of freedom that it counts for next to a candidate's own samples.
    weight: f64,
}

impl Noise {
    /// From comparisons of the original with itself.
    pub fn of(samples: &[f64]) -> Self {
        // A candidate may be noisier than the original, so its own samples must soon prevail.
        const MAX_WEIGHT: f64 = 4.0;
        let Some(trimmed) = Trimmed::of(samples).filter(|trimmed| trimmed.freedom > 0.0) else {
            return Self::default();
        };
        Self { variance: trimmed.variance, weight: trimmed.freedom.min(MAX_WEIGHT) }
    }
}

/// Yuen's estimate: the mean without the lowest and highest fifth.
struct Trimmed {
    mean: f64,
    /// Scaled so that the mean's is this divided by the number of all samples.
    variance: f64,
    freedom: f64,
}

impl Trimmed {
    fn of(samples: &[f64]) -> Option<Self> {
        let mut sorted = samples.to_vec();
        sorted.sort_by(f64::total_cmp);
        let cut = sorted.len() / 5;
        let kept = &sorted[cut..sorted.len() - cut];
        let least = *kept.first()?;
        let most = *kept.last()?;
        let clamped: Vec<_> = sorted.iter().map(|sample| sample.clamp(least, most)).collect();
        let center = mean(&clamped);
        let squares: f64 = clamped.iter().map(|sample| (sample - center).powi(2)).sum();
        let freedom = kept.len() as f64 - 1.0;
        let variance = squares * sorted.len() as f64 / (kept.len() as f64 * freedom.max(1.0));
        Some(Self { mean: mean(kept), variance, freedom })
    }
}

pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// A value with its 95% confidence interval.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Estimate {
    pub value: f64,
    /// Half the interval's width; infinite if nothing is known of the noise.
    pub error: f64,
}

impl Estimate {
    pub fn of(samples: &[f64], noise: Noise) -> Option<Self> {
        let own = Trimmed::of(samples)?;
        let freedom = own.freedom + noise.weight;
        let variance = (own.variance * own.freedom + noise.variance * noise.weight) / freedom;
        let standard_error = (variance / samples.len() as f64).sqrt();
        // Without a degree of freedom there is no distribution.
        let error = StudentsT::new(0.0, 1.0, freedom)
            .map_or(f64::INFINITY, |student| student.inverse_cdf(0.975) * standard_error);
        Some(Self { value: own.mean, error })
    }

    pub fn widened(self, factor: f64) -> Self {
        Self { error: self.error * factor, ..self }
    }

    /// Whether it is surely larger than `other`, by more than the margin.
    pub fn beats(self, other: Self) -> bool {
        self.value - other.value > self.error.hypot(other.error) + MARGIN
    }

    /// As a speed-up, with the ends of its interval if it has one.
    pub fn speedups(self) -> [Option<f64>; 3] {
        let ratio = |log: f64| log.is_finite().then(|| log.exp());
        [self.value, self.value - self.error, self.value + self.error].map(ratio)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intervals_hold_the_true_value_95_times_in_100() {
        let mut random = fastrand::Rng::with_seed(3);
        // A bell of 3%, and one measurement in 20 that is far off.
        let mut samples = |count, center: f64| -> Vec<f64> {
            let mut one = || {
                let bell = (0..12).map(|_| random.f64() - 0.5).sum::<f64>() * 0.03;
                bell + if random.u32(..20) == 0 { random.f64() - 0.5 } else { 0.0 }
            };
            (0..count).map(|_| center + one()).collect()
        };
        for count in [1, 3, 8, 30] {
            let holds = |_: &u32| {
                let noise = Noise::of(&samples(50, 0.0));
                let estimate = Estimate::of(&samples(count, 0.2), noise).unwrap();
                (estimate.value - 0.2).abs() <= estimate.error
            };
            let held = (0..1000).filter(holds).count();
            assert!((930..=990).contains(&held), "{held} with {count} samples");
        }
    }

    #[test]
    fn the_interval_of_few_samples_is_students() {
        // Both have a standard error of 1, and one and two degrees of freedom.
        let root = 3f64.sqrt();
        for (samples, from_table) in [(&[-1.0, 1.0][..], 12.706), (&[-root, 0.0, root], 4.303)] {
            let error = Estimate::of(samples, Noise::default()).unwrap().error;
            assert!((error - from_table).abs() < 1e-3, "{error}");
        }
    }

    #[test]
    fn one_sample_without_known_noise_has_no_interval() {
        let estimate = Estimate::of(&[0.0], Noise::of(&[])).unwrap();
        assert_eq!(estimate.speedups(), [Some(1.0), None, None]);
    }
}
