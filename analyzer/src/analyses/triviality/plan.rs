//! What to check in each block, worked out when it first runs.

use std::{cell::Cell, ops::Range};

use rewake_formats::trace::SiteId;
use rustc_hash::FxHashMap;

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
pub struct Check<'a> {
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

/// What to check in a block of one length.
pub struct Checklist<'a> {
    pub block: Block,
    steps: Range<u32>,
    /// If a math function starts here, the test of its arguments.
    pub entry: Option<Box<Lanes<'a>>>,
    pub last: SiteId,
    pub cost: u64,
}

/// All that matters of a block without checks, as most are.
#[derive(Clone, Copy, Default)]
#[repr(align(32))]
pub struct Outline {
    /// 0 if it stands for no block.
    length: u32,
    /// That of its plan.
    pub number: u32,
    /// How many words its probes read.
    pub words: u32,
    pub last: SiteId,
    pub cost: u64,
    pub has_steps: bool,
    pub is_entry: bool,
}

/// The plans of one segment. They lie in the order in which they first ran, which the CPU's prefetcher
/// can follow.
pub struct Plans<'a> {
    planner: Planner<'a>,
    /// For the length that a block last had, since stamps and faults cut blocks short.
    by_first_site: DenseMap<Outline>,
    outlines: FxHashMap<Block, Outline>,
    plans: Vec<Checklist<'a>>,
    steps: Vec<Check<'a>>,
}

impl<'a> Plans<'a> {
    pub fn new(analysis: &'a Triviality, subject: &'a Subject, wants: &'a Wants) -> Self {
        Self {
            planner: Planner { analysis, subject, wants },
            by_first_site: DenseMap::default(),
            outlines: FxHashMap::default(),
            plans: Vec::new(),
            steps: Vec::new(),
        }
    }

    /// A block's outline, if it is at hand.
    #[inline(always)]
    pub fn recall(&mut self, block: Block) -> Option<&Outline> {
        let outline = &*self.by_first_site.existing(block.first.0)?;
        (outline.length == block.length).then_some(outline)
    }

    /// Puts that at hand.
    #[cold]
    pub fn prepare(&mut self, block: Block) -> Outline {
        let outline = *self.outlines.entry(block).or_insert_with(|| {
            let (plan, words) = self.planner.plan(block, &mut self.steps);
            let outline = Outline {
                length: block.length,
                number: self.plans.len() as u32,
                words,
                last: plan.last,
                cost: plan.cost,
                has_steps: !plan.steps.is_empty(),
                is_entry: plan.entry.is_some(),
            };
            self.plans.push(plan);
            outline
        });
        *self.by_first_site.entry(block.first.0) = outline;
        outline
    }

    #[inline(always)]
    pub fn get(&self, number: u32) -> (&Checklist<'a>, &[Check<'a>]) {
        let plan = &self.plans[number as usize];
        (plan, &self.steps[plan.steps.start as usize..plan.steps.end as usize])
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
    /// With the number of words that the block's probes read.
    fn plan(self, block: Block, steps: &mut Vec<Check<'a>>) -> (Checklist<'a>, u32) {
        let Self { analysis, subject, wants } = self;
        let lanes = |rule, site| Lanes::new(rule, wants.probe(site), subject.options.abs_tolerance);
        let mut words = 0;
        let start = steps.len() as u32;
        let mut cost = 0;
        let mut last = block.first;
        for site in subject.program.sites(block) {
            if let Some(rule) = &analysis.rules[site.index()] {
                let test = Scalar::new(rule, wants.probe(site))
                    .map_or_else(|| Test::Lanes(lanes(rule, site).into()), Test::Scalar);
                let access = rule.operands.contains(&Operand::Memory).then(Cell::default);
                steps.push(Check { site, offset: words, access, test });
            }
            words += wants.probe(site).words() as u32;
            cost += analysis.costs[site.index()];
            last = site;
        }
        let entry = analysis.entries.get(&block.first).map(|rule| lanes(rule, block.first).into());
        (Checklist { block, steps: start..steps.len() as u32, entry, last, cost }, words)
    }
}
