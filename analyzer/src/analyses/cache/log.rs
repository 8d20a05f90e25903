//! What a worker tells the parts of a tree.
//!
//! It writes one log for each part. They are sent together, as a *round*, and each entry has its place
//! in the order of the whole round.

use std::mem;

use rewake_formats::trace::{SiteId, SpaceId, ThreadId};
use serde::{Deserialize, Serialize};

use super::plan::Tree;
use crate::{coherence::Change, engine::Keys, events::ObjectKey};

/// The most entries of a round, so that its owners find it in the cache.
pub const ROUND: usize = if cfg!(test) { 1 << 7 } else { 1 << 15 };
/// How many of a log's sources can be found again.
const RECENT: usize = 256;

#[derive(Default, Serialize, Deserialize)]
pub struct Log {
    /// The entries of its round.
    pub round: u16,
    /// In the order of their first references.
    pub sources: Vec<Source>,
    pub references: Vec<Reference>,
    /// For each reference that is in doubt: how many lines the worker's twin has after it.
    pub twin_fills: Vec<u64>,
    /// Each with its place in the round.
    pub notes: Vec<(u16, Note)>,
}

/// What many references have in common.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Source {
    /// That of the first one.
    pub line: u64,
    pub site: SiteId,
    pub object: ObjectKey,
    pub thread: ThreadId,
    /// Whether they write lines that other threads may have.
    pub takes: bool,
}

/// One that may miss the first level, or that concerns other threads.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Reference {
    /// Its line, counted from that of its source.
    pub offset: i32,
    /// Its place in the round.
    pub order: u16,
    /// An index into [`Log::sources`].
    pub source: u16,
    pub outcome: Outcome,
}

/// What a worker's first level, which has only the lines that it saw, makes of a reference.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Outcome {
    Hit,
    Capacity,
    Conflict,
    /// The line is new to it, or was taken from it. Only the owner can tell more.
    Absent {
        /// How many lines the set has now. Older ones must make room for them.
        set_fill: u16,
        /// Whether the whole twin may still have older lines.
        is_in_doubt: bool,
    },
    /// It is no reference, but a line that the worker has at its end. The oldest comes first.
    Held {
        in_set: bool,
        in_twin: bool,
    },
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Note {
    /// The worker sees the first access of a thread.
    Thread(ThreadId),
    Change(Change),
    Window {
        space: SpaceId,
        after_gap: bool,
    },
    /// Accesses are left out here.
    Skimmed,
}

impl Log {
    pub fn size(&self) -> usize {
        size_of::<Self>()
            + bytes(&self.sources)
            + bytes(&self.references)
            + bytes(&self.twin_fills)
            + bytes(&self.notes)
    }

    pub fn translate(&mut self, keys: &Keys) {
        self.sources.iter_mut().for_each(|source| source.object = keys.object(source.object));
    }
}

/// What a vector has allocated.
pub fn bytes<T>(items: &Vec<T>) -> usize {
    items.capacity() * size_of::<T>()
}

/// Takes a vector, and leaves one that has room for a few more items than that had.
pub fn renew<T>(items: &mut Vec<T>) -> Vec<T> {
    mem::replace(items, Vec::with_capacity(items.len() + items.len() / 8))
}

/// Writes the rounds of one tree.
pub struct Writer {
    /// By part.
    drafts: Vec<Draft>,
    first_owner: usize,
    /// The entries of this round so far.
    length: u16,
    /// The logs of earlier rounds, with their owners.
    pub sealed: Vec<(usize, Log)>,
}

struct Draft {
    log: Log,
    /// Guesses at the indices of sources, by hash.
    recent: [u16; RECENT],
}

impl Writer {
    pub fn new(tree: &Tree) -> Self {
        let draft = |_| Draft { log: Log::default(), recent: [0; RECENT] };
        let drafts = tree.parts.clone().map(draft).collect();
        Self { drafts, first_owner: tree.parts.start, length: 0, sealed: Vec::new() }
    }

    /// Adds a reference to the line that `source` names.
    #[inline(always)]
    pub fn push(&mut self, source: Source, outcome: Outcome) {
        let order = self.length;
        let draft = self.draft(source.line);
        let (index, offset) = draft.place(source);
        draft.log.references.push(Reference { offset, order, source: index, outcome });
        self.advance();
    }

    /// Adds what belongs to the next reference, which is in doubt.
    pub fn push_twin_fill(&mut self, line: u64, fill: u64) {
        self.draft(line).log.twin_fills.push(fill);
    }

    /// Tells all parts.
    pub fn note(&mut self, note: Note) {
        self.drafts.iter_mut().for_each(|draft| draft.log.notes.push((self.length, note.clone())));
        self.advance();
    }

    /// Ends the round, unless it is empty.
    #[cold]
    pub fn seal(&mut self) {
        if self.length == 0 {
            return;
        }
        let round = mem::take(&mut self.length);
        for (owner, Draft { log, .. }) in (self.first_owner..).zip(&mut self.drafts) {
            let references = renew(&mut log.references);
            let next = Log { references: mem::take(&mut log.references), ..Log::default() };
            self.sealed.push((owner, Log { round, references, ..mem::replace(log, next) }));
        }
    }

    #[inline(always)]
    fn draft(&mut self, line: u64) -> &mut Draft {
        let part = line as usize & (self.drafts.len() - 1);
        &mut self.drafts[part]
    }

    #[inline(always)]
    fn advance(&mut self) {
        self.length += 1;
        if usize::from(self.length) == ROUND {
            self.seal();
        }
    }
}

impl Draft {
    /// The index of a source that differs at most in its line, and how far that is.
    #[inline(always)]
    fn place(&mut self, source: Source) -> (u16, i32) {
        let others = source.object.0 ^ source.thread.0 << 12 ^ u32::from(source.takes) << 24;
        let slot = (others.wrapping_mul(0x9e37_79b9) >> 24).wrapping_add(source.site.0);
        let index = &mut self.recent[slot as usize % RECENT];
        if let Some(&known) = self.log.sources.get(usize::from(*index))
            && (Source { line: known.line, ..source }) == known
            && let Ok(offset) = i32::try_from(source.line.wrapping_sub(known.line) as i64)
        {
            return (*index, offset);
        }
        *index = self.log.sources.len() as u16;
        self.log.sources.push(source);
        (*index, 0)
    }
}
