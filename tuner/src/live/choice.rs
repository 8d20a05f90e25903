//! Shares the trials out: a few for every candidate, and most for those that may be the best.

use crate::{
    TuneError,
    standings::{Prepare, Standings},
};

/// Every candidate gets this many, even if that takes another run.
const FIRST: usize = 2;
/// A contender gets this many even so, and the others if there are calls to spare.
const SOME: usize = 5;
/// A contender gets up to this many.
const MOST: usize = 40;

fn trials(standings: &Standings, entry: usize) -> usize {
    standings.entries[entry].samples.len()
}

/// The candidate for the next trial; none if the search is over.
pub fn next(standings: &mut Standings, prepare: &mut Prepare) -> Result<Option<usize>, TuneError> {
    if let Some(entry) = standings.alive().find(|&entry| trials(standings, entry) < FIRST) {
        return Ok(Some(entry));
    }
    if let Some(entry) = standings.admit(prepare)? {
        return Ok(Some(entry));
    }
    let contenders = standings.contenders();
    let share = |entry| {
        let due = if contenders.contains(&entry) { MOST } else { SOME };
        (entry, trials(standings, entry) as f64 / due as f64)
    };
    let open = standings.alive().map(share).filter(|&(_, share)| share < 1.0);
    Ok(open.min_by(|a, b| a.1.total_cmp(&b.1)).map(|(entry, _)| entry))
}

/// The same in a run that tests `suspects`, given the trials that each has had in it.
pub fn among(suspects: &[usize], used: &[(usize, usize)], standings: &Standings) -> Option<usize> {
    let had = |entry| used.iter().find(|used| used.0 == entry).map_or(0, |used| used.1);
    let open = standings.alive().filter(|&entry| suspects.contains(&entry) && had(entry) < MOST);
    open.min_by_key(|&entry| had(entry))
}

/// Whether the search is worth another run.
pub fn is_unfinished(standings: &Standings) -> bool {
    standings.upcoming().is_some()
        || standings.alive().any(|entry| trials(standings, entry) < FIRST)
        || standings.contenders().into_iter().any(|entry| trials(standings, entry) < SOME)
}

#[cfg(test)]
mod tests {
    use rewake_formats::tables::TuningRow;

    use super::*;
    use crate::{Candidates, candidates::Family, standings::ORIGINAL, statistics::Noise};

    /// A whole search on a machine with 5% of noise, and one trial in 20 far off.
    fn search(seed: u64, true_gain: impl Fn(usize) -> f64) -> Vec<TuningRow> {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut noise = || {
            let bell = (0..12).map(|_| random.f64() - 0.5).sum::<f64>() * 0.05;
            bell - if random.u32(..20) == 0 { random.f64() } else { 0.0 }
        };
        let mut standings =
            Standings::new(Candidates::built_in(Family::Gcc, true, false), 16, &|_| ());
        standings.noise = Noise::of(&(0..100).map(|_| noise()).collect::<Vec<_>>());
        while let Some(entry) = next(&mut standings, &mut |_| Ok(None)).unwrap() {
            let order = standings.alive().position(|alive| alive == entry).unwrap();
            standings.entries[entry].samples.push(true_gain(order) + noise());
        }
        assert!(!is_unfinished(&standings));
        standings.rows(ORIGINAL)
    }

    #[test]
    fn equal_versions_tie_on_a_noisy_machine() {
        let rows: Vec<_> = (0..10).flat_map(|seed| search(seed, |_| 0.0)).collect();
        let count = |status| rows.iter().filter(|row| row.status == status).count();
        assert_eq!(count("tie") + count("slower") + count("faster"), 160);
        assert!(count("tie") >= 152, "the intervals promise 95%: {}", count("tie"));
    }

    #[test]
    fn a_small_lead_is_found_with_few_trials_for_the_losers() {
        for seed in 0..10 {
            let rows = search(seed, |order| [-0.5, 0.35, 0.3].get(order).copied().unwrap_or(0.0));
            assert_eq!((rows[0].evaluation, &*rows[0].status), (Some(2), "faster"));
            let slowest = rows.iter().find(|row| row.evaluation == Some(1)).unwrap();
            assert!(slowest.trials < 10 && rows[0].trials == 40 && !slowest.ties_best);
        }
    }
}
