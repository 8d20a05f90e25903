//! Compares versions by whole runs: once each in plain mode, and repeatedly to confirm the best.

use std::time::{Duration, Instant};

use crate::{
    TuneError,
    error::Failure,
    run::Runner,
    standings::{ORIGINAL, Standings},
    statistics::{Estimate, MARGIN, Noise, mean},
    versions::Versions,
};

/// The fewest runs that say something of their noise.
const REPEATS: usize = 3;
/// Confirming runs go on for this long, or up to so many pairs.
const PATIENCE: Duration = Duration::from_secs(10);
const MAX_PAIRS: usize = 6;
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
        let least = if is_live { 1 } else { REPEATS };
        let samples = pairs(&standings.entries[index].flags, least, versions, runner);
        let Some(samples) = standings.survive(index, samples)? else { continue };
        let noise = if is_live { Noise::default() } else { standings.noise };
        let entry = &mut standings.entries[index];
        entry.confirmation = Estimate::of(&samples, noise);
        if !is_live {
            entry.samples = samples;
        }
        let holds =
            |own: Estimate| if is_live { !original.beats(own) } else { own.beats(original) };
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
    least: usize,
    versions: &mut dyn Versions,
    runner: &mut Runner,
) -> Result<Vec<f64>, Failure> {
    let (start, mut samples) = (Instant::now(), Vec::new());
    while samples.len() < least || samples.len() < MAX_PAIRS && start.elapsed() < PATIENCE {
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
    let Failure::Version(_, why) = failure else { return failure.fatal(str::to_owned) };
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
