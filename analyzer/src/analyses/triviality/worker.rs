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
    plan::{Check, Plans, Test},
    rule::{Held, MAX_CONDITIONS},
    survey::{Listed, Survey, Totals},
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

pub struct Checker<'a> {
    plans: Plans<'a>,
    counter: Counter<'a>,
    /// None if the trace holds no math function.
    calls: Option<Calls>,
    survey: Survey,
    /// The last site of the last batch.
    last: Option<SiteId>,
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
    /// By [`Planned::key`].
    planned: Tally<u64>,
    /// The same for blocks that were put together or are long.
    short: FxHashMap<(Block, ContextKey, u64), u64>,
    long: FxHashMap<Block, LongSets>,
    findings: Findings,
}

/// How a block ran: the number of its plan, and what held.
struct Planned {
    number: u32,
    context: ContextKey,
    set: u64,
}

impl Planned {
    /// It is never two zeros, which a [`Tally`] cannot hold.
    #[inline(always)]
    fn key(self) -> (u64, u64) {
        (u64::from(self.number + 1) << 32 | u64::from(self.context.0), self.set)
    }

    fn of((place, set): (u64, u64)) -> Self {
        Self { number: (place >> 32) as u32 - 1, context: ContextKey(place as u32), set }
    }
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
            survey: Survey::new(),
            last: None,
            unfinished: None,
            held: Vec::new(),
            cost: 0,
        }
    }

    #[inline(always)]
    fn run(&mut self, number: u32, context: ContextKey, index: usize, input: &Operands) {
        let ends_batch = index + 1 == input.batch.blocks.len();
        let (plan, steps) = self.plans.get(number);
        let counter = &mut self.counter;
        let block = plan.block;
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
            let goes_on = self.last.is_some_and(|last| program.next(last) == Some(block.first));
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
            counter.planned.add(Planned { number, context, set }.key(), 1);
        }
    }

    #[inline(always)]
    fn take(&mut self, batch: &Batch) {
        // A math function's cost is that of all its blocks.
        let is_in_call = self.calls.as_ref().is_some_and(Calls::is_running);
        let mut survey = |lists_all| {
            self.survey.take(&mut self.plans, &batch.blocks, lists_all, Totals::after(self.last))
        };
        let mut totals = survey(is_in_call);
        if totals.has_entry && !is_in_call {
            totals = survey(true);
        }
        let is_used_up = totals.words as usize == batch.operands.len();
        assert!(is_used_up, "a batch has operands of instructions that did not retire");
        let mut spans = &batch.spans[..];
        for at in 0..totals.listed {
            let Listed { index, number, operands } = self.survey.listed[at];
            while let [_, next, ..] = spans
                && next.block <= index
            {
                spans = &spans[1..];
            }
            let context = spans.first().map_or(ContextKey::ROOT, |span| span.context);
            let index = index as usize;
            let start = batch.block_ends.get(index.wrapping_sub(1)).copied().unwrap_or(0);
            let accesses = &batch.accesses[start as usize..batch.block_ends[index] as usize];
            let registers = &batch.operands[operands as usize..];
            self.run(number, context, index, &Operands { batch, registers, accesses });
        }
        self.cost += totals.cost;
        if !batch.blocks.is_empty() {
            self.last = Some(totals.last);
        }
    }
}

impl SegmentObserver<Findings> for Checker<'_> {
    /// A block or a math function may be under way. It counts in the slice in which it ends.
    fn lead_in(&mut self, earlier: &[Arc<Batch>]) {
        earlier.iter().for_each(|batch| self.feed(batch));
        let Counter { analysis, subject, thread, .. } = self.counter;
        self.counter = Counter::new(analysis, subject, thread);
        self.cost = 0;
    }

    fn feed(&mut self, batch: &Batch) {
        if let Some(calls) = &mut self.calls {
            calls.begin(batch, &mut self.counter.findings);
        }
        check_batch(self, batch);
    }

    fn finish(self, ends_segment: bool) -> Findings {
        let Self { plans, mut counter, survey, calls, unfinished, mut held, cost, .. } = self;
        let planned = std::mem::take(&mut counter.planned).into_entries();
        add_all(
            &mut counter.short,
            planned.map(|(key, count)| {
                let Planned { number, context, set } = Planned::of(key);
                ((plans.get(number).0.block, context, set), count)
            }),
        );
        if let Some((block, context)) = unfinished.filter(|_| ends_segment) {
            counter.count(block, context, &mut held);
        }
        if let Some(mut calls) = calls.filter(|_| ends_segment) {
            calls.end(&mut counter.findings);
        }
        counter.findings.transfers = survey.transfers;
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
    fn check(&mut self, step: &Check, scope: Scope, input: &Operands) -> Held {
        let registers = &input.registers[step.offset as usize..];
        let mut access = None;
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
