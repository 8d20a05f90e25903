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

    /// Greedily takes the worthiest.
    pub(super) fn best(mut self, keep: usize) -> Self {
        let mut kept: Vec<Candidate> = Vec::new();
        while kept.len() < keep && !self.0.is_empty() {
            let worths: Vec<_> = self.0.iter().map(|candidate| candidate.worth(&kept)).collect();
            let better = |a: usize, b: usize| if worths[b] > worths[a] { b } else { a };
            kept.push(self.0.remove((0..worths.len()).fold(0, better)));
        }
        Self(kept)
    }
}

impl Candidate {
    /// First what it adds to each program's best so far. Once none adds anything, a candidate that
    /// gains in its own way is more likely to suit a new program than a near copy of a kept one.
    fn worth(&self, kept: &[Self]) -> (f64, f64) {
        let mut added = 0.0;
        let mut novelty = 0.0;
        for (program, &gain) in self.gains.iter().enumerate().filter(|(_, gain)| **gain > 0.0) {
            let others = kept.iter().map(|other| other.gains[program]);
            added += (gain - others.clone().fold(0.0, f64::max)).max(0.0);
            novelty += others.map(|other| (gain - other).abs()).fold(gain, f64::min);
        }
        (added, novelty)
    }
}
