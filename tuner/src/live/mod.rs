//! The live search: as few runs as it takes to measure every candidate, and to find faulty ones.

mod choice;
mod conductor;
mod rhythm;

use conductor::Conductor;
use rewake_formats::calls::STABLE;
pub use rhythm::Evidence;
use rhythm::SHORTEST_CALL;

use crate::{
    TuneError,
    compile::inlining_advice,
    error::{Failure, refuse},
    plain::blame_original,
    run::Runner,
    standings::Standings,
    versions::Relinked,
};

/// With fewer valid trials in a run, a run for each candidate would do as well.
const MIN_TRIALS: usize = 5;
/// Calls that were stable when watched need only this accuracy later. Below it, that was luck; above
/// it, the machine has become busy, which widens the intervals.
const STILL_STABLE: f64 = 0.6;
/// Runs that fail although every part of their candidates passes alone.
const MAX_RIDDLES: usize = 3;

pub struct Search<'r, 'a, 'n, 'u> {
    pub standings: &'r mut Standings<'n>,
    pub versions: &'r mut Relinked<'a>,
    pub runner: &'r mut Runner<'u>,
    /// As the user names it.
    pub function: &'r str,
}

struct Run {
    outcome: Result<f64, Failure>,
    /// The candidates that may have been called.
    used: Vec<usize>,
    /// The one in whose call the run ended.
    running: Option<usize>,
    calls: usize,
    trials: usize,
}

impl Search<'_, '_, '_, '_> {
    pub fn run_all(mut self) -> Result<Evidence, TuneError> {
        let mut evidence = Evidence::default();
        let mut riddles = 0;
        let mut is_original_sound = false;
        while choice::is_unfinished(self.standings) {
            let run = self.run(None, &mut evidence)?;
            if run.outcome.is_ok() {
                self.check_calls(&run, &evidence)?;
                evidence.calls = Some(run.calls);
                is_original_sound = true;
                continue;
            }
            if !std::mem::replace(&mut is_original_sound, true) && !run.used.is_empty() {
                let alone = self.run(Some(&[]), &mut evidence)?.outcome;
                alone.map_err(|failure| blame_original(failure, self.runner))?;
            }
            riddles += usize::from(!self.find_faulty(run, &mut evidence)?);
            if riddles == MAX_RIDDLES {
                refuse!("runs fail, but no single candidate makes them; pass --plain");
            }
        }
        Ok(evidence)
    }

    /// Runs ever fewer of a failed run's candidates. It says whether it dropped any.
    fn find_faulty(&mut self, run: Run, evidence: &mut Evidence) -> Result<bool, TuneError> {
        let Err(failure) = run.outcome else { return Ok(false) };
        let halves = match run.used[..] {
            [] => return Err(blame_original(failure, self.runner)),
            [only] => return self.standings.survive::<()>(only, Err(failure)).map(|_| true),
            _ => run.used.split_at(run.used.len() / 2),
        };
        // A candidate that crashes may only have met another's bad data, so it too runs alone first.
        if let Some(running) = run.running {
            let alone = self.run(Some(&[running]), evidence)?;
            if self.find_faulty(alone, evidence)? {
                return Ok(true);
            }
        }
        let mut found = false;
        for half in [halves.0, halves.1] {
            let part = self.run(Some(half), evidence)?;
            found |= self.find_faulty(part, evidence)?;
        }
        Ok(found)
    }

    /// Nothing that a failed run has measured is kept.
    fn run(
        &mut self,
        suspects: Option<&[usize]>,
        evidence: &mut Evidence,
    ) -> Result<Run, TuneError> {
        let counts: Vec<_> =
            self.standings.entries.iter().map(|entry| entry.samples.len()).collect();
        let runtime = self.versions.runtime;
        let earlier = evidence.clone();
        let mut conductor = Conductor::new(self.standings, self.versions, evidence, suspects)
            .map_err(|failure| {
                failure.fatal(|why| format!("the original does not compile: {why}"))
            })?;
        let outcome = match self.runner.run(Some((runtime, &mut conductor))) {
            Err(Failure::Search(error)) => return Err(error),
            outcome => outcome,
        };
        let state = runtime.state()?;
        let running = conductor.running(state);
        let (used, trials): (_, Vec<_>) = conductor.used.into_iter().unzip();
        if outcome.is_err() {
            *evidence = earlier;
            let entries = self.standings.entries.iter_mut().zip(counts);
            entries.for_each(|(entry, count)| entry.samples.truncate(count));
        }
        Ok(Run { outcome, used, running, calls: state.calls as usize, trials: trials.iter().sum() })
    }

    /// Fails unless a sound run shows that the function suits a live search.
    fn check_calls(&self, run: &Run, evidence: &Evidence) -> Result<(), TuneError> {
        let function = self.function;
        let calls = run.calls;
        if calls == 0 {
            let advice = inlining_advice(&self.versions.compiler.command);
            refuse!("{function} was never called; if it is inlined into its callers, {advice}");
        }
        let (accuracy, needed) = match (&evidence.pattern, evidence.predictions) {
            (None, _) => (1.0, STABLE),
            (Some(pattern), 0) => (pattern.accuracy, STABLE),
            (_, all) => (evidence.right_predictions as f64 / all as f64, STILL_STABLE),
        };
        if accuracy < needed {
            refuse!(
                "{function} is unstable: the time of only {:.0}% of its calls was predicted; tune a \
                 function whose calls repeat their work, use a quieter machine, or pass --plain",
                100.0 * accuracy
            );
        }
        // Once the number of calls is known, a second run spends fewer of them on watching.
        let may_do_better = evidence.calls.is_none() && evidence.pattern.is_some();
        if evidence.pattern.is_some()
            && evidence.predictions == 0
            && evidence.mean_call < SHORTEST_CALL
        {
            refuse!(
                "a call of {function} takes {} ns, too little to time; tune the function that calls \
                 it, or pass --plain",
                evidence.mean_call
            );
        } else if run.trials < MIN_TRIALS && !may_do_better && choice::is_unfinished(self.standings)
        {
            refuse!(
                "{function} has too few stable calls: the run made {calls}, enough for {} of the \
                 {MIN_TRIALS} comparisons needed; give it more steps, tune a function that it calls, \
                 or pass --plain",
                run.trials
            );
        }
        Ok(())
    }
}
