//! Accesses that did nothing: dead stores (DeadSpy), silent stores (RedSpy) and redundant loads
//! (LoadSpy). State is per byte, and when in doubt there is no finding.

mod bytes;
pub(super) mod class;
mod kernel;
mod loads;
mod overlap;
mod stores;
mod tally;
pub(super) mod tolerance;
mod writes;

use std::ops::AddAssign;

use rewake_formats::tables::{RedundancyRow, TableError};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use tolerance::Tolerance;

use super::{Analysis, Output, State, Subject, Workers};
use crate::events::{PointKey, Slice, Wants};

/// In the order of [`Redundancy::KINDS`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
enum Kind {
    DeadStore,
    SilentStore,
    RedundantLoad,
}

impl Kind {
    fn name(self) -> &'static str {
        Redundancy::KINDS[self as usize]
    }
}

/// How the two values of a finding compare.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
enum Match {
    Exact,
    /// Zeros stored over zeros that the program did not store.
    FreshZero,
    /// Equal only within the tolerance.
    Near,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
struct Pair {
    kind: Kind,
    point: PointKey,
    other: Option<PointKey>,
    matched: Match,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Amount {
    count: u64,
    bytes: u64,
}

impl AddAssign for Amount {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.count += other.count;
        self.bytes += other.bytes;
    }
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Findings(FxHashMap<Pair, Amount>);

impl State for Findings {
    fn merge(&mut self, mut other: Self) {
        if self.0.len() < other.0.len() {
            std::mem::swap(self, &mut other);
        }
        other.0.into_iter().for_each(|(pair, amount)| *self.0.entry(pair).or_default() += amount);
    }
}

pub struct Redundancy {
    /// By [`Kind`].
    chosen: [bool; 3],
    tolerance: Tolerance,
}

impl Analysis for Redundancy {
    const NAME: &'static str = "redundancy";
    const KINDS: &'static [&'static str] = &["dead_store", "silent_store", "redundant_load"];
    type State = Findings;

    fn obstacle(subject: &Subject, kind: &str) -> Option<&'static str> {
        subject.lack_of_values().filter(|_| kind != Kind::DeadStore.name())
    }

    fn new(subject: &Subject, kinds: &[&str]) -> Self {
        let chosen = std::array::from_fn(|kind| kinds.contains(&Self::KINDS[kind]));
        Self { chosen, tolerance: Tolerance::new(subject) }
    }

    fn want(&self, wants: &mut Wants) {
        let [_, silent, redundant] = self.chosen;
        (wants.accesses, wants.contexts, wants.points) = (true, true, true);
        wants.values |= silent || redundant;
    }

    fn for_order<'a>(&'a self, subject: &'a Subject) -> Workers<'a, Slice, Findings> {
        let [dead, silent, redundant] = self.chosen;
        let mut workers: Workers<_, _> = Vec::new();
        if dead || silent {
            let tolerance = silent.then_some(&self.tolerance);
            workers.push(Box::new(stores::Stores::new(subject.trace, tolerance)));
        }
        if redundant {
            workers.push(Box::new(loads::Loads::new(&self.tolerance)));
        }
        workers
    }

    fn write(&self, findings: Findings, output: &mut Output) -> Result<(), TableError> {
        let (columns, classes) = (output.site_columns(), class::of_sites(output.subject));
        let point = |key| output.contexts.point(key);
        let chosen = findings.0.into_iter().filter(|(pair, _)| self.chosen[pair.kind as usize]);
        let mut sums = Vec::from_iter(chosen.map(|(pair, amount)| {
            ((pair.kind, point(pair.point), pair.other.map(point), pair.matched), amount)
        }));
        sums.sort_unstable_by_key(|sum| sum.0);
        sums.dedup_by(|next, kept| {
            let is_same = next.0 == kept.0;
            if is_same {
                kept.1 += next.1;
            }
            is_same
        });
        output.tables.write(sums.into_iter().map(
            |((kind, (site, context_id), other, matched), amount)| {
                let class = match classes[site.index()] {
                    class::DATA if matched == Match::FreshZero => "first_touch",
                    class => class,
                };
                let other_site = other.map(|(site, _)| columns(site)).unwrap_or_default();
                RedundancyRow {
                    kind: kind.name().into(),
                    class: class.into(),
                    exact: matched != Match::Near,
                    site: columns(site),
                    context_id,
                    other_site_id: other_site.site_id,
                    other_function: other_site.function,
                    other_file: other_site.file,
                    other_line: other_site.line,
                    other_context_id: other.map(|(_, context_id)| context_id),
                    count: amount.count as i64,
                    bytes: amount.bytes as i64,
                    ..RedundancyRow::default()
                }
            },
        ))
    }
}
