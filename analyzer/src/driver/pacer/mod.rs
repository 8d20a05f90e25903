//! Chooses as many samples as fit in a budget of time, while the pass runs.
//!
//! The run is cut into about equal slices. Its start and its end are like nothing else, so they count
//! once. What lies between is divided into *strata*, each with one sample at a random place. A stratum
//! is as long as the [`Pace`] so far demands, if the rest of the run is to fit.

mod pace;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;

use pace::Pace;
pub use pace::Reading;

use super::sampling::Sampling;
use crate::{
    engine::{MOST_LENGTH, Spent, even_ends},
    events::Role,
    maps::mix,
    subject::Subject,
};

/// A shorter slice would cost more for its start and its edges than for its instructions.
const LEAST_LENGTH: u64 = 256 << 10;
/// A slice is so many intervals long. Shorter ones miss more pairs, and each cut slows the scout.
const SLICE_INTERVALS: u64 = 2;
/// Nothing is skimmed until this share of the time is spent.
const START_SHARE: f64 = 0.1;
/// Nor while this share of the rest could still be analyzed. The pace is not known well enough to
/// give up exact results sooner.
const HOPEFUL_SHARE: f64 = 0.5;
/// The share of the budget that is set aside for origins and the small tables.
const CLOSING_SHARE: f64 = 0.03;
/// The CPU seconds for sorting and writing a row of a large table.
const ROW_COST: f64 = 2e-6;
/// However small the budget is, no stratum is more than this part of the run.
const FEWEST_STRATA: usize = 4;
/// Nor is it more than so many times what came before it, whose pace says little at first.
const RAMP: usize = 4;
/// A sample and its warm-up.
const SAMPLE_COST: usize = 2;
/// With fewer slices, a stratum would skim none.
const LEAST_STRATUM: usize = SAMPLE_COST + 1;

/// Adds the time since the analysis began to what a pass has spent.
pub type Clock<'a> = &'a (dyn Fn(Spent) -> Reading + Sync);

pub fn sampling<'a>(subject: &Subject, budget: f64, clock: Clock<'a>) -> Sampling<'a> {
    let total = subject.trace.instructions();
    let interval = total / u64::from(subject.options.intervals);
    let fitting = interval.saturating_mul(SLICE_INTERVALS).clamp(LEAST_LENGTH, MOST_LENGTH);
    let length = subject.options.slice_length.unwrap_or(fitting);
    // A cut between two stamps would change how threads take turns, and so even exact results.
    let even_length = (subject.trace.threads().len() > 1).then_some(length);
    let ends = match even_length {
        Some(length) => even_ends(subject.trace, length),
        None => equal_ends(total, (total / length).max(1)),
    };
    let mut pacer = Pacer::new(ends.len(), total as f64 / ends.len() as f64, budget);
    // An estimate lists every site.
    let sites = subject.program.site_count() as u64;
    let mut sampling = Sampling::new(
        ends,
        Box::new(move |spent, found| pacer.next(clock(spent), sites + found.rows()).into()),
    );
    sampling.even_length = even_length;
    sampling
}

fn equal_ends(total: u64, count: u64) -> Vec<u64> {
    let end = |number| (u128::from(total) * u128::from(number) / u128::from(count)) as u64;
    (1..=count).map(end).collect()
}

/// A warning if the pass has ended after so many seconds, and that is past the budget.
pub fn overrun(budget: f64, seconds: f64) -> Option<String> {
    (seconds > budget).then(|| {
        format!(
            "the budget of {budget} s was too small: it took {seconds:.1} s to replay the whole run \
             and analyze a few slices; raise --budget, or record only a part"
        )
    })
}

struct Pacer {
    slices: usize,
    /// The instructions in each.
    length: f64,
    /// In seconds.
    budget: f64,
    pace: Pace,
    /// How many slices have their role, and how many of those are analyzed.
    chosen: usize,
    analyzed: usize,
    has_just_skimmed: bool,
    /// The roles of the next ones.
    planned: VecDeque<Role>,
}

impl Pacer {
    fn new(slices: usize, length: f64, budget: f64) -> Self {
        Self {
            slices,
            length,
            budget,
            pace: Pace::default(),
            chosen: 0,
            analyzed: 0,
            has_just_skimmed: false,
            planned: VecDeque::new(),
        }
    }

    /// The role of the next slice, if the tables have so many `rows` by now.
    fn next(&mut self, now: Reading, rows: u64) -> Role {
        self.pace.note(now);
        if self.planned.is_empty() {
            self.planned = match self.stratum_size(now, rows) {
                Some(size) => self.stratum(size),
                None if self.has_just_skimmed => self.stratum(SAMPLE_COST),
                None => [Role::Exact].into(),
            };
        }
        let role = self.planned.pop_front().expect("a stratum has slices");
        self.chosen += 1;
        self.analyzed += usize::from(role != Role::Skimmed);
        self.has_just_skimmed = role == Role::Skimmed;
        role
    }

    /// None if nothing need be skimmed for now.
    fn stratum_size(&self, now: Reading, rows: u64) -> Option<usize> {
        let before_last = self.slices - self.chosen - 1;
        if self.chosen == 0 || before_last < LEAST_STRATUM {
            return None;
        }
        let is_late = now.seconds >= self.budget;
        let share = if is_late { 0.0 } else { self.affordable_share(now, rows)? };
        let is_exact = self.analyzed == self.chosen;
        if share >= 1.0 || is_exact && !is_late && (share >= HOPEFUL_SHARE || self.is_early(now)) {
            return None;
        }
        let most = (self.slices / FEWEST_STRATA).min(RAMP * self.chosen).max(LEAST_STRATUM);
        let wanted = (SAMPLE_COST as f64 / share.max(0.0)).round() as usize;
        let size = wanted.clamp(LEAST_STRATUM, most).min(before_last);
        // The strata that are left are equal.
        Some(before_last / ((before_last + size / 2) / size).min(before_last / LEAST_STRATUM))
    }

    /// Whether the slices so far take less than the start's share of the time.
    fn is_early(&self, now: Reading) -> bool {
        let began = self.pace.start().seconds;
        let waiting =
            self.pace.rates().map_or(0.0, |it| self.backlog(now) * it.analyzing / it.cores);
        now.seconds + waiting - began < START_SHARE * (self.budget - began)
    }

    /// The instructions that were chosen and are not yet analyzed.
    fn backlog(&self, now: Reading) -> f64 {
        (self.analyzed as f64 * self.length - now.spent.analyzed as f64).max(0.0)
    }

    /// The share of the remaining slices that there is time for; none until the pace is known.
    fn affordable_share(&self, now: Reading, rows: u64) -> Option<f64> {
        let rates = self.pace.rates()?;
        let left = (self.slices - self.chosen) as f64 * self.length;
        let cpu_left = (self.budget * (1.0 - CLOSING_SHARE) - now.seconds) * rates.cores;
        let owed = self.backlog(now) * rates.analyzing + left * rates.scouting;
        let spare = cpu_left - owed - rows as f64 * ROW_COST;
        // The last slice and its warm-up are analyzed in any case.
        let last = SAMPLE_COST as f64 * self.length;
        let affordable = spare / rates.analyzing;
        Some(if affordable >= left { affordable / left } else { (affordable - last) / left })
    }

    fn stratum(&self, size: usize) -> VecDeque<Role> {
        let mut roles = VecDeque::from(vec![Role::Skimmed; size]);
        if self.chosen + size + 1 == self.slices {
            roles[size - 1] = Role::WarmUp;
        }
        // At a fixed place, samples could keep step with a loop.
        let sample = 1 + mix(self.chosen as u64, size as u64) as usize % (size - 1);
        roles[sample - 1] = Role::WarmUp;
        roles[sample] = Role::StandsFor(size as u64);
        roles
    }
}
