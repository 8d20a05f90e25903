//! What to check in each block, worked out when it first runs.

use rewake_formats::trace::SiteId;

use super::{
    Triviality,
    calls::Transfer,
    check::{Lanes, Scalar},
    rule::Operand,
};
use crate::{
    analyses::Subject,
    events::{Block, Wants},
    maps::DenseMap,
};

/// The check of one instruction in one block.
pub struct Step<'a> {
    pub site: SiteId,
    /// Where its probe's words are among the block's.
    pub offset: u32,
    pub reads_memory: bool,
    pub test: Test<'a>,
}

pub enum Test<'a> {
    Scalar(Scalar),
    Lanes(Lanes<'a>),
}

/// What to do for a block of one length.
pub struct Plan<'a> {
    length: u32,
    /// The plan for another length, since stamps and faults cut blocks short.
    other: Option<Box<Plan<'a>>>,
    /// How many words its probes read.
    pub words: usize,
    pub steps: Vec<Step<'a>>,
    /// If a math function starts here, the test of its arguments.
    pub entry: Option<Box<Lanes<'a>>>,
    pub last: SiteId,
    pub transfer: Transfer,
    pub cost: u64,
}

/// The plans of one segment.
pub struct Plans<'a> {
    planner: Planner<'a>,
    by_first_site: DenseMap<Option<Box<Plan<'a>>>>,
}

impl<'a> Plans<'a> {
    pub fn new(analysis: &'a Triviality, subject: &'a Subject, wants: &'a Wants) -> Self {
        Self { planner: Planner { analysis, subject, wants }, by_first_site: DenseMap::default() }
    }

    #[inline(always)]
    pub fn get(&mut self, block: Block) -> &Plan<'a> {
        let first = self.by_first_site.entry(block.first.0);
        let mut plan = first.get_or_insert_with(|| self.planner.plan(block));
        while plan.length != block.length {
            plan = plan.other.get_or_insert_with(|| self.planner.plan(block));
        }
        plan
    }
}

/// What plans are made from.
#[derive(Clone, Copy)]
struct Planner<'a> {
    analysis: &'a Triviality,
    subject: &'a Subject<'a>,
    wants: &'a Wants,
}

impl<'a> Planner<'a> {
    #[cold]
    fn plan(self, block: Block) -> Box<Plan<'a>> {
        let Self { analysis, subject, wants } = self;
        let lanes = |rule, site| Lanes::new(rule, wants.probe(site), subject.options.abs_tolerance);
        let (mut words, mut steps, mut cost, mut last) = (0, Vec::new(), 0, block.first);
        for site in subject.program.sites(block) {
            if let Some(rule) = &analysis.rules[site.index()] {
                let test = Scalar::new(rule, wants.probe(site))
                    .map_or_else(|| Test::Lanes(lanes(rule, site)), Test::Scalar);
                let reads_memory = rule.operands.contains(&Operand::Memory);
                steps.push(Step { site, offset: words as u32, reads_memory, test });
            }
            words += wants.probe(site).words();
            (cost, last) = (cost + analysis.costs[site.index()], site);
        }
        let entry = analysis.entries.get(&block.first).map(|rule| lanes(rule, block.first).into());
        let sites = subject.trace.code().sites();
        let is_entry = |address| {
            let place = (sites[last.index()].module, address);
            let mut entries = analysis.entries.keys().map(|entry| &sites[entry.index()]);
            entries.any(|entry| (entry.module, entry.address) == place)
        };
        let transfer = Transfer::of(subject, last, is_entry);
        let length = block.length;
        Box::new(Plan { length, other: None, words, steps, entry, last, transfer, cost })
    }
}
