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
    calls::Watch,
    engine::{
        self, BySegment, Counts, Keys, Lookout, Observer, Outbox, Owner, Owners, Quantity,
        SegmentObserver, Sheet, Sliced, Start, Worker,
    },
    estimates::{Figure, Unknown},
    events::{Batch, Event, Operands, Probe, Step, Steps, Wants},
    facts::{class::Class, math},
    subject::Subject,
};

const KIND: &str = "repeated_call";
/// What an estimate measures: all calls, and the instructions of the repeated ones.
const CALLS: Quantity = Quantity(metric::MATH_CALLS, 0);
const REPEATED: Quantity = Quantity(KIND, 0);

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
            wants.add_probe(site, Probe { general: 0, vectors, vector_words: 1 });
        }
    }

    fn lookout<'a>(
        &'a self,
        subject: &'a Subject,
        wants: &'a Wants,
    ) -> Box<dyn Lookout<'a, Findings, Edges> + 'a> {
        let operands = Operands::new(subject.program, wants, false);
        Box::new(move |start: &Start| {
            let operands = operands.clone();
            let callers =
                BySegment::new(&start.carried, move |batch| self.caller(operands.clone(), batch));
            let reader = Reader { callers: Box::new(callers), ended: Vec::new() };
            Box::new(reader) as Box<dyn Worker<Findings, Edges> + 'a>
        })
    }

    fn owners<'a>(&'a self, _: &'a Subject, _: Option<u64>) -> Owners<'a, Findings, Edges> {
        let threads = FxHashMap::default();
        vec![Box::new(LastCalls { functions: self, threads, findings: Findings::default() })]
    }

    fn measure(&self, findings: &Findings, _: &Subject, sheet: &mut Sheet) {
        sheet.add(CALLS, None, findings.math_calls);
        findings.of_calls().for_each(|(site, amount)| sheet.add(REPEATED, Some(site), amount));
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
        if let Some(samples) = output.samples.filter(|_| !self.entries.is_empty()) {
            let missed = samples.missed_share * output.subject.trace.instructions() as f64;
            output.estimate(Figure::new(CALLS.0, CALLS, missed))?;
            let repeated = Figure::new(KIND, REPEATED, missed);
            output.estimate(Figure { unknown_at: Some(&|_| Unknown::default()), ..repeated })?;
        }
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
    fn caller<'a>(&'a self, operands: Operands<'a>, first: &Batch) -> Caller<'a> {
        Caller {
            functions: self,
            operands,
            watch: Watch::default(),
            running: None,
            instructions: 0,
            piece: Piece::empty(first.thread, first.position),
            findings: Findings::default(),
        }
    }

    fn compare(&self, earlier: (Place, Visit), later: (Place, Visit), findings: &mut Findings) {
        let entry = later.1.entry;
        let function = &self.entries[&later.1.entry];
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
        let of_piece = |piece: &Piece| piece.sites.len() * size_of::<[(Place, Visit); 2]>();
        size_of_val(&self.pieces[..]) + self.pieces.iter().map(of_piece).sum::<usize>()
    }

    fn translate(&mut self, keys: &Keys) {
        for piece in &mut self.pieces {
            for (place, _) in piece.sites.values_mut().flatten() {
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
}

impl LastCalls<'_> {
    fn append(&mut self, piece: Piece) {
        // In an estimate, a site's last call may lie in what was skimmed.
        let adjoins = |past: &Past| past.end == piece.positions.start;
        let mut past = self.threads.remove(&piece.thread).filter(adjoins).unwrap_or_default();
        for [first, last] in piece.sites.into_values() {
            if let Some(earlier) = past.last.insert(first.0.0, last) {
                self.functions.compare(earlier, first, &mut self.findings);
            }
        }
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

    fn finish(self: Box<Self>) -> io::Result<Findings> {
        Ok(self.findings)
    }
}

/// Reads one piece.
struct Caller<'a> {
    functions: &'a RepeatedCalls,
    operands: Operands<'a>,
    watch: Watch,
    /// The math function that is running, with its call if that was recorded. What it calls in turn is
    /// part of it.
    running: Option<(Option<Place>, Visit)>,
    /// Since it started.
    instructions: u64,
    piece: Piece,
    findings: Findings,
}

impl Caller<'_> {
    fn enter(&mut self, batch: &Batch, block: usize, words: &[u64]) {
        let entry = batch.blocks[block].first;
        let function = &self.functions.entries[&entry];
        let mask = u64::MAX >> (64 - 8 * function.size);
        let argument = |number: usize| match number < function.arguments {
            true => self.operands.vector(entry, number, words) & mask,
            false => 0,
        };
        let visit = Visit { entry, arguments: [0, 1].map(argument), instructions: 0 };
        self.running = Some((self.watch.enter(batch, block), visit));
        self.instructions = 0;
    }

    fn end(&mut self) {
        let Some((call, visit)) = self.running.take() else { return };
        let visit = Visit { instructions: self.instructions, ..visit };
        // The segment began within the math function that made this call.
        if call.is_some_and(|(site, _)| self.functions.is_within[site.index()]) {
            return;
        }
        self.findings.math_calls += 1;
        let Some(place) = call else { return };
        match self.piece.sites.get_mut(&place.0) {
            Some([_, last]) => {
                let earlier = mem::replace(last, (place, visit));
                self.functions.compare(earlier, (place, visit), &mut self.findings);
            }
            None => _ = self.piece.sites.insert(place.0, [(place, visit); 2]),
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
        self.watch.begin(batch);
        if self.watch.ends_after(0) {
            self.end();
        }
        let mut words = &batch.operands[..];
        for (index, &block) in batch.blocks.iter().enumerate() {
            if self.functions.is_entry[block.first.index()] && self.running.is_none() {
                self.enter(batch, index, words);
            }
            self.instructions += u64::from(block.length);
            words = &words[self.operands.of_block(block)..];
            if self.watch.ends_after(index + 1) {
                self.end();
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
            self.end();
        }
        Outcome { findings: self.findings, pieces: vec![self.piece] }
    }
}
