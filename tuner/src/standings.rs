//! The score of a search: what is known of each candidate, and which to measure next.

use std::collections::HashMap;

use rewake_formats::tables::TuningRow;

use crate::{
    Candidates, TuneError,
    candidates::changes_math,
    error::{Failure, Fault},
    statistics::{Estimate, MARGIN, Noise},
};

/// The original's entry. Candidate `n` has entry `n + 1`.
pub const ORIGINAL: usize = 0;

/// Builds a version, and returns a hash of its code if there is one.
pub type Prepare<'a> = dyn FnMut(&str) -> Result<Option<u64>, Failure> + 'a;

#[derive(Default)]
pub struct Entry {
    pub flags: String,
    /// The logarithm of its speed-up in each trial.
    pub samples: Vec<f64>,
    /// The same from the confirming runs.
    pub confirmation: Option<Estimate>,
    dropped: Option<(Fault, String)>,
    /// An earlier entry with the same code.
    twin: Option<usize>,
}

pub struct Standings<'a> {
    pub entries: Vec<Entry>,
    pub noise: Noise,
    candidates: Candidates,
    /// The entries that were built and have code of their own, in that order.
    admitted: Vec<usize>,
    budget: usize,
    by_code: HashMap<u64, usize>,
    note: &'a dyn Fn(&str),
}

impl<'a> Standings<'a> {
    /// At most `budget` candidates will be measured.
    pub fn new(candidates: Candidates, budget: usize, note: &'a dyn Fn(&str)) -> Self {
        let entry = |flags: &str| Entry { flags: flags.into(), ..Entry::default() };
        let entries = [""].into_iter().chain(candidates.flags()).map(entry).collect();
        Self {
            entries,
            noise: Noise::default(),
            candidates,
            admitted: Vec::new(),
            budget,
            by_code: HashMap::new(),
            note,
        }
    }

    pub fn drop_inexact(&mut self) {
        for index in 0..self.entries.len() {
            if let Some(flag) = changes_math(&self.entries[index].flags) {
                let reason = format!("{flag} changes floating-point results; pass --fast-math");
                self.discard(index, Fault::ChangesMath, reason);
            }
        }
    }

    /// The flags that are sure to be needed, so that they can be compiled together.
    pub fn certain(&self) -> Vec<&str> {
        let alive = self.entries.iter().filter(|entry| entry.dropped.is_none());
        let all: Vec<_> = alive.map(|entry| entry.flags.as_str()).collect();
        if all.len() - 1 <= self.budget { all } else { vec![""] }
    }

    pub fn discard(&mut self, index: usize, fault: Fault, reason: String) {
        (self.note)(&format!("dropped {}: {reason}", self.entries[index].flags));
        self.entries[index].dropped = Some((fault, reason));
    }

    /// Drops the entry if `outcome` is a fault of its version.
    pub fn survive<T>(
        &mut self,
        index: usize,
        outcome: Result<T, Failure>,
    ) -> Result<Option<T>, TuneError> {
        match outcome {
            Ok(value) => return Ok(Some(value)),
            Err(Failure::Search(error)) => return Err(error),
            Err(Failure::Version(fault, reason)) => self.discard(index, fault, reason),
        }
        Ok(None)
    }

    /// Builds candidates in the heuristic's order until one is worth measuring.
    pub fn admit(&mut self, prepare: &mut Prepare) -> Result<Option<usize>, TuneError> {
        if self.by_code.is_empty() {
            let code = prepare("").map_err(|failure| failure.fatal(str::to_owned))?;
            self.by_code.extend(code.map(|code| (code, ORIGINAL)));
        }
        while let Some(index) = self.upcoming() {
            let built = prepare(&self.entries[index].flags);
            let Some(code) = self.survive(index, built)? else { continue };
            let first = code.map_or(index, |code| *self.by_code.entry(code).or_insert(index));
            if first == index {
                self.admitted.push(index);
                return Ok(Some(index));
            }
            self.entries[index].twin = Some(first);
        }
        Ok(None)
    }

    /// The candidate that [`admit`](Self::admit) would build next.
    pub fn upcoming(&self) -> Option<usize> {
        let is_tried = |&index: &usize| {
            let Entry { dropped, twin, .. } = &self.entries[index];
            dropped.is_some() || twin.is_some() || self.admitted.contains(&index)
        };
        let outcome = |index| (index - 1, self.estimate(index).map(|gain| gain.value.exp()));
        let tried: Vec<_> = (1..self.entries.len()).filter(is_tried).map(outcome).collect();
        let next = self.candidates.next(&tried).filter(|_| self.admitted.len() < self.budget);
        next.map(|candidate| candidate + 1)
    }

    /// The admitted entries that have not been dropped.
    pub fn alive(&self) -> impl Iterator<Item = usize> {
        self.admitted.iter().copied().filter(|&index| self.entries[index].dropped.is_none())
    }

    pub fn estimate(&self, index: usize) -> Option<Estimate> {
        match self.entries[index].twin.unwrap_or(index) {
            ORIGINAL => Some(Estimate::default()),
            first if self.entries[first].dropped.is_some() => None,
            first => Estimate::of(&self.entries[first].samples, self.noise),
        }
    }

    /// The measured entries with code of their own, fastest first.
    pub fn ranking(&self) -> Vec<(usize, Estimate)> {
        let measured = self.alive().filter_map(|index| Some((index, self.estimate(index)?)));
        let mut ranking: Vec<_> = [(ORIGINAL, Estimate::default())].into();
        ranking.extend(measured);
        ranking.sort_by(|a, b| b.1.value.total_cmp(&a.1.value));
        ranking
    }

    /// The candidates that may yet be the best, and whose speed-up is not known closely.
    pub fn contenders(&self) -> Vec<usize> {
        let ranking = self.ranking();
        let best = ranking[0].1;
        let open = ranking.iter().filter(|(_, own)| !best.beats(*own) && own.error > MARGIN / 2.0);
        open.map(|&(index, _)| index).collect()
    }

    /// The table, with the ranked rows first.
    pub fn rows(&self, winner: usize) -> Vec<TuningRow> {
        let best = self.ranking()[0].1;
        let row = |(index, entry): (usize, &Entry)| {
            let first = &self.entries[entry.twin.unwrap_or(index)];
            let estimate = self.estimate(index);
            let status = match (&first.dropped, estimate) {
                _ if index == ORIGINAL => "original",
                (Some((fault, _)), _) => fault.name(),
                (None, None) => "untried",
                (None, Some(own)) if own.beats(Estimate::default()) => "faster",
                (None, Some(own)) if Estimate::default().beats(own) => "slower",
                _ => "tie",
            };
            let speedups = |of: Option<Estimate>| of.map_or([None; 3], Estimate::speedups);
            let [speedup, speedup_low, speedup_high] = speedups(estimate);
            let [run_speedup, run_speedup_low, run_speedup_high] = speedups(entry.confirmation);
            TuningRow {
                rank: None,
                flags: entry.flags.clone(),
                status: status.into(),
                reason: first.dropped.as_ref().map(|(_, reason)| reason.clone()),
                speedup,
                speedup_low,
                speedup_high,
                trials: first.samples.len() as i64,
                ties_best: estimate.is_some_and(|own| !best.beats(own)),
                evaluation: (1..).zip(&self.admitted).find(|at| *at.1 == index).map(|at| at.0),
                same_code_as: entry.twin.map(|_| first.flags.clone()),
                winner: index == winner,
                run_speedup,
                run_speedup_low,
                run_speedup_high,
            }
        };
        let mut rows: Vec<_> = self.entries.iter().enumerate().map(row).collect();
        rows.sort_by(|a, b| {
            let by_speed = b.speedup.unwrap_or(0.0).total_cmp(&a.speedup.unwrap_or(0.0));
            by_speed.then(a.same_code_as.is_some().cmp(&b.same_code_as.is_some()))
        });
        for (rank, row) in (1..).zip(&mut rows) {
            row.rank = row.speedup.map(|_| rank);
        }
        rows
    }
}
