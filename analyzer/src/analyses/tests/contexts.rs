//! Contexts against a model that knows its whole call path at every step, and never sees a stack
//! pointer.

use std::collections::BTreeSet;

use fastrand::Rng;
use rewake_formats::{
    tables::{ContextRow, RedundancyRow, ResultWriter, Results, RunInfo},
    trace::{AccessKind, OpenCall},
};
use tempfile::TempDir;

use super::script::{Item, Part, Script, Thread, only, touch};
use crate::{
    Options,
    calls::{Follower, Forks},
    contexts::{Contexts, Regions, Tracker},
    events::{Batch, CallKind, Event, Program, Source, Wants},
    names::Names,
    subject::Subject,
};

/// Sites below this call or, if they are multiples of four, jump to a function.
const CALLS: u32 = 14;
const RETURN: u32 = CALLS;
const LONG_JUMP: u32 = CALLS + 1;
pub const WORK: u32 = CALLS + 2;
const STACK: u64 = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    Call(u32),
    Signal(u8),
}

/// A running function: how it was reached, its caller's stack pointer, and its own.
struct Activation {
    steps: Vec<Step>,
    resume: u64,
    slot: u64,
}

/// One thread's random run.
struct Model<'r> {
    rng: &'r mut Rng,
    stack: Vec<Activation>,
    pointer: u64,
    /// Where handlers run, unless on the thread's own stack.
    other_stack: Option<u64>,
    /// One call in this many may close a cycle.
    recursion: u32,
    parts: Vec<Part>,
    /// The path of each instruction. Each has one access.
    paths: Vec<Vec<Step>>,
}

impl Model<'_> {
    fn path(&self) -> Vec<Step> {
        self.stack.iter().flat_map(|activation| activation.steps.clone()).collect()
    }

    fn push(&mut self, item: Item) {
        self.parts.last_mut().unwrap().items.push(item);
    }

    /// Every instruction stores the same byte to the same place.
    fn retire(&mut self, site: u32) {
        self.push(touch(site, AccessKind::Store, 8, 1, 7, 7));
        self.push(Item::Retire(site, Box::default()));
        self.paths.push(self.path());
    }

    fn enter(&mut self, step: Step, slot: u64) {
        self.stack.push(Activation { steps: vec![step], resume: self.pointer, slot });
        self.pointer = slot;
    }

    fn call(&mut self) {
        let least = match self.path().last() {
            Some(&Step::Call(site)) if self.rng.u32(..self.recursion) > 0 => site + 1,
            _ => 0,
        };
        let site = least + self.rng.u32(..3);
        if site < CALLS && !site.is_multiple_of(4) {
            self.retire(site);
            let slot = self.pointer - 8 * self.rng.u64(1..5);
            self.push(Item::Call(CallKind::Call, slot));
            self.enter(Step::Call(site), slot);
        } else if site < CALLS && !self.stack.is_empty() {
            self.retire(site);
            let top = self.stack.last_mut().unwrap();
            top.steps.push(Step::Call(site));
            self.pointer = top.slot;
            self.push(Item::Call(CallKind::TailCall, self.pointer));
        }
    }

    fn leave(&mut self) {
        let Some(&Activation { ref steps, resume, slot }) = self.stack.last() else { return };
        let first = steps[0];
        self.retire(RETURN);
        self.push(Item::Call(CallKind::Return, slot));
        if let Step::Signal(_) = first {
            // The restorer runs in the signal's own context.
            self.stack.last_mut().unwrap().steps.truncate(1);
            self.retire(LONG_JUMP);
            self.push(Item::Event(Event::SignalReturn { stack_pointer: slot + 8 }));
        }
        self.stack.pop();
        self.pointer = resume;
    }

    fn signal(&mut self) {
        let is_near = |top: &u64| top.abs_diff(self.pointer) < 1 << 24;
        let top = self.other_stack.filter(|top| !is_near(top)).unwrap_or(self.pointer);
        let (signal, stack_pointer, interrupted) = (self.rng.u8(1..3), top - 1024, self.pointer);
        self.push(Item::Event(Event::SignalEntry { signal, stack_pointer, interrupted }));
        self.enter(Step::Signal(signal), stack_pointer);
    }

    /// `longjmp` is a function, so it jumps out of one at least.
    fn long_jump(&mut self) {
        if self.stack.last().is_some_and(|top| matches!(top.steps[0], Step::Call(_))) {
            self.retire(LONG_JUMP);
            let kept = self.rng.usize(..self.stack.len());
            self.pointer = self.stack[kept].resume;
            self.stack.truncate(kept);
            self.push(Item::Call(CallKind::LongJump, self.pointer));
        }
    }

    /// After a gap, the thread is within two other calls.
    fn window(&mut self) {
        self.push(Item::Event(Event::Gap));
        self.segment();
        (self.stack, self.pointer) = (Vec::new(), STACK);
        let open = [1, 5].map(|site| {
            self.enter(Step::Call(site), self.pointer - 64);
            let return_address = 0x1000 + 2 * u64::from(site + 1);
            OpenCall { return_address, stack_pointer: self.pointer }
        });
        self.push(Item::Event(Event::OpenCalls(open.into())));
    }

    fn segment(&mut self) {
        let round = self.parts.len() as u32;
        self.parts.push(Part { round, time: round.into(), items: Vec::new() });
    }
}

/// A run of one thread, and the true path of each instruction.
pub fn random(seed: u64) -> (Script, Vec<Vec<Step>>) {
    let rng = &mut Rng::with_seed(seed);
    let other_stack = *rng.choice(&[None, Some(STACK / 2), Some(STACK * 2)]).unwrap();
    let recursion = *rng.choice(&[4, 60, u32::MAX]).unwrap();
    let (stack, parts, paths) = Default::default();
    let mut model = Model { rng, stack, pointer: STACK, other_stack, recursion, parts, paths };
    model.segment();
    for _ in 0..600 {
        match model.rng.u32(..200) {
            0..100 => model.call(),
            100..150 => model.leave(),
            150..160 => model.signal(),
            160..168 => model.long_jump(),
            168..176 => model.segment(),
            176..186 => model.push(Item::Cut),
            186 => model.window(),
            _ => model.retire(WORK),
        }
    }
    model.retire(WORK);
    // `call rax`, so that each instruction is a block.
    let code = vec![vec![0xff, 0xd0]; WORK as usize + 1];
    let threads = vec![Thread { space: 0, segments: model.parts }];
    (Script { code, threads, ..Script::of([]) }, model.paths)
}

/// The documented folding, done on whole paths.
fn folded(paths: &[Vec<Step>]) -> Vec<Vec<Step>> {
    let pairs = paths.iter().flat_map(|path| path.windows(2));
    let calls = pairs.filter(|pair| matches!(pair[1], Step::Call(_)));
    let mut reaches: BTreeSet<_> = calls.map(|pair| (pair[0], pair[1])).collect();
    for via in (0..CALLS).map(Step::Call) {
        let known = reaches.clone();
        for (from, _) in known.iter().filter(|pair| pair.1 == via) {
            reaches.extend(known.iter().filter(|pair| pair.0 == via).map(|pair| (*from, pair.1)));
        }
    }
    let fold = |path: &Vec<Step>| {
        let signals: Vec<_> =
            (0..path.len()).filter(|&at| matches!(path[at], Step::Signal(_))).collect();
        let mut path = path.clone();
        if let [_, second, .., last] = signals[..] {
            path.drain(second..last);
        }
        let on_a_cycle = |a: Step, b: Step| reaches.contains(&(a, b)) && reaches.contains(&(b, a));
        let is_kept =
            |&at: &usize| path.get(at + 1).is_none_or(|&next| !on_a_cycle(path[at], next));
        (0..path.len()).filter(is_kept).map(|at| path[at]).collect()
    };
    paths.iter().map(fold).collect()
}

fn path(rows: &[ContextRow], id: i64) -> Vec<Step> {
    let row = &rows[id as usize];
    let Some(parent) = row.parent_id else { return Vec::new() };
    let step = match (row.kind.as_str(), row.site.site_id) {
        ("signal", None) => Step::Signal(row.signal.unwrap() as u8),
        ("call", Some(site)) if site % 4 != 0 => Step::Call(site as u32),
        ("tail_call", Some(site)) if site % 4 == 0 => Step::Call(site as u32),
        _ => panic!("{row:?}"),
    };
    [path(rows, parent), vec![step]].concat()
}

/// Follows the threads' batches in the order that `choose` gives, by index among the unfinished ones.
/// Returns the table, and the context of each instruction.
fn track(script: &Script, mut choose: impl FnMut(usize) -> usize) -> (Vec<ContextRow>, Vec<i64>) {
    let (trace, options) = (script.trace(), Options::default());
    let program = Program::new(trace.code().sites());
    let subject = Subject::new(&trace, &program, &options, true);
    let contexts = Contexts::new(&subject, Regions::default());
    let mut wants = Wants::default();
    (wants.contexts, wants.points) = (true, true);
    let mut batches = vec![Vec::new(); trace.threads().len()];
    let mut left = Vec::new();
    for thread in trace.threads() {
        let mut own = std::collections::VecDeque::new();
        for segment in &thread.segments {
            let mut reader = script.open(segment, &program, &wants).unwrap();
            let mut has_more = true;
            while has_more {
                let mut batch = Batch { thread: segment.thread, ..Batch::default() };
                has_more = reader.fill(&mut batch).unwrap();
                own.push_back((segment, Batch { ends_segment: !has_more, ..batch }));
            }
        }
        left.extend((!own.is_empty()).then_some(own));
    }
    let forks = Forks::new(&trace);
    let mut calls = Follower::new(&trace, &forks);
    let mut tracker = Tracker::new(&contexts, &wants);
    while !left.is_empty() {
        let next = choose(left.len());
        let (segment, mut batch) = left[next].pop_front().unwrap();
        calls.follow(segment, &mut batch);
        tracker = tracker.fork();
        tracker.follow(segment, &mut batch).unwrap();
        batches[segment.thread.index()].push(batch);
        left.retain(|own| !own.is_empty());
    }
    let directory = TempDir::new().unwrap();
    let mut tables = ResultWriter::create(directory.path(), "", false).unwrap();
    let numbering = contexts.finish(&Names::new(&trace), &mut tables).unwrap();
    tables.finish(RunInfo::default()).unwrap();
    let mut ids = Vec::new();
    for batch in batches.iter().flatten() {
        let blocks =
            batch.blocks_by_context().flat_map(|(key, run)| run.iter().map(move |b| (key, b)));
        let blocks: Vec<_> = blocks.map(|(key, block)| (block.first, numbering.id(key))).collect();
        assert_eq!(blocks, Vec::from_iter(batch.points.iter().map(|&key| numbering.point(key))));
        ids.extend(blocks.iter().map(|block| block.1));
    }
    (Results::open(directory.path()).unwrap().read().unwrap().unwrap(), ids)
}

#[test]
fn every_instruction_has_its_folded_path_in_any_order_of_work() {
    for seed in 0..150 {
        let (script, paths) = random(seed);
        let (rows, ids) = track(&script, |_| 0);
        let found: Vec<_> = ids.iter().map(|&id| path(&rows, id)).collect();
        let expected = folded(&paths);
        assert_eq!(found.len(), expected.len());
        for (at, (found, expected)) in found.iter().zip(&expected).enumerate() {
            assert_eq!(found, expected, "seed {seed}, instruction {at}");
        }
        let distinct: BTreeSet<_> = rows.iter().map(|row| path(&rows, row.context_id)).collect();
        assert_eq!(distinct.len(), rows.len(), "seed {seed}");
        let (in_order, mut rng) = ((rows, ids), Rng::with_seed(seed));
        assert!(track(&script, |count| count - 1) == in_order, "seed {seed}, backwards");
        assert!(track(&script, |count| rng.usize(..count)) == in_order, "seed {seed}, shuffled");
    }
}

#[test]
fn findings_pair_the_contexts_of_both_accesses() {
    for seed in 0..10 {
        let (mut script, paths) = random(seed);
        // The accesses of calls are counted by site, so a `jmp rax` makes them all.
        script.code[WORK as usize] = vec![0xff, 0xe0];
        for item in script.threads[0].segments.iter_mut().flat_map(|part| &mut part.items) {
            if let Item::Touch(touch) = item {
                touch.site = WORK;
            }
        }
        let paths = folded(&paths);
        let mut expected = Vec::new();
        let (mut at, mut after_gap) = (0, true);
        for item in script.threads[0].segments.iter().flat_map(|part| &part.items) {
            after_gap |= matches!(item, Item::Event(Event::Gap));
            if let Item::Touch(_) = item {
                let has_writer = !std::mem::take(&mut after_gap);
                expected.push((paths[at].clone(), has_writer.then(|| paths[at - 1].clone())));
                at += 1;
            }
        }
        expected.sort();
        let tables = script.analyze(3, &only(&["silent_store"]));
        let (contexts, mut found) = (tables.rows::<ContextRow>(), Vec::new());
        for row in tables.rows::<RedundancyRow>() {
            let other = row.other_context_id.map(|id| path(&contexts, id));
            found.extend(vec![(path(&contexts, row.context_id), other); row.count as usize]);
        }
        found.sort();
        assert!(found == expected, "seed {seed}");
    }
}
