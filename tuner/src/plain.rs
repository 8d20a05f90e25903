//! Compares versions by whole runs: once each in plain mode, and repeatedly to confirm the best.

use std::time::{Duration, Instant};

use crate::{
    TuneError,
    error::{Failure, Fault},
    run::Runner,
    standings::{ORIGINAL, Standings},
    statistics::{Estimate, MARGIN, Noise, mean},
    versions::Versions,
};

/// The fewest runs that say something of their noise.
const REPEATS: usize = 3;
/// Confirming runs go on for this long, or up to so many pairs.
const PATIENCE: Duration = Duration::from_secs(10);
const PAIRS: usize = 6;
/// The same if they must decide, and have not yet.
const MAX_PAIRS: usize = 30;
/// Widens an interval from 95% to about 99%, since several finalists get the chance to be lucky.
const CAUTION: f64 = 1.4;
/// How many sound candidates get confirming runs, if the first ones turn out no faster.
const FINALISTS: usize = 3;

/// Gives each candidate one run.
pub fn search(
    standings: &mut Standings,
    versions: &mut dyn Versions,
    runner: &mut Runner,
) -> Result<(), TuneError> {
    let times = (0..REPEATS).map(|_| original(versions, runner));
    let times: Vec<f64> = times.collect::<Result<_, _>>()?;
    let usual = mean(&times);
    // A speed-up has the noise of two runs.
    let spread: Vec<_> = times.iter().map(|time| (time - usual) * 2f64.sqrt()).collect();
    standings.noise = Noise::of(&spread);
    while let Some(index) = standings.admit(&mut |flags| versions.prepare(flags))? {
        let time = versions.run(&standings.entries[index].flags, runner);
        if let Some(time) = standings.survive(index, time)? {
            standings.entries[index].samples.push(usual - time.ln());
        }
    }
    Ok(())
}

/// Runs the best candidates whole, by turns with the original, and returns the winner.
///
/// After a live search, the runs must only agree. After a plain one they decide, since the best of
/// many single runs is partly the luckiest.
pub fn confirm(
    standings: &mut Standings,
    versions: &mut dyn Versions,
    runner: &mut Runner,
    is_live: bool,
) -> Result<usize, TuneError> {
    let original = Estimate::default();
    let is_promising =
        |own: Estimate| if is_live { own.beats(original) } else { own.value > MARGIN };
    let mut finalists = 0;
    for (index, _) in standings.ranking().into_iter().filter(|&(_, own)| is_promising(own)) {
        let samples = pairs(&standings.entries[index].flags, is_live, versions, runner);
        let Some(samples) = standings.survive(index, samples)? else { continue };
        // The original's few runs may hold an outlier, so they only stand in for missing pairs.
        let noise =
            if is_live || samples.len() >= PAIRS { Noise::default() } else { standings.noise };
        let entry = &mut standings.entries[index];
        entry.confirmation = Estimate::of(&samples, noise);
        if !is_live {
            entry.samples = samples;
        }
        let holds = |own: Estimate| {
            if is_live { !original.beats(own) } else { own.widened(CAUTION).beats(original) }
        };
        if entry.confirmation.is_some_and(holds) {
            return Ok(index);
        }
        finalists += 1;
        if finalists == FINALISTS {
            break;
        }
    }
    Ok(ORIGINAL)
}

fn pairs(
    flags: &str,
    is_live: bool,
    versions: &mut dyn Versions,
    runner: &mut Runner,
) -> Result<Vec<f64>, Failure> {
    let start = Instant::now();
    let mut samples = Vec::new();
    let (least, most) = if is_live { (1, PAIRS) } else { (REPEATS, MAX_PAIRS) };
    let is_clear = |samples: &[f64]| {
        let is_far = |own: Estimate| own.value.abs() > 4.0 * own.error || own.error < MARGIN / 2.0;
        samples.len() >= PAIRS && Estimate::of(samples, Noise::default()).is_some_and(is_far)
    };
    while samples.len() < least
        || samples.len() < most && start.elapsed() < PATIENCE && !is_clear(&samples)
    {
        // Taking turns at being first cancels a drift, and halves the builds.
        let before = if samples.len() % 2 == 1 { Some(original(versions, runner)?) } else { None };
        let own = versions.run(flags, runner)?.ln();
        samples.push(before.map_or_else(|| original(versions, runner), Ok)? - own);
    }
    Ok(samples)
}

/// The logarithm of the time of a run of the original.
pub fn original(versions: &mut dyn Versions, runner: &mut Runner) -> Result<f64, TuneError> {
    versions.run("", runner).map(f64::ln).map_err(|failure| blame_original(failure, runner))
}

/// Explains the failure of a run in which no candidate had a part.
pub fn blame_original(failure: Failure, runner: &mut Runner) -> TuneError {
    let why = match failure {
        Failure::Version(Fault::Crashed | Fault::Hung | Fault::WrongOutput, why) => why,
        other => {
            return other.fatal(|why| {
                format!("the file cannot be replaced in the program: {why}; build that again, or use --build")
            });
        }
    };
    match runner.run(None) {
        Ok(_) => TuneError::Refused(format!(
            "with its file compiled again, the program fails ({why}); check that it was built from \
             this source with this command, or use --build"
        )),
        Err(failure) => failure.fatal(|why| {
            format!(
                "two runs of the original disagree ({why}); leave such lines out with --ignore TEXT, \
                 or allow for rounding with --tolerance"
            )
        }),
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::{Build, Candidates, Request, candidates::Family};

    /// Runs vary by 10%, and one in ten is up to twice as long. Only `-O1` is faster, by this factor.
    struct Noisy(fastrand::Rng, f64);

    impl Versions for Noisy {
        fn prepare(&mut self, _: &str) -> Result<Option<u64>, Failure> {
            Ok(None)
        }

        fn run(&mut self, flags: &str, _: &mut Runner) -> Result<f64, Failure> {
            let delay = if self.0.u32(..10) == 0 { self.0.f64() } else { 0.0 };
            Ok((1.0 + self.0.f64() / 10.0 + delay) / if flags == "-O1" { self.1 } else { 1.0 })
        }

        fn compile_time(&self) -> Duration {
            Duration::ZERO
        }
    }

    /// How many of 40 searches each of two sets of flags wins.
    fn wins(speedup: f64) -> [usize; 2] {
        let request = Request::new(Build::Shell(String::new()), Vec::new(), "".into());
        let winner = |seed| {
            let mut standings =
                Standings::new(Candidates::built_in(Family::Gcc, true, false), 64, &|_| ());
            let mut runner = Runner::new(&request, Path::new(""));
            let mut versions = Noisy(fastrand::Rng::with_seed(seed), speedup);
            search(&mut standings, &mut versions, &mut runner).unwrap();
            let winner = confirm(&mut standings, &mut versions, &mut runner, false).unwrap();
            standings.entries[winner].flags.clone()
        };
        let winners: Vec<_> = (0..40).map(winner).collect();
        ["", "-O1"].map(|flags| winners.iter().filter(|winner| *winner == flags).count())
    }

    #[test]
    fn the_luckiest_of_equal_versions_does_not_win() {
        assert_eq!(wins(1.0), [40, 0]);
    }

    #[test]
    fn a_faster_version_wins_unless_its_one_run_is_delayed() {
        assert!(wins(1.3)[1] >= 34, "{:?}", wins(1.3));
    }
}
