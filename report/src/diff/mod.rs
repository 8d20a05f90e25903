//! What a change to a program removed and added: the findings of two runs, side by side.
//!
//! `align` finds the instructions that both runs have, `pair` the findings, and `show` prints them.

mod align;
mod gate;
mod pair;
mod show;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;

use crate::{
    model::{Finding, Section, Waste},
    run::Run,
    verdict::unexamined_share,
};

/// Amounts within one part in this many are the same, and less than that of an amount is nothing.
const NOISE: u64 = 100;

/// The comparison of an old run with a new one. Every pair in it has the old first.
pub struct Diff<'r> {
    runs: [&'r Run<'r>; 2],
    kinds: Vec<KindDiff<'r>>,
    /// For each run: the kinds that the other did not look for.
    uncompared: [Vec<&'static str>; 2],
}

/// One kind of waste in both runs.
struct KindDiff<'r> {
    /// The old run's if it has one. It gives the names, and the whole that growth is a share of.
    section: &'r Section<'r>,
    waste: [Waste; 2],
    /// The share of each run that could not be examined for it.
    unexamined: [f64; 2],
    /// One for each place, changed or not. The largest difference comes first.
    changes: Vec<Change<'r>>,
}

/// The findings at one place. A run has several if a line was split or joined.
struct Change<'r>([Vec<&'r Finding<'r>>; 2]);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Status {
    Removed,
    Reduced,
    Unchanged,
    Grown,
    Added,
}

impl<'r> Diff<'r> {
    /// Compares the kinds of waste that both runs looked for.
    pub fn new(runs: [&'r Run<'r>; 2], sections: [&'r [Section<'r>]; 2]) -> Self {
        let sites = align::sites(runs[0], runs[1]);
        let mut diff = Self { runs, kinds: Vec::new(), uncompared: Default::default() };
        let find = |side: usize, kind| sections[side].iter().find(|section| section.kind == kind);
        let only_new = sections[1].iter().filter(|section| find(0, section.kind).is_none());
        for section in sections[0].iter().chain(only_new) {
            let found = [0, 1].map(|side| find(side, section.kind));
            // An analysis may leave out a section that would be empty.
            let looked = |side: usize| {
                let is_shown = section.by_thread || !runs[side].tells_threads_apart();
                found[side].is_some() || (runs[side].ran(section.analysis) && is_shown)
            };
            if let Some(side) = (0..2).find(|&side| !looked(side)) {
                diff.uncompared[1 - side].push(section.kind);
                continue;
            }
            let findings = found.map(|section| section.map_or(&[][..], |found| &found.findings));
            let change = |group: pair::Group| {
                Change([0, 1].map(|side| group[side].iter().map(|&i| &findings[side][i]).collect()))
            };
            let mut changes: Vec<_> =
                pair::findings(findings[0], findings[1], &sites).into_iter().map(change).collect();
            changes
                .sort_by_key(|change| Reverse(change.amounts()[0].abs_diff(change.amounts()[1])));
            let nothing = Waste { amount: 0, times: 0, interval: None, ..section.waste };
            let waste = found.map(|section| section.map_or(nothing, |found| found.waste));
            let unexamined = [0, 1]
                .map(|side| found[side].map_or(0.0, |found| unexamined_share(runs[side], found)));
            diff.kinds.push(KindDiff { section, waste, unexamined, changes });
        }
        diff
    }

    /// Whether the runs have any kind of waste in common.
    pub fn compares_anything(&self) -> bool {
        !self.kinds.is_empty()
    }

    /// The kinds whose total, or one of whose findings, grew by more than a share of the old whole.
    pub fn exceeding(&self, threshold: f64) -> Vec<&'static str> {
        let exceeding = self.kinds.iter().filter(|kind| kind.exceeds(threshold));
        exceeding.map(|kind| kind.section.kind).collect()
    }
}

impl KindDiff<'_> {
    /// The change from one amount to another, as a share of the old whole.
    fn growth(&self, [old, new]: [u64; 2]) -> f64 {
        (new as f64 - old as f64) / self.section.waste.whole.max(1) as f64
    }

    fn amounts(&self) -> [u64; 2] {
        self.waste.map(|waste| waste.amount)
    }

    fn exceeds(&self, threshold: f64) -> bool {
        let mut amounts = self.changes.iter().map(Change::amounts).chain([self.amounts()]);
        amounts.any(|amounts| self.growth(amounts) > threshold)
    }
}

impl Change<'_> {
    fn amounts(&self) -> [u64; 2] {
        let amounts = |side: usize| self.0[side].iter().map(|finding| finding.waste.amount);
        [0, 1].map(|side| amounts(side).fold(0, u64::saturating_add))
    }

    fn status(&self) -> Status {
        match self.amounts() {
            [old, new] if old.abs_diff(new) <= old / NOISE => Status::Unchanged,
            [old, new] if new <= old / NOISE => Status::Removed,
            [old, new] if old <= new / NOISE => Status::Added,
            [old, new] if new < old => Status::Reduced,
            _ => Status::Grown,
        }
    }

    fn is_worthwhile(&self) -> bool {
        self.0.iter().flatten().any(|finding| finding.waste.is_worthwhile)
    }
}
