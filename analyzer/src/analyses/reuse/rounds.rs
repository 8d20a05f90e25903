//! Finds where the threads of an address space meet, and how many of them work in between.

use std::{collections::BTreeSet, io};

use rewake_formats::trace::{SpaceId, ThreadId, Trace};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{edges::Edges, tallies::Profiles};
use crate::{engine::Owner, events::Region, maps::capacity_bytes};

/// In serial code, a thread counts as a core if it does this part of an even share of the work, and
/// more accesses for each thread than a loop that starts or joins them.
const LEAST_SHARE: u64 = 4;
const LEAST_ACCESSES: u64 = 100;

/// What a thread has done outside the runtimes.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Work {
    pub accesses: u64,
    /// Whether any was in a parallel part.
    pub is_parallel: bool,
}

/// Something that a thread does and that may end a round.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Occasion {
    Fork,
    /// It leaves a barrier.
    Barrier,
    /// It goes on after a join, and no other thread works.
    Join,
}

/// The time from one meeting of an address space's threads to the next.
#[derive(Default)]
pub struct Round {
    /// The threads that have worked in it.
    members: FxHashMap<ThreadId, Work>,
}

impl Round {
    pub fn add(&mut self, thread: ThreadId, work: Work) {
        let sum = self.members.entry(thread).or_default();
        sum.accesses += work.accesses;
        sum.is_parallel |= work.is_parallel;
    }

    pub fn is_ended_by(&self, thread: ThreadId, occasion: Occasion) -> bool {
        match occasion {
            Occasion::Fork => self.members.len() <= 1,
            Occasion::Barrier => self.members.contains_key(&thread),
            Occasion::Join => true,
        }
    }

    /// Starts the next round, and says how many cores this one had.
    pub fn end(&mut self) -> u64 {
        let all: u64 = self.members.values().map(|work| work.accesses).sum();
        let members = self.members.len().max(1) as u64;
        let least = (all / LEAST_SHARE / members).max(LEAST_ACCESSES * members);
        let cores = self.members.drain().filter(|(_, it)| it.is_parallel || it.accesses >= least);
        cores.count() as u64
    }
}

/// One entry in the history of rounds.
#[derive(Serialize, Deserialize)]
pub enum Note {
    Work(ThreadId, Work),
    Occasion(ThreadId, Occasion),
    /// A window opens, or the space ends.
    Break(SpaceId),
}

/// Who worked when and where in one slice. It goes to an owner, since rounds outlast slices, and since
/// an estimate must neither drop nor scale it.
#[derive(Default, Serialize, Deserialize)]
pub struct Census {
    pub notes: Vec<Note>,
    pub threads: BTreeSet<(Region, ThreadId)>,
    pub waiting_instructions: u64,
}

impl Census {
    pub fn size(&self) -> usize {
        capacity_bytes(&self.notes) + self.threads.len() * size_of::<(Region, ThreadId)>()
    }
}

/// Follows the rounds of the whole run.
pub struct CoreCounter<'a> {
    trace: &'a Trace,
    /// By space: its round, and the most cores that an earlier one had.
    spaces: Vec<(Round, u64)>,
    found: Profiles,
}

impl<'a> CoreCounter<'a> {
    pub fn new(trace: &'a Trace) -> Self {
        let spaces = (0..trace.space_count()).map(|_| (Round::default(), 0)).collect();
        Self { trace, spaces, found: Profiles::default() }
    }

    fn follow(&mut self, note: Note) {
        let space = match note {
            Note::Work(thread, _) | Note::Occasion(thread, _) => {
                self.trace.threads()[thread.index()].start.space
            }
            Note::Break(space) => space,
        };
        let (round, most) = &mut self.spaces[space.index()];
        match note {
            Note::Work(thread, work) => round.add(thread, work),
            Note::Occasion(thread, occasion) if !round.is_ended_by(thread, occasion) => {}
            Note::Occasion(..) | Note::Break(_) => *most = round.end().max(*most),
        }
    }
}

impl Owner<Profiles, Edges> for CoreCounter<'_> {
    fn join(&mut self, edges: Edges) -> io::Result<()> {
        if let Edges::Census(census) = edges {
            census.notes.into_iter().for_each(|note| self.follow(note));
            self.found.threads.extend(census.threads);
            self.found.waiting_instructions += census.waiting_instructions;
        }
        Ok(())
    }

    fn harvest(&mut self) -> Profiles {
        Profiles::default()
    }

    fn finish(mut self: Box<Self>) -> io::Result<Profiles> {
        for start in self.trace.threads().iter().map(|thread| &thread.start) {
            self.found.note_cores(start.process, self.spaces[start.space.index()].1);
        }
        Ok(self.found)
    }
}
