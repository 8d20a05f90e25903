//! One part's sets in the caches of all cores and domains.

use std::mem;

use rewake_formats::trace::{SpaceId, ThreadId};
use rustc_hash::FxHashMap;

use super::{
    level::{Findings, Level, Visit},
    log::Outcome,
    page::{Holder, LINES, Page, Seats},
    plan::{Family, PROCESSOR, Tree},
    report::Action,
};

/// The caches of one core or domain.
struct Caches {
    holder: Holder,
    /// By family.
    levels: Vec<Level>,
}

impl Caches {
    fn new(tree: &Tree, families: &[Family], number: usize, thread: ThreadId) -> Self {
        let holder = Holder { number: number as u32, thread, width: families.len() as u32 };
        let levels = families.iter().map(|family| Level::new(tree, family, holder.number));
        Self { holder, levels: levels.collect() }
    }

    /// Takes out a line that another thread writes.
    fn take(&mut self, seats: &mut Seats, at: usize, write: &Visit, findings: &mut Findings) {
        let cells = seats.existing(self.holder, at).unwrap_or_default();
        for (level, cell) in self.levels.iter_mut().zip(cells) {
            level.take(cell, write, findings);
        }
    }
}

/// Where a thread runs.
#[derive(Clone, Copy)]
pub struct Position {
    pub core: usize,
    pub domain: usize,
    pub space: SpaceId,
}

pub struct Machine<'a> {
    tree: &'a Tree,
    /// A new thread takes the first that is free.
    cores: Vec<Option<Caches>>,
    /// A domain is there from its first thread on.
    domains: Vec<Option<Caches>>,
    positions: FxHashMap<ThreadId, Position>,
    /// The bytes that it has added to pages, since somebody took this.
    pub grown: u64,
}

impl<'a> Machine<'a> {
    pub fn new(tree: &'a Tree) -> Self {
        let positions = FxHashMap::default();
        Self { tree, cores: Vec::new(), domains: Vec::new(), positions, grown: 0 }
    }

    /// How many cores or domains have had a family's caches.
    pub fn holders(&self, family: &Family) -> usize {
        if family.is_shared { self.domains.len() } else { self.cores.len() }
    }

    /// That of a thread that has started.
    pub fn position(&self, thread: ThreadId) -> Position {
        self.positions[&thread]
    }

    /// Gives a thread a core, unless it has one.
    pub fn start(&mut self, thread: ThreadId, space: SpaceId) {
        let Self { tree, cores, domains, positions, .. } = self;
        positions.entry(thread).or_insert_with(|| {
            let core = cores.iter().position(Option::is_none).unwrap_or(cores.len());
            cores.resize_with(cores.len().max(core + 1), || None);
            cores[core] = Some(Caches::new(tree, &tree.private, core, thread));
            let domain = tree.domains.of_core(core);
            domains.resize_with(domains.len().max(domain + 1), || None);
            domains[domain].get_or_insert_with(|| Caches::new(tree, &tree.shared, domain, thread));
            Position { core, domain, space }
        });
    }

    pub fn end(&mut self, thread: ThreadId, order: u16, findings: &mut Findings) {
        let caches = self.positions.remove(&thread).and_then(|at| self.cores[at.core].take());
        for level in caches.iter().flat_map(|caches| &caches.levels) {
            level.edit(order, Action::Clear, findings);
        }
    }

    /// Runs a reference through the levels.
    #[inline(always)]
    pub fn refer(
        &mut self,
        position: Position,
        page: &mut Page,
        outcome: Outcome,
        twin_fill: Option<u64>,
        visit: &Visit,
        findings: &mut Findings,
    ) {
        let at = self.index_in_page(visit.line);
        let core = self.cores[position.core].as_mut().expect("the thread has started");
        if let Some((first, later)) = core.levels.split_first_mut() {
            if matches!(outcome, Outcome::Absent { .. }) {
                page.holders[at] |= 1 << (position.core % 64);
            }
            let cells = page.cores.cells(core.holder, at, &mut self.grown);
            if !first.settle(&mut cells[0], outcome, twin_fill, visit, findings) {
                return;
            }
            for (level, cell) in later.iter_mut().zip(&mut cells[1..]) {
                if level.is_reached(visit, findings) {
                    level.touch(cell, visit, findings);
                }
            }
        } else {
            findings.missed_at[PROCESSOR] = visit.now;
        }
        let domain = self.domains[position.domain].as_mut().expect("the thread has started");
        for (index, level) in domain.levels.iter_mut().enumerate() {
            if level.is_reached(visit, findings) {
                let cells = page.domains.cells(domain.holder, at, &mut self.grown);
                level.touch(&mut cells[index], visit, findings);
            }
        }
    }

    /// Takes a line that is written out of the caches of other cores and domains.
    #[inline(never)]
    pub fn take_from_others(
        &mut self,
        writer: Position,
        page: &mut Page,
        write: &Visit,
        findings: &mut Findings,
    ) {
        let at = self.index_in_page(write.line);
        let holders = mem::replace(&mut page.holders[at], 1 << (writer.core % 64));
        for bit in super::ones(holders) {
            for core in (bit..self.cores.len()).step_by(64).filter(|&core| core != writer.core) {
                if let Some(caches) = &mut self.cores[core] {
                    caches.take(&mut page.cores, at, write, findings);
                }
            }
        }
        for domain in (0..self.domains.len()).filter(|&domain| domain != writer.domain) {
            if let Some(caches) = &mut self.domains[domain] {
                caches.take(&mut page.domains, at, write, findings);
            }
        }
    }

    /// Takes out the lines of a page that are gone. `gone` tells which, given an index in the page.
    pub fn forget(&mut self, page: &mut Page, gone: impl Fn(usize) -> Option<u64>) {
        let kinds = [(&mut self.cores, &mut page.cores), (&mut self.domains, &mut page.domains)];
        for (all, seats) in kinds {
            for (holder, lines) in seats.iter_mut() {
                let caches = all[holder.number as usize].as_mut().filter(|it| it.holder == holder);
                let Some(Caches { levels, .. }) = caches else { continue };
                for (line, cells) in lines.enumerate().filter_map(|(at, it)| Some((gone(at)?, it)))
                {
                    levels.iter_mut().zip(cells).for_each(|(level, cell)| level.forget(cell, line));
                }
            }
        }
    }

    /// Tells the owners of the twins what it has forgotten.
    pub fn report_forgotten(&mut self, order: u16, findings: &mut Findings) {
        let all = self.cores.iter_mut().chain(&mut self.domains).flatten();
        for level in all.flat_map(|caches| &mut caches.levels) {
            level.report_forgotten(order, findings);
        }
    }

    #[inline(always)]
    fn index_in_page(&self, line: u64) -> usize {
        (line >> self.tree.part_bits) as usize % LINES
    }
}
