//! What a worker leaves to the owners of the stacks.
//!
//! A worker starts with empty stacks. All that it touches lies above all that it has not, and so do
//! the holes that it makes. So a reuse within a slice has its true distance, and only first touches
//! are open. An owner looks those up in what the earlier slices left, and then puts the worker's stack
//! on top (PARDA, after Niu et al.). A private stack needs two more things: each line's first write,
//! and each miss that finds no hole of the slice, since that fills an older one.

use std::ops::Range;

use rewake_formats::trace::{SiteId, SpaceId, ThreadId, Trace};
use serde::{Deserialize, Serialize};

use super::{lines::Page, rounds::Census};
use crate::{
    engine::{self, Keys, Outbox},
    events::{ObjectKey, Region},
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
    /// What the indices of pages and regions stand for.
    pub pages: Vec<Page>,
    pub regions: Vec<Region>,
    pub arrivals: Vec<Arrival>,
    /// What goes on top afterwards: of a thread's stack, or of the concurrent one.
    pub held: Vec<(Option<ThreadId>, Held)>,
}

/// Something that bears on what earlier slices left.
#[derive(Clone, Serialize, Deserialize)]
pub enum Arrival {
    Touch(FirstTouch),
    /// A thread fetches a line again that it lost within the slice, and has no hole for it there.
    Refill(ThreadId),
    /// The first write to a line. Its writer has touched it, so it is lost to all that have not.
    Write(u32),
    /// Lines are unmapped.
    Forget(SpaceId, Range<u64>),
    /// Lines that processes share were open to a gap, so that their next touches are first ones.
    Discard(Range<u64>),
    Window {
        space: SpaceId,
        after_gap: bool,
    },
    SpaceEnd(SpaceId),
    ThreadEnd(ThreadId),
    /// Accesses were left out, so that no line is known to be new.
    Skim,
}

/// A thread's first reference to a line.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct FirstTouch {
    pub line: u32,
    pub thread: ThreadId,
    pub site: SiteId,
    pub object: ObjectKey,
    pub region: u32,
    /// Whether no other thread came before it.
    pub is_first_of_all: bool,
    /// Whether the thread's stack had a hole from within the slice.
    pub fills_hole: bool,
    pub is_shared: bool,
}

/// The contents of a stack.
#[derive(Clone, Serialize, Deserialize)]
pub struct Held {
    /// From the bottom up.
    pub layers: Vec<Layer>,
    /// The lines that it has lost to other threads.
    pub invalidated: Vec<u32>,
}

/// One entry of a stack.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Layer {
    /// In a thread's stack a hole, and in the concurrent one a line of a space that has ended.
    Blank,
    Line(u32),
    /// A line that was unmapped since its last touch.
    Forgotten(u32),
}

impl Handover {
    /// Sends each owner its part.
    pub fn send(mut self, private_owners: usize, outbox: &mut Outbox<Edges>) {
        if private_owners > 0 {
            for (owner, part) in (FIRST_PRIVATE_OWNER..).zip(self.private_parts(private_owners)) {
                outbox.extend((!part.arrivals.is_empty()).then_some((owner, Edges::Stacks(part))));
            }
            self.arrivals.retain(|arrival| match arrival {
                Arrival::Touch(touch) => touch.is_first_of_all,
                Arrival::Refill(_) | Arrival::Write(_) | Arrival::ThreadEnd(_) => false,
                _ => true,
            });
            self.arrivals.shrink_to_fit();
        }
        outbox
            .extend((!self.arrivals.is_empty()).then_some((CONCURRENT_OWNER, Edges::Stacks(self))));
    }

    fn private_parts(&mut self, count: usize) -> Vec<Self> {
        let empty = |_| Self {
            pages: self.pages.clone(),
            regions: self.regions.clone(),
            arrivals: Vec::new(),
            held: Vec::new(),
        };
        let mut parts = Vec::from_iter((0..count).map(empty));
        let owner = |thread: ThreadId| (thread.0 % count as u32) as usize;
        for arrival in &self.arrivals {
            match *arrival {
                Arrival::Touch(FirstTouch { thread, .. })
                | Arrival::Refill(thread)
                | Arrival::ThreadEnd(thread) => parts[owner(thread)].arrivals.push(arrival.clone()),
                _ => parts.iter_mut().for_each(|part| part.arrivals.push(arrival.clone())),
            }
        }
        for (thread, held) in std::mem::take(&mut self.held) {
            let part = thread.map_or(&mut *self, |thread| &mut parts[owner(thread)]);
            part.held.push((thread, held));
        }
        parts
    }
}

impl engine::Edges for Edges {
    fn size(&self) -> usize {
        match self {
            Self::Census(census) => census.size(),
            Self::Stacks(Handover { pages, arrivals, held, .. }) => {
                let held = held.iter().map(|(_, held)| {
                    size_of_val(&held.layers[..]) + size_of_val(&held.invalidated[..])
                });
                size_of_val(&pages[..]) + size_of_val(&arrivals[..]) + held.sum::<usize>()
            }
        }
    }

    fn translate(&mut self, keys: &Keys) {
        let Self::Stacks(handover) = self else { return };
        for arrival in &mut handover.arrivals {
            if let Arrival::Touch(touch) = arrival {
                touch.object = keys.object(touch.object);
            }
        }
    }
}
