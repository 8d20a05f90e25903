//! What to check in each block, worked out when it first runs.

use std::{cell::Cell, ops::Range};

use rewake_formats::trace::SiteId;

use super::{
    Triviality,
    check::{Lanes, Scalar},
    rule::Operand,
};
use crate::{
    events::{Block, Wants},
    maps::DenseMap,
    subject::Subject,
};

/// The check of one instruction in one block.
pub struct Step<'a> {
    pub site: SiteId,
    /// Where its probe's words are among the block's.
    pub offset: u32,
    /// If it reads memory: where among the block's accesses it last did.
    pub access: Option<Cell<u32>>,
    pub test: Test<'a>,
}

pub enum Test<'a> {
    Scalar(Scalar),
    Lanes(Box<Lanes<'a>>),
}

/// What to do for a block of one length.
pub struct Plan<'a> {
    pub block: Block,
    /// The number of the plan for another length, since stamps and faults cut blocks short.
    other: u32,
    /// How many words its probes read.
    pub words: u32,
    steps: Range<u32>,
    /// If a math function starts here, the test of its arguments.
    pub entry: Option<Box<Lanes<'a>>>,
    pub last: SiteId,
    pub cost: u64,
    /// The numbers of the last two plans that followed it.
    pub successors: [u32; 2],
}

/// The plans of one segment. They lie in the order in which they first ran, which the CPU's prefetcher
/// can follow, and are numbered from 1.
pub struct Plans<'a> {
    planner: Planner<'a>,
    by_first_site: DenseMap<u32>,
    plans: Vec<Plan<'a>>,
    steps: Vec<Step<'a>>,
}

impl<'a> Plans<'a> {
    pub fn new(analysis: &'a Triviality, subject: &'a Subject, wants: &'a Wants) -> Self {
        let (by_first_site, plans, steps) = Default::default();
        Self { planner: Planner { analysis, subject, wants }, by_first_site, plans, steps }
    }

    /// The number of a block's plan.
    #[inline(always)]
    pub fn find(&mut self, block: Block) -> u32 {
        let number = *self.by_first_site.entry(block.first.0);
        match self.plans.get((number as usize).wrapping_sub(1)) {
            Some(plan) if plan.block.length == block.length => number,
            _ => self.find_other(block, number),
        }
    }

    #[inline(always)]
    pub fn get(&mut self, number: u32) -> (&mut Plan<'a>, &[Step<'a>]) {
        let plan = &mut self.plans[number as usize - 1];
        let steps = &self.steps[plan.steps.start as usize..plan.steps.end as usize];
        (plan, steps)
    }

    /// Finds or makes the plan, and puts it first among those of its site.
    #[cold]
    #[inline(never)]
    fn find_other(&mut self, block: Block, first: u32) -> u32 {
        let (mut before, mut number) = (0, first);
        while number != 0 && self.get(number).0.block != block {
            (before, number) = (number, self.get(number).0.other);
        }
        if number == 0 {
            self.plans.push(self.planner.plan(block, &mut self.steps));
            number = self.plans.len() as u32;
        } else {
            self.get(before).0.other = self.get(number).0.other;
        }
        self.get(number).0.other = first;
        *self.by_first_site.entry(block.first.0) = number;
        number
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
    fn plan(self, block: Block, steps: &mut Vec<Step<'a>>) -> Plan<'a> {
        let Self { analysis, subject, wants } = self;
        let lanes = |rule, site| Lanes::new(rule, wants.probe(site), subject.options.abs_tolerance);
        let (mut words, start, mut cost, mut last) = (0, steps.len() as u32, 0, block.first);
        for site in subject.program.sites(block) {
            if let Some(rule) = &analysis.rules[site.index()] {
                let test = Scalar::new(rule, wants.probe(site))
                    .map_or_else(|| Test::Lanes(lanes(rule, site).into()), Test::Scalar);
                let access = rule.operands.contains(&Operand::Memory).then(Cell::default);
                steps.push(Step { site, offset: words, access, test });
            }
            words += wants.probe(site).words() as u32;
            (cost, last) = (cost + analysis.costs[site.index()], site);
        }
        let entry = analysis.entries.get(&block.first).map(|rule| lanes(rule, block.first).into());
        let (steps, successors) = (start..steps.len() as u32, [0; 2]);
        Plan { block, other: 0, words, steps, entry, last, cost, successors }
    }
}
