//! What a worker tells the owner of a tree.

use rewake_formats::trace::{SiteId, SpaceId, ThreadId};
use serde::{Deserialize, Serialize};

use crate::{
    coherence::Change,
    engine::{Edges, Keys},
    events::ObjectKey,
};

#[derive(Default, Serialize, Deserialize)]
pub struct Log {
    pub references: Vec<Reference>,
    /// One for each reference that is [`Outcome::Absent`].
    pub fills: Vec<Fill>,
    /// Each with the number of references before it.
    pub notes: Vec<(usize, Note)>,
}

/// One that may miss the first level, or that concerns other threads.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Reference {
    pub line: u64,
    pub site: SiteId,
    pub object: ObjectKey,
    pub thread: ThreadId,
    pub outcome: Outcome,
    /// Whether it writes a line that other threads may have.
    pub takes: bool,
    /// Whether the line is in memory that processes share.
    pub is_shared: bool,
}

/// What a worker's part of the first level makes of a reference.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    Hit,
    Capacity,
    Conflict,
    /// The line is new to it, or was taken from it. Only the owner can tell more.
    Absent,
}

/// How many lines a worker's part has in one set, and in the twin. Older lines must make room for them.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Fill {
    pub set: u16,
    pub twin: u64,
}

#[derive(Serialize, Deserialize)]
pub enum Note {
    Change(Change),
    Window {
        space: SpaceId,
        after_gap: bool,
    },
    /// Accesses are left out here.
    Skimmed,
    /// The worker's part of a thread's first level ends with these lines, oldest first.
    Held(ThreadId, Vec<Held>),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Held {
    pub line: u64,
    pub in_set: bool,
    pub in_twin: bool,
}

impl Log {
    pub fn note(&mut self, note: Note) {
        self.notes.push((self.references.len(), note));
    }
}

impl Edges for Log {
    fn size(&self) -> usize {
        let held = self.notes.iter().map(|(_, note)| match note {
            Note::Held(_, lines) => size_of_val(&lines[..]),
            _ => 0,
        });
        size_of_val(&self.references[..])
            + size_of_val(&self.fills[..])
            + size_of_val(&self.notes[..])
            + held.sum::<usize>()
    }

    fn translate(&mut self, keys: &Keys) {
        for reference in &mut self.references {
            reference.object = keys.object(reference.object);
        }
    }
}
