//! Parses the numbers that options take.

use std::num::{NonZeroU64, NonZeroUsize};

pub use rewake_formats::units::{count, size};

/// A count of at least 1.
pub fn positive_count(text: &str) -> Result<NonZeroU64, String> {
    NonZeroU64::new(count(text)?).ok_or_else(|| "expected at least 1".into())
}

/// A time that is not zero.
pub fn seconds(text: &str) -> Result<f64, String> {
    (text.parse().ok().filter(|&seconds: &f64| seconds.is_finite() && seconds > 0.0))
        .ok_or_else(|| "expected a number of seconds above 0, such as 30 or 2.5".into())
}

/// A number of working threads.
pub fn jobs(text: &str) -> Result<NonZeroUsize, String> {
    const MAX_JOBS: usize = 4096;
    (count(text).ok().and_then(|jobs| NonZeroUsize::new(jobs.try_into().ok()?)))
        .filter(|jobs| jobs.get() <= MAX_JOBS)
        .ok_or_else(|| format!("expected a number from 1 to {MAX_JOBS}"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn jobs_are_bounded() {
        assert_eq!(["0", "2", "1M"].map(|text| super::jobs(text).is_ok()), [false, true, false]);
    }
}
