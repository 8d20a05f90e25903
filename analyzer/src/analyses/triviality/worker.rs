//! Walks the blocks that a segment has in a slice, and counts each with the set of conditions that held in it.

use std::sync::Arc;

use rewake_formats::trace::{SiteId, ThreadId};
use rustc_hash::FxHashMap;

use super::{
    Triviality,
    benefit::Appraiser,
    calls::Calls,
    check::Words,
    findings::{Cause, Findings, Scope, Set, Variant, add_all},
    plan::{Plan, Plans, Step, Test},
    rule::{Held, MAX_CONDITIONS},
};
use crate::{
    dataflow::Locations,
    engine::SegmentObserver,
    events::{Access, Batch, Block, ContextKey, Wants},
    host,
    maps::Tally,
    subject::Subject,
};

/// A long block can have a new set in every execution. One with more than this in a slice is
/// marked at once, as if every register were live after it, so that memory stays bounded.
const MAX_LONG_SETS: usize = 1 << 10;
/// Entries in the table of transfers that were seen lately.
const RECENT: usize = 1 << 13;

pub struct Checker<'a> {
    plans: Plans<'a>,
    counter: Counter<'a>,
    /// None if the trace holds no math function.
    calls: Option<Calls>,
    /// The number of the last plan that ran; 0 before the first.
    last: u32,
    recent: Box<[Option<(SiteId, SiteId)>; RECENT]>,
    /// A block that the end of a batch cut short. What held in it is in `held`.
    unfinished: Option<(Block, ContextKey)>,
    held: Vec<Held>,
    /// The cost of all blocks.
    cost: u64,
}

/// The counts so far.
struct Counter<'a> {
    analysis: &'a Triviality,
    subject: &'a Subject<'a>,
    thread: ThreadId,
    /// By the number of the plan and the context, and by the set.
    planned: Tally<u64>,
    /// The same for blocks that were put together or are long.
    short: FxHashMap<(Block, ContextKey, u64), u64>,
    long: FxHashMap<Block, LongSets>,
    findings: Findings,
}

#[derive(Default)]
struct LongSets {
    counts: FxHashMap<Box<[Held]>, FxHashMap<ContextKey, u64>>,
    is_crowded: bool,
}

/// The columns of a batch, from one block on.
struct Operands<'b> {
    batch: &'b Batch,
    registers: &'b [u64],
    /// The block's own.
    accesses: &'b [Access],
}

impl<'a> Checker<'a> {
    pub fn new(
        analysis: &'a Triviality,
        subject: &'a Subject,
        wants: &'a Wants,
        thread: ThreadId,
    ) -> Self {
        Self {
            plans: Plans::new(analysis, subject, wants),
            counter: Counter::new(analysis, subject, thread),
            calls: (!analysis.entries.is_empty())
                .then(|| Calls::new(subject.options.costs.heavy())),
            last: 0,
            recent: vec![None; RECENT].try_into().expect("the length is right"),
            unfinished: None,
            held: Vec::new(),
            cost: 0,
        }
    }

    #[inline(always)]
    fn run(&mut self, block: Block, context: ContextKey, index: usize, input: &mut Operands) {
        let ends_batch = index + 1 == input.batch.blocks.len();
        let number = self.plans.find(block);
        let last = self.follow(number, block.first);
        let ((plan, steps), counter) = (self.plans.get(number), &mut self.counter);
        let scope = (context, counter.thread);
        // All of a trivial call is dead already, so nothing in it counts again.
        let mut counted = Held::MAX;
        if let Some(calls) = &mut self.calls {
            if let Some(lanes) = &plan.entry {
                calls.enter(
                    (input.batch, index),
                    scope,
                    lanes,
                    input.registers,
                    &mut counter.findings,
                );
            }
            counted = if calls.is_trivial() { 0 } else { counted };
            calls.run(index + 1, plan.cost, &mut counter.findings);
        }
        if steps.len() > Set::SHORT || ends_batch || self.unfinished.is_some() {
            let program = counter.subject.program;
            let goes_on = last.is_some_and(|last| program.next(last) == Some(block.first));
            if let Some((start, context)) = self.unfinished.take_if(|_| !goes_on) {
                counter.count(start, context, &mut self.held);
            }
            self.held.extend(steps.iter().map(|step| counter.check(step, scope, input) & counted));
            let join =
                |(start, _): (Block, _)| Block { length: start.length + block.length, ..start };
            let whole = self.unfinished.take().map_or(block, join);
            if ends_batch && program.next(plan.last).is_some() {
                self.unfinished = Some((whole, context));
            } else {
                counter.count(whole, context, &mut self.held);
            }
        } else if !steps.is_empty() {
            let mut set = 0;
            for (index, step) in steps.iter().enumerate() {
                set |= u64::from(counter.check(step, scope, input) & counted) << (8 * index);
            }
            counter.planned.add((u64::from(number) << 32 | u64::from(context.0), set), 1);
        }
        input.registers = &input.registers[plan.words as usize..];
        self.cost += plan.cost;
    }

    /// Notes the transfer to a plan's first site, and returns the site that it came from.
    #[inline(always)]
    fn follow(&mut self, number: u32, first: SiteId) -> Option<SiteId> {
        let earlier = std::mem::replace(&mut self.last, number);
        let (&mut Plan { last, ref mut successors, .. }, _) =
            (earlier != 0).then(|| self.plans.get(earlier))?;
        if (successors[0] != number) & (successors[1] != number) {
            *successors = [number, successors[0]];
            let slot = (last.0.wrapping_mul(0x9e37_79b9) >> 16 ^ first.0) as usize % RECENT;
            if self.recent[slot].replace((last, first)) != Some((last, first)) {
                self.counter.findings.transfers.insert((last, first));
            }
        }
        Some(last)
    }

    #[inline(always)]
    fn take(&mut self, batch: &Batch) {
        let mut input = Operands { batch, registers: &batch.operands, accesses: &[] };
        let (mut index, mut start) = (0, 0);
        for (context, blocks) in batch.blocks_by_context() {
            for &block in blocks {
                let end = batch.block_ends[index] as usize;
                input.accesses = &batch.accesses[std::mem::replace(&mut start, end)..end];
                self.run(block, context, index, &mut input);
                index += 1;
            }
        }
        let is_used_up = input.registers.is_empty();
        assert!(is_used_up, "a batch has operands of instructions that did not retire");
    }
}

impl SegmentObserver<Findings> for Checker<'_> {
    /// A block or a math function may be under way. It counts in the slice in which it ends.
    fn lead_in(&mut self, earlier: &[Arc<Batch>]) {
        earlier.iter().for_each(|batch| self.feed(batch));
        let Counter { analysis, subject, thread, .. } = self.counter;
        let early = std::mem::replace(&mut self.counter, Counter::new(analysis, subject, thread));
        // They are noted only once.
        self.counter.findings.transfers = early.findings.transfers;
        self.cost = 0;
    }

    fn feed(&mut self, batch: &Batch) {
        if let Some(calls) = &mut self.calls {
            calls.begin(batch, &mut self.counter.findings);
        }
        check_batch(self, batch);
    }

    fn finish(self, ends_segment: bool) -> Findings {
        let Self { mut plans, mut counter, calls, unfinished, mut held, cost, .. } = self;
        let planned = std::mem::take(&mut counter.planned).into_entries();
        add_all(
            &mut counter.short,
            planned.map(|((place, set), count)| {
                ((plans.get((place >> 32) as u32).0.block, ContextKey(place as u32), set), count)
            }),
        );
        if let Some((block, context)) = unfinished.filter(|_| ends_segment) {
            counter.count(block, context, &mut held);
        }
        if let Some(mut calls) = calls.filter(|_| ends_segment) {
            calls.end(&mut counter.findings);
        }
        counter.findings.costs.insert(counter.thread, cost);
        counter.finish()
    }
}

impl<'a> Counter<'a> {
    fn new(analysis: &'a Triviality, subject: &'a Subject, thread: ThreadId) -> Self {
        Self {
            analysis,
            subject,
            thread,
            planned: Tally::default(),
            short: FxHashMap::default(),
            long: FxHashMap::default(),
            findings: Findings::default(),
        }
    }

    #[inline(always)]
    fn check(&mut self, step: &Step, scope: Scope, input: &mut Operands) -> Held {
        let (registers, mut access) = (&input.registers[step.offset as usize..], None);
        if let Some(guess) = &step.access {
            access = input.accesses.get(guess.get() as usize).filter(|a| a.site == step.site);
            if access.is_none()
                && let Some(index) = input.accesses.iter().position(|a| a.site == step.site)
            {
                guess.set(index as u32);
                access = Some(&input.accesses[index]);
            }
            // A damaged trace may capture an instruction without its access.
            if access.is_none() {
                return 0;
            }
        }
        let lanes = match &step.test {
            Test::Scalar(scalar) => return scalar.check(registers, access.map_or(0, |a| a.old)),
            Test::Lanes(lanes) => lanes,
        };
        let mut buffer = [0; 8];
        let memory = access.map_or(&[][..], |access| input.batch.old_bytes(access, &mut buffer));
        if !lanes.may_hold(registers, memory) {
            return 0;
        }
        let masks = lanes.check(registers, &words(memory));
        if masks == [0; _] {
            return 0;
        }
        let held = lanes.rule.held(&masks);
        if held == 0 {
            self.count_lanes(step.site, scope, masks);
        }
        held
    }

    /// Counts the trivial lanes of an operation that has others too.
    #[inline(never)]
    fn count_lanes(&mut self, site: SiteId, scope: Scope, masks: [u32; MAX_CONDITIONS]) {
        let mut left = u32::MAX;
        for (number, mask) in (0..).zip(masks) {
            if mask & left != 0 {
                let tally =
                    self.findings.tallies.entry((Cause { site, entry: None, number }, scope));
                tally.or_default().stray_lanes += u64::from((mask & left).count_ones());
            }
            left &= !mask;
        }
    }

    /// Counts a block with a set of any length, and empties that.
    fn count(&mut self, block: Block, context: ContextKey, held: &mut Vec<Held>) {
        if held.iter().skip(Set::SHORT).all(|&held| held == 0) {
            let set = held.iter().take(Set::SHORT).rev().fold(0, |s, &h| s << 8 | u64::from(h));
            if !held.is_empty() {
                *self.short.entry((block, context, set)).or_default() += 1;
            }
        } else {
            let sets = self.long.entry(block).or_default();
            let counts = match sets.counts.get_mut(&held[..]) {
                Some(counts) => counts,
                None => sets.counts.entry(held[..].into()).or_default(),
            };
            *counts.entry(context).or_default() += 1;
            if sets.counts.len() > MAX_LONG_SETS {
                let full = std::mem::replace(sets, LongSets { is_crowded: true, ..<_>::default() });
                self.settle(block, full);
            }
        }
        held.clear();
    }

    /// Marks a block's sets without waiting for liveness. Its executions stay, with the empty set.
    fn settle(&mut self, block: Block, sets: LongSets) {
        let appraiser =
            Appraiser::new(self.analysis, self.subject, block, |_| Locations::REGISTERS);
        for (held, counts) in sets.counts {
            let scoped: Vec<_> = counts.iter().map(|(&c, &n)| ((c, self.thread), n)).collect();
            appraiser.settle(&Set::Long(held), &scoped, &mut self.findings, None);
            add_all(&mut self.short, counts.into_iter().map(|(c, n)| ((block, c, 0), n)));
        }
    }

    fn finish(mut self) -> Findings {
        let thread = self.thread;
        let key = |block, set, context| (Variant::new(block, set), (context, thread));
        for (block, sets) in std::mem::take(&mut self.long) {
            if sets.is_crowded {
                self.settle(block, sets);
                continue;
            }
            for (held, counts) in sets.counts {
                let variant = |(context, n)| (key(block, Set::Long(held.clone()), context), n);
                self.findings.variants.extend(counts.into_iter().map(variant));
            }
        }
        let variant = |((block, context, set), n)| (key(block, Set::Short(set), context), n);
        self.findings.variants.extend(self.short.into_iter().map(variant));
        self.findings
    }
}

fn words(bytes: &[u8]) -> Words {
    let mut words = [[0; 8]; 4];
    words.as_flattened_mut().iter_mut().zip(bytes).for_each(|(to, from)| *to = *from);
    words.map(u64::from_le_bytes)
}

host::tuned! {
    fn check_batch(checker: &mut Checker, batch: &Batch) {
        checker.take(batch);
    }
}
