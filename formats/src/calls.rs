//! Finds the rhythm in a function's calls: their classes, their period, and the next call's work.
//!
//! The method is that of Fursin et al., HiPEAC 2005. A call's *work* is any count of what it cost:
//! instructions in a trace, or nanoseconds in a live run.

/// Calls are *stable* if at least this share of them is predicted.
pub const STABLE: f64 = 0.8;

/// The longest period that is looked for.
pub const MAX_PERIOD: usize = 512;

/// A prediction is the median of this many periods, so that one disturbed call spoils no other.
const MEMORY: usize = 3;

/// Whether two amounts of work are the same, to within the share `tolerance` of the smaller.
pub fn alike(a: u64, b: u64, tolerance: f64) -> bool {
    a.abs_diff(b) as f64 <= tolerance * a.min(b) as f64
}

fn median([a, b, c]: [u64; MEMORY]) -> u64 {
    a.clamp(b.min(c), b.max(c))
}

/// How a sequence of calls repeats.
#[derive(Clone, Debug, PartialEq)]
pub struct Pattern {
    /// After how many calls the same work recurs.
    pub period: usize,
    /// The share of the calls that their predecessors predicted.
    pub accuracy: f64,
    /// The least work of each class of calls in a period, from small to large.
    pub classes: Vec<u64>,
}

impl Pattern {
    /// The best pattern of consecutive calls. There is none for fewer than six.
    pub fn find(work: &[u64], tolerance: f64) -> Option<Self> {
        // Every period is judged on the same calls, which are at least half of all.
        let longest = (work.len() / (2 * MEMORY)).min(MAX_PERIOD);
        let judged = MEMORY * longest..work.len();
        let expected =
            |call: usize, period: usize| median([1, 2, 3].map(|back| work[call - back * period]));
        let misses_with = |period| {
            let missed = |&call: &usize| !alike(expected(call, period), work[call], tolerance);
            judged.clone().filter(missed).count()
        };
        let misses: Vec<usize> = (1..=longest).map(misses_with).collect();
        // The multiples of a period do as well as it does, or by chance a little better.
        let fewest = *misses.iter().min()?;
        let period = 1 + misses.iter().position(|&count| count <= fewest + fewest / 2)?;

        let mut classes: Vec<_> =
            (0..period).map(|ahead| expected(work.len() + ahead, period)).collect();
        classes.sort_unstable();
        classes.dedup_by(|larger, least| alike(*larger, *least, tolerance));
        let accuracy = 1.0 - misses[period - 1] as f64 / judged.len() as f64;
        Some(Self { period, accuracy, classes })
    }

    /// Whether the calls are regular enough to compare versions of the function on them.
    pub fn is_stable(&self) -> bool {
        self.accuracy >= STABLE
    }
}

/// Follows calls with a known period, and says what the next one will cost.
#[derive(Clone, Debug)]
pub struct Predictor {
    /// For each place in the period, the latest calls there.
    places: Vec<[u64; MEMORY]>,
    next: usize,
}

impl Predictor {
    /// One for the calls that follow `work`, in which `pattern` was found.
    pub fn after(work: &[u64], pattern: &Pattern) -> Self {
        let period = pattern.period;
        let latest = |place| [1, 2, 3].map(|back| work[work.len() + place - back * period]);
        Self { places: (0..period).map(latest).collect(), next: 0 }
    }

    /// The work of the next call.
    pub fn predict(&self) -> u64 {
        median(self.places[self.next])
    }

    /// Moves on by one call, whose work is `None` if it is not known or does not count.
    pub fn advance(&mut self, work: Option<u64>) {
        if let Some(work) = work {
            let [a, b, _] = self.places[self.next];
            self.places[self.next] = [work, a, b];
        }
        self.next = (self.next + 1) % self.places.len();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The period over and over, each call up to 4% longer.
    fn repeated(period: &[u64], calls: usize) -> Vec<u64> {
        let mut random = fastrand::Rng::with_seed(1);
        period.iter().cycle().take(calls).map(|work| work * random.u64(100..105)).collect()
    }

    #[test]
    fn the_shortest_period_is_found_with_its_classes() {
        let rare: Vec<_> = (0..100).map(|call| if call == 7 { 50 } else { 1 }).collect();
        for (period, classes) in
            [(&[5][..], 1), (&[1, 8], 2), (&[64, 8, 1, 1, 8, 64, 64], 3), (&rare, 2)]
        {
            let pattern = Pattern::find(&repeated(period, 1000), 0.1).unwrap();
            let found = (pattern.period, pattern.classes.len(), pattern.accuracy);
            assert_eq!(found, (period.len(), classes, 1.0));
        }
    }

    #[test]
    fn a_disturbed_call_is_the_only_one_missed() {
        let mut work = repeated(&[64, 8, 1, 8, 20], 1000);
        work[500] *= 3;
        let (past, future) = work.split_at(43);
        let mut predictor = Predictor::after(past, &Pattern::find(past, 0.1).unwrap());
        let mut missed = Vec::new();
        for (call, &work) in (past.len()..).zip(future) {
            if !alike(predictor.predict(), work, 0.1) {
                missed.push(call);
            }
            predictor.advance((call % 3 != 0).then_some(work));
        }
        assert_eq!(missed, [500]);
    }

    #[test]
    fn random_work_is_unstable() {
        let mut random = fastrand::Rng::with_seed(2);
        let spread: Vec<_> = (0..600).map(|_| random.u64(1000..3000)).collect();
        let two_classes: Vec<_> = (0..600).map(|_| 1000 << random.u32(0..2)).collect();
        for work in [spread, two_classes] {
            assert!(!Pattern::find(&work, 0.2).unwrap().is_stable());
        }
        assert_eq!(Pattern::find(&[1; 5], 0.2), None);
    }
}
