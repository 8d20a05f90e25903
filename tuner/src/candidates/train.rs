//! Chooses a few candidates that together do well on all training programs.

use std::{num::NonZeroUsize, path::Path};

use rewake_formats::tables::{Results, TuningRow};

use super::{Candidate, Candidates};
use crate::{TuneError, error::refuse};

impl Candidates {
    /// The best `keep` candidates by the results of earlier searches, one for each program.
    pub fn train(results: &[impl AsRef<Path>], keep: NonZeroUsize) -> Result<Self, TuneError> {
        let mut programs = Vec::new();
        for directory in results.iter().map(AsRef::as_ref) {
            let found = Results::open(directory)?;
            let before = programs.len();
            for trace in found.traces()? {
                programs.extend(Results::open(directory)?.only(&trace).read::<TuningRow>()?);
            }
            if programs.len() == before {
                refuse!(
                    "{} has no table `tuning`; name results of `rewake tune`",
                    directory.display()
                );
            }
        }
        let trained = Self::measured_on(&programs).best(keep.get());
        if trained.0.is_empty() {
            refuse!("no candidate has a speed-up in these results; tune with other candidates");
        }
        Ok(trained)
    }

    /// Where a candidate failed or was not tried, the original stays, which gains nothing.
    fn measured_on(programs: &[Vec<TuningRow>]) -> Self {
        let mut list: Vec<Candidate> = Vec::new();
        for (program, rows) in programs.iter().enumerate() {
            for row in rows.iter().filter(|row| !row.flags.is_empty()) {
                let Some(gain) = row.speedup.map(f64::ln).filter(|gain| gain.is_finite()) else {
                    continue;
                };
                let index = list.iter().position(|known| known.flags == row.flags);
                let index = index.unwrap_or_else(|| {
                    let gains = vec![0.0; programs.len()];
                    list.push(Candidate { flags: row.flags.clone(), gains });
                    list.len() - 1
                });
                list[index].gains[program] = gain;
            }
        }
        Self(list)
    }

    /// Greedily takes the one that adds most to the best that each program has so far.
    pub(super) fn best(mut self, keep: usize) -> Self {
        let mut kept: Vec<Candidate> = Vec::new();
        while kept.len() < keep && !self.0.is_empty() {
            let reached = |program| kept.iter().map(|one| one.gains[program]).fold(0.0, f64::max);
            let worth = |candidate: &Candidate| {
                let gains = candidate.gains.iter().enumerate();
                let added =
                    gains.map(|(program, gain): (usize, _)| (gain - reached(program)).max(0.0));
                (added.sum::<f64>(), candidate.gains.iter().sum::<f64>())
            };
            let better =
                |a: usize, b: usize| if worth(&self.0[b]) > worth(&self.0[a]) { b } else { a };
            let index = (0..self.0.len()).fold(0, better);
            kept.push(self.0.remove(index));
        }
        Self(kept)
    }
}
