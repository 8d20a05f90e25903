//! Operations whose result one operand's value decides, after You et al. (TrivialSpy).

mod calls;
mod check;
mod operations;
mod rule;
mod worker;

use std::collections::BTreeMap;

use check::AllHeld;
use rewake_formats::{
    tables::{TableError, TrivialityRow, metric},
    trace::{Segment, SiteId, ThreadId},
};
use rule::{Operand, Rule};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{Analysis, Output, Point, State, Subject, Workers, cost};
use crate::events::{Batch, Wants};

pub struct Triviality {
    /// By site.
    rules: Vec<Option<Box<Rule>>>,
    costs: Vec<u64>,
    /// The math functions, by their first site.
    entries: FxHashMap<SiteId, Rule>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Key {
    point: Point,
    /// If the operation is a call, the first site of the function.
    entry: Option<SiteId>,
    thread: ThreadId,
}

/// The counts of one operation.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct Finding {
    executions: u64,
    /// By condition number: trivial executions, trivial lanes, and the cost of those executions.
    conditions: BTreeMap<usize, [u64; 3]>,
}

impl Finding {
    fn new(executions: u64, held: &AllHeld, saved: impl Fn(usize) -> u64) -> Self {
        let held = held.iter().enumerate().filter(|(_, held)| held.lanes > 0);
        let counts =
            held.map(|(number, held)| (number, [held.executions, held.lanes, saved(number)]));
        Self { executions, conditions: counts.collect() }
    }
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Findings(BTreeMap<Key, Finding>);

impl Findings {
    fn add(&mut self, key: Key, finding: Finding) {
        let sum = self.0.entry(key).or_default();
        sum.executions += finding.executions;
        for (number, counts) in finding.conditions {
            let sums = sum.conditions.entry(number).or_default();
            sums.iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
        }
    }
}

impl State for Findings {
    fn merge(&mut self, other: Self) {
        other.0.into_iter().for_each(|(key, finding)| self.add(key, finding));
    }
}

impl Triviality {
    fn rule(&self, key: Key) -> &Rule {
        match key.entry {
            Some(entry) => &self.entries[&entry],
            None => self.rules[key.point.site().index()].as_ref().expect("only rules are checked"),
        }
    }
}

impl Analysis for Triviality {
    const NAME: &'static str = "triviality";
    type State = Findings;

    fn obstacle(subject: &Subject, _: &str) -> Option<&'static str> {
        subject.lack_of_values()
    }

    fn new(subject: &Subject, _: &[&str]) -> Self {
        let rules = subject.program.instructions().map(|(_, i)| operations::rule(i).map(Box::new));
        let (costs, entries) = (cost::of_sites(subject.program), calls::entries(subject));
        Self { rules: rules.collect(), costs, entries }
    }

    fn want(&self, wants: &mut Wants) {
        (wants.blocks, wants.accesses, wants.values) = (true, true, true);
        let rules = (0..).map(SiteId).zip(&self.rules);
        let rules = rules.filter_map(|(site, rule)| Some((site, rule.as_deref()?)));
        for (site, rule) in rules.chain(self.entries.iter().map(|(&site, rule)| (site, rule))) {
            wants.add_probe(site, rule.probe());
        }
    }

    fn for_segment<'a>(
        &'a self,
        subject: &'a Subject,
        wants: &'a Wants,
        segment: &Segment,
    ) -> Workers<'a, Batch, Findings> {
        vec![Box::new(worker::Checker::new(self, subject, wants, segment.thread))]
    }

    fn write(&self, findings: Findings, output: &mut Output) -> Result<(), TableError> {
        let conditions = findings.0.values().flat_map(|finding| finding.conditions.values());
        output.metrics(&[
            (metric::CHECKED_OPERATIONS, findings.0.values().map(|f| f.executions).sum()),
            (metric::TRIVIAL_OPERATIONS, conditions.map(|counts| counts[0]).sum()),
        ])?;
        let columns = &output.site_columns();
        output.tables.write(findings.0.into_iter().flat_map(|(key, finding)| {
            let (rule, executions) = (self.rule(key), finding.executions);
            finding.conditions.into_iter().map(move |(number, [trivial, lanes, saved])| {
                let (kind, condition) = rule.describe(number);
                let tested = rule.tested(number);
                // To test an operand in memory, the guard loads it even when the operation is skipped.
                let load = if tested.contains(&Operand::Memory) { cost::MEMORY } else { 0 };
                let guard = executions * cost::GUARD * tested.len() as u64 + trivial * load;
                TrivialityRow {
                    site: columns(key.point.site()),
                    context_id: key.point.context(),
                    thread: key.thread.0.into(),
                    kind: kind.into(),
                    operation: rule.operation_name(),
                    condition,
                    executions: executions as i64,
                    trivial: trivial as i64,
                    lanes: (executions * rule.lanes as u64) as i64,
                    trivial_lanes: lanes as i64,
                    expected_benefit: saved as i64,
                    branch_benefit: saved as i64 - guard as i64,
                    ..TrivialityRow::default()
                }
            })
        }))
    }
}
