//! What a worker leaves to the owners of the stacks.
//!
//! A worker starts with empty stacks. All that it touches lies above all that it has not, and so do
//! the holes that it makes. So a reuse within a slice has its true distance, and only first touches
//! are open. An owner looks those up in what the earlier slices left, and then puts the worker's stack
//! on top (PARDA, after Niu et al.). A private stack needs two more things: each line's first write,
//! and each miss that finds no hole of the slice, since that fills an older one.

use bytemuck::{Pod, Zeroable};
use rewake_formats::trace::{SiteId, ThreadId, Trace};
use serde::{Deserialize, Serialize};

use super::{
    arrivals::{Arrival, Arrivals, Notice, Turn},
    lines::Page,
    rounds::Census,
};
use crate::{
    engine::{self, Keys, Outbox, in_bulk},
    events::{ObjectKey, Region},
    maps::capacity_bytes,
};

// The indices of the owners.
pub const CENSUS_OWNER: usize = 0;
const CONCURRENT_OWNER: usize = 1;
const FIRST_PRIVATE_OWNER: usize = 2;

/// Among how many owners the threads' stacks are divided. Each must hear of all first writes, so more
/// would gain little. With one thread, the concurrent stack serves both profiles.
pub fn private_owners(trace: &Trace) -> usize {
    match trace.threads().len() {
        1 => 0,
        threads => threads.min(4),
    }
}

#[derive(Serialize, Deserialize)]
pub enum Edges {
    Census(Census),
    Stacks(Handover),
}

/// What a worker did to one owner's stacks. Lines have the worker's indices.
#[derive(Serialize, Deserialize)]
pub struct Handover {
    pub legend: Legend,
    pub arrivals: Arrivals,
    /// What goes on top afterwards: of a thread's stack, or of the concurrent one.
    pub held: Vec<(Option<ThreadId>, Held)>,
}

/// What a worker's indices stand for.
#[derive(Clone, Serialize, Deserialize)]
pub struct Legend {
    pub pages: Vec<Page>,
    pub regions: Vec<Region>,
    pub rows: Vec<(SiteId, ObjectKey)>,
}

/// The contents of a stack.
#[derive(Clone, Serialize, Deserialize)]
pub struct Held {
    /// From the bottom up.
    #[serde(with = "in_bulk")]
    pub layers: Vec<Layer>,
    /// The lines that it has lost to other threads.
    pub invalidated: Vec<u32>,
}

/// One entry of a stack.
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Layer(u32);

impl Layer {
    /// In a thread's stack a hole, and in the concurrent one a line of a space that has ended.
    pub const BLANK: Self = Self(u32::MAX);

    /// A line, which may have been unmapped since its last touch.
    #[inline(always)]
    pub fn new(line: u32, is_forgotten: bool) -> Self {
        Self(line << 1 | u32::from(is_forgotten))
    }

    #[inline(always)]
    pub fn line(self) -> Option<u32> {
        (self != Self::BLANK).then_some(self.0 >> 1)
    }

    #[inline(always)]
    pub fn is_forgotten(self) -> bool {
        self.0 & 1 != 0
    }
}

impl Handover {
    /// Sends each owner its part.
    pub fn send(self, private_owners: usize, outbox: &mut Outbox<Edges>) {
        let Self { legend, arrivals, mut held } = self;
        let parts = match private_owners {
            0 => vec![arrivals],
            _ => divide(arrivals, private_owners),
        };
        for (owner, mut arrivals) in (CONCURRENT_OWNER..).zip(parts) {
            if arrivals.is_empty() {
                continue;
            }
            arrivals.shrink_to_fit();
            let owner_of = |thread| FIRST_PRIVATE_OWNER + private_part(thread, private_owners);
            let own =
                held.extract_if(.., |held| held.0.map_or(CONCURRENT_OWNER, owner_of) == owner);
            let part = Self { legend: legend.clone(), arrivals, held: own.collect() };
            outbox.push((owner, Edges::Stacks(part)));
        }
    }

    fn size(&self) -> usize {
        let Legend { pages, regions, rows } = &self.legend;
        let held = self
            .held
            .iter()
            .map(|(_, held)| capacity_bytes(&held.layers) + capacity_bytes(&held.invalidated));
        let legend = capacity_bytes(pages) + capacity_bytes(regions) + capacity_bytes(rows);
        legend + self.arrivals.size() + capacity_bytes(&self.held) + held.sum::<usize>()
    }
}

fn private_part(thread: ThreadId, private_owners: usize) -> usize {
    thread.index() % private_owners
}

/// The arrivals for the concurrent stack's owner, and then for each of the private ones.
#[inline(never)]
fn divide(arrivals: Arrivals, private_owners: usize) -> Vec<Arrivals> {
    let mut parts = Vec::from_iter((0..=private_owners).map(|_| Arrivals::default()));
    let (concurrent, private) = parts.split_first_mut().expect("there is one more");
    let mut turn = Turn { thread: ThreadId(0), region: 0 };
    let mut own = 0;
    for arrival in arrivals.iter() {
        match arrival {
            Arrival::Turn(next) => {
                turn = next;
                own = private_part(turn.thread, private_owners);
            }
            Arrival::Touch(touch) => {
                private[own].add(turn, arrival);
                if touch.is_first_of_all {
                    concurrent.add(turn, arrival);
                }
                if touch.is_first_write {
                    let others = private.iter_mut().enumerate().filter(|&(part, _)| part != own);
                    others.for_each(|(_, part)| part.add_write(touch.line));
                }
            }
            Arrival::Refill => private[own].add(turn, arrival),
            Arrival::Write(line) => private.iter_mut().for_each(|part| part.add_write(line)),
            Arrival::Notice(index) => match arrivals.notice(index) {
                &Notice::ThreadEnd(thread) => {
                    private[private_part(thread, private_owners)]
                        .add_notice(Notice::ThreadEnd(thread));
                }
                notice => {
                    concurrent.add_notice(notice.clone());
                    private.iter_mut().for_each(|part| part.add_notice(notice.clone()));
                }
            },
        }
    }
    parts
}

impl engine::Edges for Edges {
    fn size(&self) -> usize {
        match self {
            Self::Census(census) => census.size(),
            Self::Stacks(handover) => handover.size(),
        }
    }

    fn translate(&mut self, keys: &Keys) {
        let Self::Stacks(handover) = self else { return };
        for (_, object) in &mut handover.legend.rows {
            *object = keys.object(*object);
        }
    }
}
