//! Charges a math function's trivial runs to the place that called it.

use rewake_formats::trace::SiteId;
use rustc_hash::FxHashMap;

use super::{
    check::Lanes,
    findings::{Cause, Findings, Scope, Tally},
    operations::FUNCTIONS,
    rule::Rule,
};
use crate::{calls::Watch, events::Batch, facts::math, subject::Subject};

/// The first instruction of each math function, with its rule.
pub fn entries(subject: &Subject) -> FxHashMap<SiteId, Rule> {
    math::entries(subject, rule_for)
}

fn rule_for(name: &str) -> Option<Rule> {
    let (double, size) = name.strip_suffix('f').map_or((name, 8), |double| (double, 4));
    let (_, operation) = FUNCTIONS.iter().find(|(names, _)| names.contains(&double))?;
    Some(Rule::call(name, operation, size))
}

/// One segment's calls of math functions.
pub struct Calls {
    watch: Watch,
    /// If the function that is running is trivial, the condition that made it so.
    cause: Option<(Cause, Scope)>,
    /// What that has cost so far.
    cost: u64,
    /// The least cost of a heavy call.
    heavy: u64,
}

impl Calls {
    pub fn new(heavy: u64) -> Self {
        Self { watch: Watch::default(), cause: None, cost: 0, heavy }
    }

    /// Starts on the next batch.
    pub fn begin(&mut self, batch: &Batch, findings: &mut Findings) {
        self.watch.begin(batch);
        self.run(0, 0, findings);
    }

    /// Notes that one of a batch's blocks starts a math function. What that calls in turn is part of it.
    pub fn enter(
        &mut self,
        (batch, block): (&Batch, usize),
        scope: Scope,
        lanes: &Lanes,
        registers: &[u64],
        findings: &mut Findings,
    ) {
        if self.watch.is_running() {
            return;
        }
        let entry = batch.blocks[block].first;
        let call = self.watch.enter(batch, block);
        let (site, scope) =
            call.map_or((entry, scope), |(site, context)| (site, (context, scope.1)));
        *findings.calls.entry((site, entry, scope)).or_default() += 1;
        let held = lanes.rule.held(&lanes.check(registers, &[0; _]));
        let cause = Cause { site, entry: Some(entry), number: held.trailing_zeros() as u8 };
        self.cause = (held != 0).then_some((cause, scope));
        self.cost = 0;
    }

    pub fn is_running(&self) -> bool {
        self.watch.is_running()
    }

    /// Whether a trivial call is running.
    #[inline]
    pub fn is_trivial(&self) -> bool {
        self.cause.is_some()
    }

    /// Notes that so many of the batch's blocks have run, and what the last has cost.
    #[inline]
    pub fn run(&mut self, blocks: usize, cost: u64, findings: &mut Findings) {
        self.cost += cost;
        if self.watch.ends_after(blocks) {
            self.end(findings);
        }
    }

    /// Ends the function that is running, if any.
    pub fn end(&mut self, findings: &mut Findings) {
        if let Some(key) = self.cause.take() {
            let heavy = if self.cost >= self.heavy { self.cost } else { 0 };
            let tally = Tally { trivial: 1, expected: self.cost, heavy, ..Tally::default() };
            *findings.tallies.entry(key).or_default() += tally;
            findings.trivial += 1;
        }
    }
}
