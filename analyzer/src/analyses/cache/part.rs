//! The owner of one part of a tree: the lines with the same lowest bits, which have sets of their own
//! in every cache. It tells hits from misses, and finds every class of miss but conflicts.

use std::{io, mem::take, ops::Range, sync::Arc, vec};

use rewake_formats::trace::{SpaceId, Trace};
use rustc_hash::FxHashSet;

use super::{
    Counts, Letter,
    level::{Findings, Visit},
    log::{Log, Note, Outcome, Reference, Source, renew},
    machine::{Machine, Position},
    page::{LINES, Page},
    plan::Tree,
    report::{FIRST_TIME, Report, User},
    tally::{Class, Tally},
};
use crate::{
    coherence::Change,
    engine::{Outbox, Owner},
    host,
    maps::BoundedPages,
    shared_memory::SHARED,
};

/// A source, with all that its references need to look up.
struct Origin {
    source: Source,
    position: Position,
    /// That of its lines.
    space: SpaceId,
    /// Its class in a cache that never had the line.
    new: Class,
    /// In the tally.
    row: usize,
}

/// The log that is being read.
struct Reading {
    sources: Vec<Source>,
    /// One for each source that has had a reference.
    origins: Vec<Origin>,
    twin_fills: vec::IntoIter<u64>,
}

pub struct Part<'a> {
    trace: &'a Trace,
    tree: &'a Tree,
    /// The lowest bits of its lines.
    number: usize,
    pages: BoundedPages<SpaceId, Page>,
    machine: Machine<'a>,
    findings: Findings,
    /// The time of the next round's first entry.
    start: u64,
    /// The spaces whose window has opened after a gap.
    after_gap: FxHashSet<SpaceId>,
    /// Whether any accesses were left out, so that no line is known to be new.
    has_skimmed: bool,
    outbox: Outbox<Letter>,
}

impl<'a> Part<'a> {
    /// It keeps about `room` bytes of pages in memory.
    pub fn new(trace: &'a Trace, tree: &'a Tree, number: usize, room: Option<u64>) -> Self {
        let owners = tree.families().flat_map(|family| family.owners.clone());
        let findings = Findings {
            tally: Tally::of_misses(tree),
            reports: owners.map(|_| Report::default()).collect(),
            missed_at: vec![0; tree.caches + 1],
        };
        Self {
            trace,
            tree,
            number,
            pages: BoundedPages::new(room),
            machine: Machine::new(tree),
            findings,
            start: FIRST_TIME,
            after_gap: FxHashSet::default(),
            has_skimmed: false,
            outbox: Vec::new(),
        }
    }

    fn read(&mut self, log: Log) -> io::Result<()> {
        let twin_fills = log.twin_fills.into_iter();
        let mut reading = Reading { sources: log.sources, origins: Vec::new(), twin_fills };
        let mut left = &log.references[..];
        for (order, note) in log.notes {
            let (earlier, later) = left.split_at(left.partition_point(|it| it.order < order));
            simulate(self, earlier, &mut reading)?;
            left = later;
            self.note(order, note, &mut reading.origins)?;
        }
        simulate(self, left, &mut reading)?;
        self.end_round(log.round, &reading.origins);
        Ok(())
    }

    #[inline(always)]
    fn simulate(&mut self, references: &[Reference], reading: &mut Reading) -> io::Result<()> {
        let page_bits = self.page_bits();
        for &Reference { offset, order, source: user, outcome } in references {
            if usize::from(user) == reading.origins.len() {
                reading.origins.push(self.origin(reading.sources[usize::from(user)]));
            }
            let &Origin { source, position, space, new, row } = &reading.origins[usize::from(user)];
            let line = source.line.wrapping_add_signed(offset.into());
            let visit = Visit { line, now: self.start + u64::from(order), order, user, row, new };
            let outcome = outcome.unpack();
            let twin_fill = match outcome {
                Outcome::Absent { is_in_doubt: true, .. } => reading.twin_fills.next(),
                _ => None,
            };
            let page = self.pages.get_or_insert_with(space, line >> page_bits, Box::default)?;
            if source.takes {
                self.machine.take_from_others(position, page, &visit, &mut self.findings);
            }
            self.machine.refer(position, page, outcome, twin_fill, &visit, &mut self.findings);
            self.pages.grew(take(&mut self.machine.grown));
        }
        Ok(())
    }

    /// What leaves the number of a line's page.
    fn page_bits(&self) -> u32 {
        self.tree.part_bits + LINES.ilog2()
    }

    #[inline(never)]
    fn origin(&mut self, source: Source) -> Origin {
        let position = self.machine.position(source.thread);
        let is_shared = self.tree.is_coherent && self.tree.homes.of(source.line) != source.line;
        Origin {
            source,
            position,
            space: if is_shared { SHARED } else { position.space },
            new: self.class_of_new(position.space),
            row: self.findings.tally.row(source.site, source.object),
        }
    }

    fn class_of_new(&self, space: SpaceId) -> Class {
        let is_unknown = self.has_skimmed || self.after_gap.contains(&space);
        if is_unknown { Class::Unknown } else { Class::Cold }
    }

    fn note(&mut self, order: u16, note: Note, origins: &mut [Origin]) -> io::Result<()> {
        match note {
            Note::Thread(thread) => {
                self.machine.start(thread, self.trace.threads()[thread.index()].start.space);
            }
            Note::Change(Change::ThreadEnd(thread)) => {
                self.machine.end(thread, order, &mut self.findings);
            }
            Note::Change(Change::Forget(space, bytes)) => self.forget(order, space, bytes)?,
            Note::Window { space, after_gap } => {
                self.after_gap.remove(&space);
                self.after_gap.extend(after_gap.then_some(space));
                origins.iter_mut().for_each(|it| it.new = self.class_of_new(it.position.space));
            }
            // It is a worker's first entry, so there are no origins yet.
            Note::Skimmed => self.has_skimmed = true,
        }
        Ok(())
    }

    fn forget(&mut self, order: u16, space: SpaceId, bytes: Range<u64>) -> io::Result<()> {
        let Tree { line_bits, part_bits, .. } = *self.tree;
        let page_bits = self.page_bits();
        let first = bytes.start >> line_bits;
        let last = (bytes.end - 1) >> line_bits;
        let mut has_forgotten = false;
        let mut forget = |number: u64, page: &mut Page| {
            let line = |at: usize| number << page_bits | (at << part_bits | self.number) as u64;
            self.machine.forget(page, |at| Some(line(at)).filter(|it| (first..=last).contains(it)));
            has_forgotten = true;
        };
        for number in [first >> page_bits, last >> page_bits] {
            self.pages.get(space, number)?.into_iter().for_each(|page| forget(number, page));
        }
        let start = first.div_ceil(1 << page_bits);
        let whole = start..start.max((last + 1) >> page_bits);
        self.pages.drain(space, whole, |number, mut page| forget(number, &mut page))?;
        if has_forgotten {
            self.machine.report_forgotten(order, &mut self.findings);
        }
        Ok(())
    }

    /// Sends each owner of twins a report, even an empty one, so that it knows when a round is whole.
    fn end_round(&mut self, round: u16, origins: &[Origin]) {
        self.start += u64::from(round);
        let users = origins.iter().map(|Origin { source, position, .. }| User {
            site: source.site,
            object: source.object,
            core: position.core as u32,
            domain: position.domain as u32,
        });
        let users = Arc::from_iter(users);
        for family in self.tree.families() {
            for owner in family.owners.clone() {
                let draft = &mut self.findings.reports[owner - self.tree.parts.end];
                let report = Report {
                    part: self.number,
                    round,
                    holders: self.machine.holders(family),
                    users: Arc::clone(&users),
                    touches: renew(&mut draft.touches),
                    edits: take(&mut draft.edits),
                };
                self.outbox.push((owner, Letter::Report(report)));
            }
        }
    }
}

impl Owner<Counts, Letter> for Part<'_> {
    fn join(&mut self, letter: Letter) -> io::Result<()> {
        let Letter::Log(log) = letter else { unreachable!("parts report only to classifiers") };
        self.read(log)
    }

    fn forward(&mut self, outbox: &mut Outbox<Letter>) {
        outbox.append(&mut self.outbox);
    }

    fn harvest(&mut self) -> Counts {
        Counts::of(Some(self.tree.index), &mut self.findings.tally)
    }

    fn finish(mut self: Box<Self>) -> io::Result<Counts> {
        Ok(self.harvest())
    }
}

host::tuned! {
    fn simulate(part: &mut Part, references: &[Reference], reading: &mut Reading) -> io::Result<()> {
        part.simulate(references, reading)
    }
}
