//! Walks one segment's blocks, and checks the operations in them.

use rewake_formats::trace::{SiteId, ThreadId};

use super::{
    Finding, Findings, Key, Triviality,
    calls::{Calls, Transfer},
    check::{AllHeld, Lanes, Scalar, Words},
    rule::Operand,
};
use crate::{
    analyses::{Point, Subject, Worker},
    events::{Batch, Block, Wants},
    maps::DenseMap,
};

/// The check of one instruction in one block, with its counts.
struct Step<'a> {
    site: SiteId,
    /// Where its probe's words are among the block's.
    offset: u32,
    reads_memory: bool,
    test: Test<'a>,
}

enum Test<'a> {
    Scalar(Scalar),
    Lanes(Lanes<'a>, u64, AllHeld),
}

/// What to do for a block of one length.
struct Plan<'a> {
    length: u32,
    /// The plan for another length, since stamps and faults cut blocks short.
    other: Option<Box<Plan<'a>>>,
    /// How many words its probes read.
    words: usize,
    steps: Vec<Step<'a>>,
    /// If a math function starts here, the test of its arguments.
    entry: Option<Box<Lanes<'a>>>,
    last: SiteId,
    transfer: Transfer,
    cost: u64,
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
                let test = Scalar::new(rule, wants.probe(site)).map_or_else(
                    || Test::Lanes(lanes(rule, site), 0, AllHeld::default()),
                    Test::Scalar,
                );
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

pub struct Checker<'a> {
    planner: Planner<'a>,
    thread: ThreadId,
    /// By first site.
    plans: DenseMap<Option<Box<Plan<'a>>>>,
    /// None if the trace holds no math function.
    calls: Option<Calls>,
}

impl<'a> Checker<'a> {
    pub fn new(
        analysis: &'a Triviality,
        subject: &'a Subject,
        wants: &'a Wants,
        thread: ThreadId,
    ) -> Self {
        let calls = (!analysis.entries.is_empty()).then(Calls::default);
        let planner = Planner { analysis, subject, wants };
        Self { planner, thread, plans: DenseMap::default(), calls }
    }
}

impl Worker<Batch, Findings> for Checker<'_> {
    fn feed(&mut self, batch: &Batch) {
        let (mut operands, mut accesses) = (&batch.operands[..], batch.accesses.iter());
        for &block in &batch.blocks {
            let mut plan =
                self.plans.entry(block.first.0).get_or_insert_with(|| self.planner.plan(block));
            while plan.length != block.length {
                plan = plan.other.get_or_insert_with(|| self.planner.plan(block));
            }
            for step in &mut plan.steps {
                let registers = &operands[step.offset as usize..];
                let mut access = None;
                if step.reads_memory {
                    access = accesses.find(|access| access.site == step.site);
                    // A damaged trace may capture an instruction without its access.
                    if access.is_none() {
                        continue;
                    }
                }
                match &mut step.test {
                    Test::Scalar(scalar) => scalar.check(registers, access.map_or(0, |a| a.old)),
                    Test::Lanes(lanes, executions, held) => {
                        *executions += 1;
                        let mut buffer = [0; 8];
                        let memory = access.map_or(&[][..], |a| batch.old_bytes(a, &mut buffer));
                        if lanes.may_hold(registers, memory) {
                            lanes.check(registers, &words(memory), held);
                        }
                    }
                }
            }
            if let Some(calls) = &mut self.calls {
                if let Some(lanes) = &plan.entry {
                    calls.enter(block.first, lanes, operands);
                }
                calls.leave(plan.last, plan.transfer, plan.cost);
            }
            operands = &operands[plan.words..];
        }
        assert!(operands.is_empty(), "a batch has operands of instructions that did not retire");
    }

    fn finish(self: Box<Self>) -> Findings {
        let (analysis, thread, mut findings) =
            (self.planner.analysis, self.thread, Findings::default());
        let plans = self.plans.iter().flat_map(|(_, first)| {
            std::iter::successors(first.as_deref(), |plan| plan.other.as_deref())
        });
        for Step { site, test, .. } in plans.flat_map(|plan| &plan.steps) {
            let key = Key { point: Point::at(*site), entry: None, thread };
            let (executions, held) = match test {
                Test::Scalar(scalar) => scalar.totals(analysis.rule(key)),
                Test::Lanes(_, executions, held) => (*executions, *held),
            };
            let saved = |number: usize| held[number].executions * analysis.costs[site.index()];
            findings.add(key, Finding::new(executions, &held, saved));
        }
        if let Some(calls) = self.calls {
            calls.finish(|point, entry, finding| {
                findings.add(Key { point, entry: Some(entry), thread }, finding);
            });
        }
        findings
    }
}

fn words(bytes: &[u8]) -> Words {
    let mut words = [[0; 8]; 4];
    words.as_flattened_mut().iter_mut().zip(bytes).for_each(|(to, from)| *to = *from);
    words.map(u64::from_le_bytes)
}
