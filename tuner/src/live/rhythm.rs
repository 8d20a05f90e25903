//! Decides which calls can be compared, and turns their times into speed-ups.
//!
//! It first only watches, until it can predict the calls. A *trial* is then whole periods of a
//! candidate between whole periods of the original, and counts only if those two match.

use rewake_formats::calls::{MAX_PERIOD, Pattern, Predictor, alike};

use crate::runtime::MAX_PLAN;

/// Times that differ by less are of one class.
const CLASS_TOLERANCE: f64 = 0.2;
/// Added to each time, so that the jitter of a very short call does not change its class.
const JITTER: u64 = 1000;
/// How closely the original's times before and after a candidate must match.
const TRIAL_TOLERANCE: f64 = 0.1;
/// A stretch of calls must last this long to be timed well.
const MIN_STRETCH: u64 = 100_000;
/// A call of this length does not notice that its code was not in the caches.
const LONG_CALL: u64 = 10_000_000;
/// A shorter call is lost in the time that it takes to read the clock.
pub const SHORTEST_CALL: u64 = 500;

const FIRST_WATCH: usize = 12;
/// Enough calls for the longest period.
const WINDOW: usize = 6 * MAX_PERIOD;
/// With fewer calls seen, misses may mean a longer period, and not noise.
const ENOUGH_CALLS: usize = 300;
const FLAWLESS: f64 = 0.99;
/// The program runs on undisturbed once this many calls in a row were of no use.
const HOPELESS: usize = 50_000;

/// The next calls.
#[derive(Debug, PartialEq)]
pub enum NextCalls {
    /// So many of the original.
    Watch(usize),
    /// So many of a candidate, and then so many of the original.
    Trial(usize, usize),
    GiveUp,
}

/// What all runs so far have shown of the calls.
#[derive(Clone, Default)]
pub struct Evidence {
    /// The latest, stable or not.
    pub pattern: Option<Pattern>,
    pub predictions: u64,
    pub right_predictions: u64,
    /// The logarithms of the ratios of the original's times before and after candidates.
    pub noise: Vec<f64>,
    pub longest_call: u64,
    pub mean_call: u64,
    /// The calls of a whole run, if one was seen.
    pub calls: Option<usize>,
}

/// The state of one run.
pub struct Rhythm {
    watched: Vec<u64>,
    /// How many calls to watch before trusting a pattern.
    least: usize,
    wasted: usize,
    beat: Option<Beat>,
}

struct Beat {
    predictor: Predictor,
    /// The calls that are summed: whole periods.
    stretch: usize,
    /// The calls before those, which bring a version's code into the caches.
    warm_up: usize,
    /// The time of the original's latest stretch.
    before: u64,
    /// The share of wrong predictions that noise explains.
    allowance: f64,
    /// The wrong predictions beyond that, lately.
    surprise: f64,
    /// The surprise at which the calls are watched anew.
    patience: f64,
    /// Every few trials have a call more, lest they keep in step with a period that was missed.
    trials: usize,
}

impl Rhythm {
    pub fn new() -> Self {
        Self { watched: Vec::new(), least: 2 * FIRST_WATCH, wasted: 0, beat: None }
    }

    pub fn step(&self) -> NextCalls {
        match &self.beat {
            Some(Beat { warm_up, stretch, trials, .. }) => {
                let more = if trials % 4 == 3 { *warm_up } else { 0 };
                NextCalls::Trial(warm_up + stretch, more + warm_up + stretch)
            }
            None if self.wasted > HOPELESS => NextCalls::GiveUp,
            None if self.watched.is_empty() => NextCalls::Watch(FIRST_WATCH),
            None => NextCalls::Watch(self.watched.len() / 2),
        }
    }

    /// Takes the times of the last step's calls. After a valid trial, it returns the logarithm of the
    /// candidate's speed-up.
    pub fn learn(&mut self, times: &[u64], evidence: &mut Evidence) -> Option<f64> {
        let Some(beat) = &mut self.beat else {
            self.watch(times, evidence);
            return None;
        };
        let gain = beat.judge(times, evidence);
        if beat.surprise > beat.patience {
            // The program has entered another phase, or has a longer period than was seen.
            self.beat = None;
            self.least = (self.least * 3).min(ENOUGH_CALLS);
        }
        gain
    }

    fn watch(&mut self, times: &[u64], evidence: &mut Evidence) {
        self.wasted += times.len();
        self.watched.extend(times);
        self.watched.drain(..self.watched.len().saturating_sub(WINDOW));
        let seen = self.watched.len();
        let work: Vec<_> = self.watched.iter().map(|time| time + JITTER).collect();
        let Some(pattern) = Pattern::find(&work, CLASS_TOLERANCE) else { return };
        let mean_call = self.watched[seen / 2..].iter().sum::<u64>() / (seen - seen / 2) as u64;
        evidence.longest_call = times.iter().copied().fold(evidence.longest_call, u64::max);
        evidence.mean_call = mean_call;

        let is_scarce = evidence.calls.is_some_and(|calls| 4 * seen >= calls);
        let is_long = mean_call >= LONG_CALL;
        let is_ripe = is_scarce || seen >= self.least || is_long && self.least == 2 * FIRST_WATCH;
        let is_settled = is_scarce || seen >= ENOUGH_CALLS || pattern.accuracy >= FLAWLESS;
        if pattern.is_stable() && is_ripe && is_settled && mean_call >= SHORTEST_CALL {
            let periods = MIN_STRETCH.div_ceil(mean_call * pattern.period as u64) as usize;
            let stretch = pattern.period * periods.min(MAX_PLAN / 4 / pattern.period);
            let latest: u64 = self.watched[seen - pattern.period..].iter().sum();
            self.beat = Some(Beat {
                predictor: Predictor::after(&work, &pattern),
                stretch,
                warm_up: if is_long { 0 } else { 1 },
                before: latest * (stretch / pattern.period) as u64,
                allowance: (1.0 - FLAWLESS) + (1.0 - pattern.accuracy),
                surprise: 0.0,
                patience: if seen >= ENOUGH_CALLS { 8.0 } else { 2.0 },
                trials: 0,
            });
            self.watched = Vec::new();
            self.wasted = 0;
            evidence.pattern = Some(pattern);
        } else if evidence.predictions == 0 {
            evidence.pattern = Some(pattern);
        }
    }
}

impl Beat {
    fn judge(&mut self, times: &[u64], evidence: &mut Evidence) -> Option<f64> {
        let candidate = times.get(self.warm_up..self.warm_up + self.stretch)?;
        let original = &times[times.len() - self.stretch..];
        self.trials += 1;
        (0..times.len() - original.len()).for_each(|_| self.predictor.advance(None));
        for work in original.iter().map(|time| time + JITTER) {
            let is_right = alike(self.predictor.predict(), work, CLASS_TOLERANCE);
            evidence.predictions += 1;
            evidence.right_predictions += u64::from(is_right);
            self.surprise = (self.surprise + f64::from(!is_right) - self.allowance).max(0.0);
            self.predictor.advance(Some(work));
        }
        let [own, after] = [candidate, original].map(|calls| calls.iter().sum::<u64>().max(1));
        let before = std::mem::replace(&mut self.before, after).max(1);
        evidence.noise.push((before as f64 / after as f64).ln());
        let gain = ((before + after) as f64 / 2.0 / own as f64).ln();
        alike(before, after, TRIAL_TOLERANCE).then_some(gain)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Follows a run in which the candidate is twice as fast, and returns its speed-ups.
    fn follow(calls: impl IntoIterator<Item = u64>) -> (Vec<f64>, Evidence) {
        let mut calls = calls.into_iter();
        let mut rhythm = Rhythm::new();
        let mut speedups = Vec::new();
        let mut evidence = Evidence::default();
        loop {
            let (own, all) = match rhythm.step() {
                NextCalls::Watch(count) => (0, count),
                NextCalls::Trial(own, original) => (own, own + original),
                NextCalls::GiveUp => return (speedups, evidence),
            };
            let mut times: Vec<_> = calls.by_ref().take(all).collect();
            if times.len() < all {
                return (speedups, evidence);
            }
            times[..own].iter_mut().for_each(|time| *time /= 2);
            speedups.extend(rhythm.learn(&times, &mut evidence).map(f64::exp));
        }
    }

    fn periodic(period: &[u64], calls: usize) -> impl Iterator<Item = u64> {
        period.iter().map(|work| work * 50_000).cycle().take(calls)
    }

    #[test]
    fn periodic_calls_are_predicted_and_give_the_true_speedup() {
        let rare: Vec<_> = (0..40).map(|call| if call == 33 { 30 } else { 2 }).collect();
        for period in [&[1][..], &[1, 9], &[1, 1, 1, 1, 1, 1, 8], &[64, 8, 1, 8, 64, 300], &rare] {
            let (speedups, evidence) = follow(periodic(period, 8000));
            assert_eq!(evidence.pattern.unwrap().period, period.len());
            assert!(100 * evidence.right_predictions >= 99 * evidence.predictions, "{period:?}");
            let last = &speedups[speedups.len() - 50..];
            assert!(last.iter().all(|speedup| (speedup - 2.0).abs() < 1e-9), "{last:?}");
        }
    }

    #[test]
    fn a_new_phase_is_learned_and_spoils_no_trial() {
        let (speedups, evidence) = follow(periodic(&[4], 300).chain(periodic(&[9, 1, 20], 2000)));
        assert_eq!(evidence.pattern.unwrap().period, 3);
        assert!(
            speedups.len() > 250 && speedups.iter().all(|speedup| (speedup - 2.0).abs() < 1e-9)
        );
    }

    #[test]
    fn random_work_gets_no_trial() {
        let mut random = fastrand::Rng::with_seed(4);
        let (speedups, evidence) = follow((0..1000).map(|_| random.u64(100_000..300_000)));
        assert!(speedups.is_empty() && !evidence.pattern.unwrap().is_stable());
    }
}
