//! Calls of a pure math function with the arguments of the last call from the same site and thread.
//!
//! Each segment is read on its own, and leaves its first and last call of each site for a final join.

use std::sync::Arc;

use rewake_formats::trace::{SiteId, ThreadId};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{Amount, Findings, Pair, Place};
use crate::{
    engine::{Keys, SegmentObserver},
    events::{Batch, Call, CallKind, Event, Operands, Probe, Wants},
    facts::math,
    subject::Subject,
};

const ONE_ARGUMENT: [&str; 31] = [
    "exp", "exp2", "exp10", "expm1", "log", "log2", "log10", "log1p", "sqrt", "cbrt", "sin", "cos",
    "tan", "sincos", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh",
    "erf", "erfc", "tgamma", "lgamma", "j0", "j1", "y0", "y1",
];
const TWO_ARGUMENTS: [&str; 5] = ["pow", "atan2", "hypot", "fmod", "remainder"];

const STACK_POINTER: usize = 4;
/// Only the innermost calls matter, and a switch of stacks leaves some behind for good.
const KEPT_CALLS: usize = 1 << 10;

struct Function {
    name: String,
    arguments: usize,
    /// The size of each: that of a `float` or of a `double`.
    size: usize,
}

/// The math functions of a trace.
pub struct Functions {
    /// By first instruction.
    entries: FxHashMap<SiteId, Function>,
    /// By site.
    is_entry: Vec<bool>,
    is_within: Vec<bool>,
    tolerance: f64,
}

/// One call of a math function.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Visit {
    entry: SiteId,
    arguments: [u64; 2],
    /// How many instructions it ran.
    instructions: u64,
}

/// What a segment cannot settle alone.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Edges {
    /// Its thread and position.
    start: (ThreadId, u64),
    /// Each site's first and last call.
    sites: FxHashMap<SiteId, [(Place, Visit); 2]>,
    /// A function that it enters for a call of the segment before, with the slot of that call.
    inherited: Option<(u64, Visit)>,
    /// Its calls that have not returned, each with its slot.
    open: Vec<(u64, Place)>,
    /// Whether it ends within a math function.
    ends_running: bool,
    ends_with_gap: bool,
}

impl Edges {
    pub fn translate(&mut self, keys: &Keys) {
        let calls = self.sites.values_mut().flatten().map(|call| &mut call.0);
        for place in calls.chain(self.open.iter_mut().map(|open| &mut open.1)) {
            place.1 = keys.context(place.1);
        }
    }
}

impl Function {
    fn of(symbol: &str) -> Option<Self> {
        let name = symbol.strip_prefix("__").and_then(|name| name.strip_suffix("_finite"));
        let name = name.unwrap_or(symbol);
        let arguments = |name| {
            (ONE_ARGUMENT.contains(&name).then_some(1))
                .or(TWO_ARGUMENTS.contains(&name).then_some(2))
        };
        let single = || Some((arguments(name.strip_suffix('f')?)?, 4));
        let (arguments, size) = arguments(name).map(|count| (count, 8)).or_else(single)?;
        Some(Self { name: name.into(), arguments, size })
    }

    fn number(&self, bits: u64) -> f64 {
        if self.size == 4 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) }
    }
}

impl Functions {
    pub fn new(subject: &Subject) -> Self {
        let entries = math::entries(subject, Function::of);
        let mut is_entry = vec![false; subject.program.site_count()];
        entries.keys().for_each(|site| is_entry[site.index()] = true);
        let is_within = math::bodies(subject, entries.keys().copied());
        Self { entries, is_entry, is_within, tolerance: subject.options.rel_tolerance }
    }

    pub fn name(&self, entry: SiteId) -> &str {
        &self.entries[&entry].name
    }

    pub fn want(&self, wants: &mut Wants) {
        for (&site, function) in &self.entries {
            (wants.calls, wants.contexts) = (true, true);
            let (general, vectors) = (1 << STACK_POINTER, (1 << function.arguments) - 1);
            wants.add_probe(site, Probe { general, vectors, vector_words: 1 });
        }
    }

    /// One that starts with a batch.
    pub fn caller<'a>(
        &'a self,
        subject: &'a Subject,
        wants: &'a Wants,
        first: &Batch,
    ) -> Caller<'a> {
        Caller {
            functions: self,
            operands: Operands::new(subject.program, wants),
            stack: Vec::new(),
            running: None,
            instructions: 0,
            edges: Edges { start: (first.thread, first.position), ..Edges::default() },
            findings: Findings::default(),
        }
    }

    /// Compares each segment's first calls with the last ones of those before it.
    pub fn join(&self, findings: &mut Findings) {
        let mut segments = std::mem::take(&mut findings.edges);
        segments.sort_by_key(|edges| (edges.start, !edges.ends_with_gap));
        for segments in segments.chunk_by(|a, b| a.start.0 == b.start.0 && !a.ends_with_gap) {
            // The latest open call with each slot: lazy binding can put segments between a call and its function.
            let (mut last, mut open, mut was_running) =
                (FxHashMap::default(), FxHashMap::default(), false);
            for edges in segments {
                let entered = edges.inherited.filter(|_| !was_running);
                findings.math_calls += u64::from(entered.is_some());
                let inherited =
                    entered.and_then(|(slot, visit)| Some([(*open.get(&slot)?, visit); 2]));
                for &[first, latest] in inherited.iter().chain(edges.sites.values()) {
                    if let Some(earlier) = last.insert(first.0.0, latest) {
                        self.compare(earlier, first, findings);
                    }
                }
                open.extend(edges.open.iter().copied());
                was_running = edges.ends_running;
            }
        }
    }

    fn compare(&self, earlier: (Place, Visit), later: (Place, Visit), findings: &mut Findings) {
        let (entry, function) = (later.1.entry, &self.entries[&later.1.entry]);
        let is_near = |(a, b): (u64, u64)| {
            let [x, y] = [a, b].map(|bits| function.number(bits));
            a == b || x.is_normal() && y.is_normal() && (x - y).abs() <= self.tolerance * x.abs()
        };
        let exact = earlier.1.arguments == later.1.arguments;
        let mut arguments = earlier.1.arguments.into_iter().zip(later.1.arguments);
        if earlier.1.entry == entry && arguments.all(is_near) {
            let bytes = (function.arguments * function.size) as u64;
            let amount = Amount { count: 1, bytes, instructions: later.1.instructions };
            findings.add(Pair::Calls { places: [later.0, earlier.0], entry, exact }, amount);
        }
    }
}

/// Reads one segment.
pub struct Caller<'a> {
    functions: &'a Functions,
    operands: Operands<'a>,
    /// The calls that have not returned, each with its slot.
    stack: Vec<(u64, Place)>,
    /// The math function that is running, with its slot. What that calls in turn is part of it.
    running: Option<(u64, Visit)>,
    /// Since it started.
    instructions: u64,
    edges: Edges,
    findings: Findings,
}

impl Caller<'_> {
    fn enter(&mut self, entry: SiteId, words: &[u64]) {
        let function = &self.functions.entries[&entry];
        let mask = u64::MAX >> (64 - 8 * function.size);
        let argument = |number: usize| match number < function.arguments {
            true => self.operands.vector(entry, number, words) & mask,
            false => 0,
        };
        let visit = Visit { entry, arguments: [0, 1].map(argument), instructions: 0 };
        self.running = Some((self.operands.general(entry, STACK_POINTER, words), visit));
        self.instructions = 0;
    }

    fn end(&mut self) {
        let Some((slot, visit)) = self.running.take() else { return };
        let visit = Visit { instructions: self.instructions, ..visit };
        let Some((_, place)) = self.stack.pop_if(|open| open.0 == slot) else {
            // Only the first can be for a call of an earlier segment.
            self.findings.math_calls += u64::from(self.edges.inherited.is_some());
            self.edges.inherited.get_or_insert((slot, visit));
            return;
        };
        // The segment began within the math function that made this call.
        if self.functions.is_within[place.0.index()] {
            return;
        }
        self.findings.math_calls += 1;
        match self.edges.sites.get_mut(&place.0) {
            Some([_, last]) => {
                let earlier = std::mem::replace(last, (place, visit));
                self.functions.compare(earlier, (place, visit), &mut self.findings);
            }
            None => _ = self.edges.sites.insert(place.0, [(place, visit); 2]),
        }
    }

    #[inline]
    fn transfer(&mut self, call: &Call, place: impl FnOnce() -> Place) {
        let leaves = |slot: u64| match call.kind {
            CallKind::TailCall | CallKind::LongJump => slot < call.slot,
            CallKind::Call | CallKind::Return => slot <= call.slot,
        };
        match self.running {
            Some((slot, _)) if !leaves(slot) => return,
            _ => self.end(),
        }
        let is_call = matches!(call.kind, CallKind::Call | CallKind::TailCall);
        while self.stack.pop_if(|open| leaves(open.0) || is_call && open.0 == call.slot).is_some() {
        }
        if is_call {
            if self.stack.len() == 2 * KEPT_CALLS {
                self.stack.drain(..KEPT_CALLS);
            }
            self.stack.push((call.slot, place()));
        }
    }
}

impl SegmentObserver<Findings> for Caller<'_> {
    /// A call counts in the slice in which it ends.
    fn lead_in(&mut self, earlier: &[Arc<Batch>]) {
        earlier.iter().for_each(|batch| self.feed(batch));
        self.edges = Edges { start: self.edges.start, ..Edges::default() };
        self.findings = Findings::default();
    }

    fn feed(&mut self, batch: &Batch) {
        if self.functions.entries.is_empty() {
            return;
        }
        let (mut words, mut calls, mut index) = (&batch.operands[..], &batch.calls[..], 0);
        for (context, blocks) in batch.blocks_by_context() {
            for &block in blocks {
                if self.functions.is_entry[block.first.index()] && self.running.is_none() {
                    self.enter(block.first, words);
                }
                self.instructions += u64::from(block.length);
                (words, index) = (&words[self.operands.of_block(block)..], index + 1);
                while let [call, later @ ..] = calls
                    && call.block <= index
                {
                    self.transfer(call, || (call.site, context));
                    calls = later;
                }
            }
        }
        self.edges.ends_with_gap = batch.marks.last().is_some_and(|mark| mark.event == Event::Gap);
    }

    fn finish(mut self, ends_segment: bool) -> Findings {
        if self.functions.entries.is_empty() {
            return Findings::default();
        }
        if ends_segment {
            self.edges.ends_running = self.running.is_some();
            self.end();
        }
        self.edges.open = self.stack;
        Findings { edges: vec![self.edges], ..self.findings }
    }
}
