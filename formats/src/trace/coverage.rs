//! How much of a program's run a trace holds.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{GapReason, Outcome, Trace};

/// What a trace lacks of its run. The default is a whole run that ended well.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Coverage {
    /// The instructions that it holds.
    pub instructions: u64,
    /// Those that are known to have run outside its windows.
    pub left_out: u64,
    /// Whether more ran outside them, which nobody counted.
    pub uncounted: bool,
    /// Whether the file lacks its end.
    pub cut: bool,
    /// For each cause, how many processes ran on untraced.
    pub untraced: BTreeMap<String, usize>,
    /// Which references it holds, if it was imported from a trace of only some.
    pub filtered: Option<String>,
    /// The program's exit status, unless that was 0 or is not known.
    pub status: Option<u8>,
    /// The signal that killed the program.
    pub signal: Option<u8>,
}

impl Coverage {
    /// That of a trace.
    pub fn of(trace: &Trace) -> Self {
        let mut coverage = Self {
            instructions: trace.instructions(),
            cut: !trace.complete(),
            filtered: trace.filtered().map(str::to_owned),
            ..Self::default()
        };
        let mut untraced = BTreeSet::new();
        for gap in trace.gaps() {
            match (&gap.reason, gap.instructions) {
                (GapReason::Untraceable(cause), _) => drop(untraced.insert((cause, gap.process))),
                (GapReason::OutsideWindow, None) => coverage.uncounted = true,
                (GapReason::OutsideWindow, Some(count)) => {
                    coverage.left_out = coverage.left_out.saturating_add(count);
                }
            }
        }
        for (cause, _) in untraced {
            *coverage.untraced.entry(cause.clone()).or_default() += 1;
        }
        match trace.outcome() {
            Some(Outcome::Exited(0)) | None => {}
            Some(Outcome::Exited(status)) => coverage.status = Some(status),
            Some(Outcome::Killed(signal)) => coverage.signal = Some(signal),
        }
        coverage
    }

    /// Whether it lacks something that it was meant to hold.
    pub fn is_partial(&self) -> bool {
        self.cut || !self.untraced.is_empty()
    }

    /// Whether it holds only chosen stretches of the run.
    pub fn has_windows(&self) -> bool {
        self.left_out > 0 || self.uncounted
    }

    /// Whether the program failed or was killed.
    pub fn ended_badly(&self) -> bool {
        self.status.is_some() || self.signal.is_some()
    }

    /// The instructions that are known to have run.
    pub fn counted(&self) -> u64 {
        self.instructions.saturating_add(self.left_out)
    }

    /// The share of the run's instructions that it holds, from 0 to 1, if that is known.
    pub fn share(&self) -> Option<f64> {
        let is_known = !self.is_partial() && !self.uncounted;
        let share = self.instructions as f64 / self.counted().max(1) as f64;
        is_known.then_some(if self.left_out == 0 { 1.0 } else { share })
    }
}
