//! Tells from an analysis's pace whether it will take long.

use std::time::Duration;

/// An analysis that takes longer is announced.
const LONG: Duration = Duration::from_secs(60);
const FIRST_LOOK: Duration = Duration::from_secs(2);
/// A program's start is up to ten times slower to analyze, since all its code is new. It is taken to
/// be over after so many instructions, or so much time.
const START: u64 = 200_000_000;
const LONGEST_START: Duration = Duration::from_secs(16);

/// Looks at the pace since its last look whenever the time has doubled.
#[derive(Default)]
pub struct Forecast {
    elapsed: Duration,
    done: u64,
}

impl Forecast {
    /// The time that is left, if it looks now and the whole is long.
    pub fn long_wait(&mut self, elapsed: Duration, done: u64, total: u64) -> Option<Duration> {
        if elapsed < FIRST_LOOK.max(2 * self.elapsed) {
            return None;
        }
        let last = std::mem::replace(self, Self { elapsed, done });
        if last.done < START && elapsed < LONGEST_START {
            return None;
        }
        let pace = done.saturating_sub(last.done) as f64 / (elapsed - last.elapsed).as_secs_f64();
        let left = Duration::try_from_secs_f64(total.saturating_sub(done) as f64 / pace).ok()?;
        (left > LONG.saturating_sub(elapsed)).then_some(left)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second of the first announcement, and the seconds that it gives. Counts are in millions.
    fn announcement(total: u64, done_after: impl Fn(u64) -> u64) -> Option<(u64, u64)> {
        let mut forecast = Forecast::default();
        (1..100).take_while(|&second| done_after(second) < total).find_map(|second| {
            let done = done_after(second) * 1_000_000;
            let left = forecast.long_wait(Duration::from_secs(second), done, total * 1_000_000)?;
            Some((second, left.as_secs()))
        })
    }

    #[test]
    fn only_a_wait_of_over_a_minute_is_announced() {
        assert_eq!(announcement(10_000, |second| 100 * second), Some((4, 96)));
        assert_eq!(announcement(5_000, |second| 100 * second), None);
    }

    #[test]
    fn a_slow_start_does_not_set_the_pace() {
        let done_after = |second: u64| 4 * second + 96 * second.saturating_sub(7);
        assert_eq!(announcement(1_500, done_after), None);
        assert_eq!(announcement(10_928, done_after), Some((16, 100)));
    }

    #[test]
    fn a_run_that_stays_slow_is_announced_too() {
        assert_eq!(announcement(400, |second| 4 * second), Some((16, 84)));
        assert_eq!(announcement(400, |_| 0), None);
    }
}
