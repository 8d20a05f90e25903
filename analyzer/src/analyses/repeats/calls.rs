//! Calls of a pure math function with the arguments of the last call from the same site and thread.
//!
//! A segment's piece of a slice is read on its own. It leaves each site's first and last call to one
//! owner, which joins the pieces of each thread.

use std::{io, mem, ops::Range, sync::Arc};

use rewake_formats::{
    tables::{RedundancyRow, TableError, metric},
    trace::{SiteId, ThreadId},
};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{
    findings::{Amount, Findings, Pair, Place},
    math_functions::Function,
};
use crate::{
    analyses::{Analysis, Output},
    engine::{
        self, BySegment, Counts, Keys, Lookout, Observer, Outbox, Owner, Owners, SegmentObserver,
        Sliced, Start, Worker,
    },
    events::{Batch, Call, CallKind, Event, Operands, Probe, Step, Steps, Wants},
    facts::{class::Class, math},
    subject::Subject,
};

const KIND: &str = "repeated_call";

const STACK_POINTER: usize = 4;
/// Only the innermost calls matter, and a switch of stacks leaves some behind for good.
const KEPT_CALLS: usize = 1 << 10;

pub struct RepeatedCalls {
    /// The trace's math functions, by first instruction.
    entries: FxHashMap<SiteId, Function>,
    /// By site.
    is_entry: Vec<bool>,
    is_within: Vec<bool>,
    tolerance: f64,
}

impl Sliced for RepeatedCalls {
    const ORDERED: bool = false;
    type Counts = Findings;
    type Edges = Edges;

    fn want(&self, wants: &mut Wants) {
        for (&site, function) in &self.entries {
            wants.calls = true;
            wants.contexts = true;
            let vectors = (1 << function.arguments) - 1;
            wants.add_probe(site, Probe { general: 1 << STACK_POINTER, vectors, vector_words: 1 });
        }
    }

    fn lookout<'a>(
        &'a self,
        subject: &'a Subject,
        wants: &'a Wants,
    ) -> Box<dyn Lookout<'a, Findings, Edges> + 'a> {
        Box::new(move |start: &Start| {
            let callers =
                BySegment::new(&start.carried, move |batch| self.caller(subject, wants, batch));
            let reader = Reader { callers: Box::new(callers), ended: Vec::new() };
            Box::new(reader) as Box<dyn Worker<Findings, Edges> + 'a>
        })
    }

    fn owners<'a>(&'a self, _: &'a Subject, _: Option<u64>) -> Owners<'a, Findings, Edges> {
        let threads = FxHashMap::default();
        vec![Box::new(LastCalls { functions: self, threads, findings: Findings::default() })]
    }
}

impl Analysis for RepeatedCalls {
    const NAME: &'static str = super::FAMILY;
    const KINDS: &'static [&'static str] = &[KIND];
    const ESTIMATED: &'static [&'static str] = Self::KINDS;

    fn obstacle(subject: &Subject, _: &str) -> Option<&'static str> {
        subject.lack_of_values()
    }

    fn new(subject: &Subject, _: &[&str]) -> Self {
        let entries = math::entries(subject, Function::of);
        let mut is_entry = vec![false; subject.program.site_count()];
        entries.keys().for_each(|site| is_entry[site.index()] = true);
        let is_within = math::bodies(subject, entries.keys().copied());
        Self { entries, is_entry, is_within, tolerance: subject.options.rel_tolerance }
    }

    fn write(&self, findings: Findings, output: &mut Output) -> Result<(), TableError> {
        output.metrics(&[(metric::MATH_CALLS, findings.math_calls)])?;
        let describe = |_, entry: Option<SiteId>| RedundancyRow {
            class: Class::Data.name().into(),
            callee: entry.map(|entry| self.entries[&entry].name.as_str().into()),
            ..RedundancyRow::default()
        };
        findings.write(KIND, describe, output)
    }
}

impl RepeatedCalls {
    /// One that starts with a batch.
    fn caller<'a>(&'a self, subject: &'a Subject, wants: &'a Wants, first: &Batch) -> Caller<'a> {
        Caller {
            functions: self,
            operands: Operands::new(subject.program, wants),
            stack: Vec::new(),
            running: None,
            instructions: 0,
            piece: Piece::empty(first.thread, first.position),
            findings: Findings::default(),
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

/// One call of a math function.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Visit {
    entry: SiteId,
    arguments: [u64; 2],
    /// How many instructions it ran.
    instructions: u64,
}

/// What a segment's piece of a slice cannot settle alone.
#[derive(Default, Serialize, Deserialize)]
struct Piece {
    thread: ThreadId,
    positions: Range<u64>,
    /// Each site's first and last call.
    sites: FxHashMap<SiteId, [(Place, Visit); 2]>,
    /// A function that it enters for a call of an earlier piece, with the slot of that call.
    inherited: Option<(u64, Visit)>,
    /// Its calls that have not returned, each with its slot.
    open: Vec<(u64, Place)>,
    /// Whether the segment ends within a math function.
    ends_running: bool,
    ends_with_gap: bool,
}

impl Piece {
    fn empty(thread: ThreadId, position: u64) -> Self {
        Self { thread, positions: position..position, ..Self::default() }
    }
}

/// A worker's pieces, in order for each thread, and the threads that then end.
#[derive(Serialize, Deserialize)]
pub struct Edges {
    pieces: Vec<Piece>,
    ended: Vec<ThreadId>,
}

impl engine::Edges for Edges {
    fn size(&self) -> usize {
        let of_piece = |piece: &Piece| {
            piece.sites.len() * size_of::<[(Place, Visit); 2]>() + size_of_val(&piece.open[..])
        };
        size_of_val(&self.pieces[..]) + self.pieces.iter().map(of_piece).sum::<usize>()
    }

    fn translate(&mut self, keys: &Keys) {
        for Piece { sites, open, .. } in &mut self.pieces {
            let calls = sites.values_mut().flatten().map(|call| &mut call.0);
            for place in calls.chain(open.iter_mut().map(|open| &mut open.1)) {
                place.1 = keys.context(place.1);
            }
        }
    }
}

/// What the callers of one worker leave.
#[derive(Default, Serialize, Deserialize)]
struct Outcome {
    findings: Findings,
    pieces: Vec<Piece>,
}

impl Counts for Outcome {
    fn merge(&mut self, later: Self) {
        self.findings.merge(later.findings);
        self.pieces.extend(later.pieces);
    }
}

struct Reader<'a> {
    callers: Box<dyn Observer<Outcome> + 'a>,
    ended: Vec<ThreadId>,
}

impl Worker<Findings, Edges> for Reader<'_> {
    fn feed(&mut self, steps: &Arc<Steps>, _: &mut Outbox<Edges>) {
        self.callers.feed(steps);
        for step in &steps.steps {
            if let Step::ThreadEnd(thread) = *step {
                self.ended.push(thread);
            }
        }
    }

    fn finish(self: Box<Self>, outbox: &mut Outbox<Edges>) -> Findings {
        let Outcome { findings, pieces } = self.callers.finish();
        if !pieces.is_empty() || !self.ended.is_empty() {
            outbox.push((0, Edges { pieces, ended: self.ended }));
        }
        findings
    }
}

/// Compares each piece's first calls with the last ones of those before it.
struct LastCalls<'a> {
    functions: &'a RepeatedCalls,
    threads: FxHashMap<ThreadId, Past>,
    findings: Findings,
}

/// What a thread's pieces have left so far.
#[derive(Default)]
struct Past {
    /// The position at which they end.
    end: u64,
    /// By site.
    last: FxHashMap<SiteId, (Place, Visit)>,
    /// The latest open call with each slot: lazy binding can put segments between a call and its function.
    open: FxHashMap<u64, Place>,
    is_running: bool,
}

impl LastCalls<'_> {
    fn append(&mut self, piece: Piece) {
        // In an estimate, a site's last call may lie in what was skimmed.
        let adjoins = |past: &Past| past.end == piece.positions.start;
        let mut past = self.threads.remove(&piece.thread).filter(adjoins).unwrap_or_default();
        let entered = piece.inherited.filter(|_| !past.is_running);
        self.findings.math_calls += u64::from(entered.is_some());
        let inherited =
            entered.and_then(|(slot, visit)| Some([(*past.open.get(&slot)?, visit); 2]));
        for [first, last] in inherited.into_iter().chain(piece.sites.into_values()) {
            if let Some(earlier) = past.last.insert(first.0.0, last) {
                self.functions.compare(earlier, first, &mut self.findings);
            }
        }
        past.open.extend(piece.open);
        past.is_running = piece.ends_running;
        past.end = piece.positions.end;
        if !piece.ends_with_gap {
            self.threads.insert(piece.thread, past);
        }
    }
}

impl Owner<Findings, Edges> for LastCalls<'_> {
    fn join(&mut self, edges: Edges) -> io::Result<()> {
        edges.pieces.into_iter().for_each(|piece| self.append(piece));
        edges.ended.iter().for_each(|thread| drop(self.threads.remove(thread)));
        Ok(())
    }

    fn harvest(&mut self) -> Findings {
        mem::take(&mut self.findings)
    }

    fn finish(self: Box<Self>) -> Findings {
        self.findings
    }
}

/// Reads one piece.
struct Caller<'a> {
    functions: &'a RepeatedCalls,
    operands: Operands<'a>,
    /// The calls that have not returned, each with its slot.
    stack: Vec<(u64, Place)>,
    /// The math function that is running, with its slot. What that calls in turn is part of it.
    running: Option<(u64, Visit)>,
    /// Since it started.
    instructions: u64,
    piece: Piece,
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
            self.findings.math_calls += u64::from(self.piece.inherited.is_some());
            self.piece.inherited.get_or_insert((slot, visit));
            return;
        };
        // The segment began within the math function that made this call.
        if self.functions.is_within[place.0.index()] {
            return;
        }
        self.findings.math_calls += 1;
        match self.piece.sites.get_mut(&place.0) {
            Some([_, last]) => {
                let earlier = mem::replace(last, (place, visit));
                self.functions.compare(earlier, (place, visit), &mut self.findings);
            }
            None => _ = self.piece.sites.insert(place.0, [(place, visit); 2]),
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

impl SegmentObserver<Outcome> for Caller<'_> {
    /// A call counts in the slice in which it ends.
    fn lead_in(&mut self, earlier: &[Arc<Batch>]) {
        earlier.iter().for_each(|batch| self.feed(batch));
        self.piece = Piece::empty(self.piece.thread, self.piece.positions.start);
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
        self.piece.positions.end = batch.position + batch.instructions;
        self.piece.ends_with_gap = batch.marks.last().is_some_and(|mark| mark.event == Event::Gap);
    }

    fn finish(mut self, ends_segment: bool) -> Outcome {
        if self.functions.entries.is_empty() {
            return Outcome::default();
        }
        if ends_segment {
            self.piece.ends_running = self.running.is_some();
            self.end();
        }
        self.piece.open = self.stack;
        Outcome { findings: self.findings, pieces: vec![self.piece] }
    }
}
