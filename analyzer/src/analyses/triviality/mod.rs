//! Operations whose result one operand's value decides, after You et al. (TrivialSpy).
//!
//! Replay only counts how often each block ran with each set of conditions. What a set saves is
//! worked out once, when all segments are merged and liveness is known.

mod benefit;
mod calls;
mod check;
mod findings;
mod graphs;
mod intervals;
mod operations;
mod origins;
mod plan;
mod rows;
mod rule;
mod shortcuts;
mod survey;
mod worker;

use findings::Findings;
use rewake_formats::{tables::TableError, trace::SiteId};
use rule::Rule;
use rustc_hash::FxHashMap;

use super::{Analysis, Output};
use crate::{
    engine::{BySegment, Lookout, Sheet, Sliced, within_slices},
    events::Wants,
    origin::Needs,
    subject::Subject,
};

pub struct Triviality {
    /// By site.
    rules: Vec<Option<Box<Rule>>>,
    costs: Vec<u64>,
    /// The math functions, by their first site.
    entries: FxHashMap<SiteId, Rule>,
    origin_needs: Needs,
}

impl Triviality {
    /// The rule of an instruction that is checked, or of the function that it calls.
    fn rule(&self, site: SiteId, entry: Option<SiteId>) -> &Rule {
        match entry {
            Some(entry) => &self.entries[&entry],
            None => self.rules[site.index()].as_ref().expect("only rules are checked"),
        }
    }
}

impl Sliced for Triviality {
    type Counts = Findings;
    type Edges = ();

    fn want(&self, wants: &mut Wants) {
        wants.blocks = true;
        wants.accesses = true;
        wants.values = true;
        wants.contexts = true;
        wants.calls |= !self.entries.is_empty();
        let rules = (0..).map(SiteId).zip(&self.rules);
        let rules = rules.filter_map(|(site, rule)| Some((site, rule.as_deref()?)));
        for (site, rule) in rules.chain(self.entries.iter().map(|(&site, rule)| (site, rule))) {
            wants.add_probe(site, rule.probe());
        }
        self.origin_needs.want(wants);
    }

    fn lookout<'a>(
        &'a self,
        subject: &'a Subject,
        wants: &'a Wants,
    ) -> Box<dyn Lookout<'a, Findings, ()> + 'a> {
        within_slices(move |start| {
            let checkers = BySegment::new(&start.carried, move |batch| {
                worker::Checker::new(self, subject, wants, batch.thread)
            });
            origins::WithStores::new(checkers, start)
        })
    }

    fn measure(&self, findings: &Findings, subject: &Subject, sheet: &mut Sheet) {
        intervals::measure(self, findings, subject, sheet);
    }
}

impl Analysis for Triviality {
    const NAME: &'static str = "triviality";
    const ESTIMATED: &'static [&'static str] = Self::KINDS;
    const FINDS_ORIGINS: bool = true;

    fn obstacle(subject: &Subject, _: &str) -> Option<&'static str> {
        subject.lack_of_values()
    }

    fn new(subject: &Subject, _: &[&str]) -> Self {
        let rules = subject.program.instructions().map(|(_, i)| operations::rule(i).map(Box::new));
        let costs = subject.options.costs.of_sites(subject.program);
        Self {
            rules: rules.collect(),
            costs,
            entries: calls::entries(subject),
            origin_needs: Needs::new(subject),
        }
    }

    fn write(&self, findings: Findings, output: &mut Output) -> Result<(), TableError> {
        rows::write(self, findings, output)
    }
}
