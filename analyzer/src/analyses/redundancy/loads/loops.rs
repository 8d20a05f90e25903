//! The loops of the code that ran, and how they nest.
//!
//! A loop is a largest set of sites that can all reach each other without a call or a return. Its
//! *head* is where it is entered. The loops inside it are those that are left without the edges
//! into the head. This needs no function bounds, and also fits a loop with several entries.

use iced_x86::FlowControl;
use rewake_formats::trace::SiteId;
use rustc_hash::FxHashMap;

use crate::{
    events::{Program, Transfer, Transfers},
    facts::cycles::cycles,
    subject::Subject,
};

/// Loops nested deeper than this are part of the one around them.
const MAX_DEPTH: usize = 16;

/// A loop's number, which is above that of the loop around it. 0 stands for none.
pub type LoopId = u32;

/// Where a site is among the loops.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Place(u32);

impl Place {
    const HEAD: u32 = 1;
    const TURNS_LATER: u32 = 2;
    /// Equal to no site's.
    pub const UNKNOWN: Self = Self(u32::MAX);

    /// The innermost loop.
    #[inline(always)]
    pub fn inside(self) -> LoopId {
        self.0 >> 2
    }

    /// Whether the site is that loop's head.
    #[inline(always)]
    pub fn is_head(self) -> bool {
        self.0 & Self::HEAD != 0
    }

    /// Whether the site's block goes on into a head or another loop.
    #[inline(always)]
    pub fn turns_later(self) -> bool {
        self.0 & Self::TURNS_LATER != 0
    }

    /// The place of an ordinary site in the same loop.
    #[inline(always)]
    pub fn plain(self) -> Self {
        Self(self.inside() << 2)
    }
}

pub struct Loops {
    /// By site.
    pub places: Vec<Place>,
    /// By site: the next in its block that is a head or in another loop, and the steps to it.
    pub turns: Vec<Option<(SiteId, u32)>>,
    /// By loop: the one around it, and the site that names it.
    loops: Vec<(LoopId, Option<SiteId>)>,
}

impl Loops {
    pub fn new(subject: &Subject) -> Self {
        let program = subject.program;
        let sites = subject.trace.code().sites();
        let mut in_order: Vec<_> = (0..sites.len()).collect();
        in_order.sort_by_key(|&site| (sites[site].module, sites[site].address));
        let places = vec![Place::default(); sites.len()];
        let mut loops = Self { places, turns: vec![None; sites.len()], loops: vec![(0, None)] };
        let mut edges = edges(subject, &in_order);
        for _ in 0..MAX_DEPTH {
            loops.add_level(program, &mut edges);
        }
        for &site in in_order.iter().rev() {
            let Some(next) = program.next(SiteId(site as u32)) else { continue };
            let here = loops.places[site];
            let there = loops.places[next.index()];
            loops.turns[site] = match there.is_head() || there.inside() != here.inside() {
                true => Some((next, 1)),
                false => loops.turns[next.index()].map(|(turn, steps)| (turn, steps + 1)),
            };
            loops.places[site].0 |= Place::TURNS_LATER * u32::from(loops.turns[site].is_some());
        }
        loops
    }

    #[inline]
    pub fn parent(&self, id: LoopId) -> LoopId {
        self.loops[id as usize].0
    }

    /// Whether `inner` is `outer` or lies within it.
    #[inline]
    pub fn holds(&self, outer: LoopId, mut inner: LoopId) -> bool {
        while inner > outer {
            inner = self.parent(inner);
        }
        inner == outer
    }

    /// The site that stands for a loop: its test, which has the line of the `for` or `while`.
    pub fn name(&self, id: LoopId) -> Option<SiteId> {
        self.loops[id as usize].1
    }

    /// Finds the outermost loops among the edges, and keeps the edges that inner ones can have.
    fn add_level(&mut self, program: &Program, edges: &mut Vec<(usize, usize)>) {
        if edges.is_empty() {
            return;
        }
        let cycles = cycles(self.places.len(), edges.iter().copied());
        let instruction = |site: usize| program.instruction(SiteId(site as u32));
        let entries = edges.iter().filter(|&&(from, to)| cycles[from] != cycles[to]);
        let mut is_entry = vec![false; cycles.len()];
        entries.for_each(|&(_, to)| is_entry[to] = true);
        // By cycle: its loop, and its lowest entry. One at the start of a function has no entry.
        let mut found = FxHashMap::default();
        for (site, cycle) in cycles.iter().enumerate() {
            let Some(cycle) = cycle else { continue };
            let (id, head) = found.entry(cycle).or_insert_with(|| {
                self.loops.push((self.places[site].inside(), None));
                (self.loops.len() as LoopId - 1, site)
            });
            let rank = |site: usize| (!is_entry[site], instruction(site).ip());
            *head = std::cmp::min_by_key(*head, site, |&site| rank(site));
            self.places[site] = Place(*id << 2);
        }
        found.values().for_each(|&(_, head)| self.places[head].0 |= Place::HEAD);
        let is_test = |site| instruction(site).flow_control() == FlowControl::ConditionalBranch;
        // By loop: the last test that goes back to the head, else the first after the head that
        // leaves the loop, else the last jump back.
        let mut names = FxHashMap::default();
        edges.retain(|&(from, to)| {
            let Some(&(id, head)) = cycles[from].as_ref().map(|cycle| &found[cycle]) else {
                return false;
            };
            let address = instruction(from).ip();
            let leaves = cycles[from] != cycles[to];
            let rank = match (to == head, is_test(from)) {
                (true, true) => (3, address),
                (false, true) if leaves => (2, !address.wrapping_sub(instruction(head).ip())),
                (true, false) => (1, address),
                _ => return !leaves,
            };
            let best = names.entry(id).or_default();
            *best = (rank, from).max(*best);
            false
        });
        for (id, (_, name)) in names {
            self.loops[id as usize].1 = Some(SiteId(name as u32));
        }
    }
}

/// The steps that control can take within a function. `in_order` has all sites by address.
fn edges(subject: &Subject, in_order: &[usize]) -> Vec<(usize, usize)> {
    let program = subject.program;
    let sites = subject.trace.code().sites();
    let transfers = Transfers::new(subject.trace, program);
    let place = |site: usize| (sites[site].module, sites[site].address);
    let at: FxHashMap<_, _> = in_order.iter().rev().map(|&site| (place(site), site)).collect();
    let is_entry = |site: usize| transfers.is_entry(SiteId(site as u32));
    let mut edges = Vec::new();
    let mut is_reached = vec![false; sites.len()];
    for (id, instruction) in program.instructions() {
        use FlowControl::*;
        let find = |address| at.get(&(sites[id.index()].module, address)).copied();
        let flow = instruction.flow_control();
        let goes_on = !matches!(flow, UnconditionalBranch | IndirectBranch | Return | Exception);
        let next = program.next(id).map(SiteId::index).or_else(|| find(instruction.next_ip()));
        let jumps = matches!(flow, UnconditionalBranch | ConditionalBranch);
        let is_local = |&to: &usize| transfers.of(id) == Transfer::None || !is_entry(to);
        let target = jumps.then(|| find(instruction.near_branch_target())).flatten();
        // A call that never returns may be the last thing in its function.
        let next = next.filter(|&next| goes_on && !is_entry(next));
        for to in next.into_iter().chain(target.filter(is_local)) {
            edges.push((id.index(), to));
            is_reached[to] = true;
        }
    }
    // Code that nothing leads to is taken for a case of the indirect jump before it. Compilers put
    // a loop's last case at its top, so it also belongs to the one after it, if that is nearer.
    let is_switch = |&site: &usize| {
        let id = SiteId(site as u32);
        transfers.of(id) == Transfer::Jump && program.instruction(id).is_jmp_near_indirect()
    };
    for function in in_order.chunk_by(|&a, &b| place(a).0 == place(b).0 && !is_entry(b)) {
        let jumps: Vec<_> = function.iter().copied().filter(is_switch).collect();
        for &site in function.iter().filter(|&&site| !is_reached[site] && !is_entry(site)) {
            let (before, after) =
                jumps.split_at(jumps.partition_point(|&j| place(j) < place(site)));
            let distance = |&jump: &usize| place(jump).1.abs_diff(place(site).1);
            let is_nearer =
                |jump: &&usize| before.last().is_none_or(|b| distance(jump) < distance(b));
            let sources = before.last().into_iter().chain(after.first().filter(is_nearer));
            edges.extend(sources.map(|&jump| (jump, site)));
        }
    }
    edges
}
