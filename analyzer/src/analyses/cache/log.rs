//! What a worker tells the parts of a tree.
//!
//! It writes one log for each part. They are sent together, as a *round*, and each entry has its place
//! in the order of the whole round.

use std::mem;

use bytemuck::{Pod, Zeroable};
use rewake_formats::trace::{SiteId, SpaceId, ThreadId};
use serde::{Deserialize, Serialize};

use super::plan::Tree;
use crate::{
    coherence::Change,
    engine::{Keys, in_bulk},
    events::ObjectKey,
    maps::capacity_bytes,
};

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
    #[serde(with = "in_bulk")]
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
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub struct Reference {
    /// Its line, counted from that of its source.
    pub offset: i32,
    /// Its place in the round.
    pub order: u16,
    /// An index into [`Log::sources`].
    pub source: u16,
    pub outcome: PackedOutcome,
}

/// What a worker's first level, which has only the lines that it saw, makes of a reference.
#[derive(Clone, Copy)]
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

/// An [`Outcome`] in two bytes: its kind, with its fields above that.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct PackedOutcome(u16);

impl PackedOutcome {
    const HIT: u16 = 0;
    const CAPACITY: u16 = 1;
    const CONFLICT: u16 = 2;
    const ABSENT: u16 = 3;
    const HELD: u16 = 4;
    const FLAG: u16 = 8;
    /// The bits from here on hold a number, which is at most that of a set's ways.
    const NUMBER: u16 = 16;

    #[inline(always)]
    fn new(outcome: Outcome) -> Self {
        let fields = |flag: bool, number: u16| u16::from(flag) * Self::FLAG + number * Self::NUMBER;
        Self(match outcome {
            Outcome::Hit => Self::HIT,
            Outcome::Capacity => Self::CAPACITY,
            Outcome::Conflict => Self::CONFLICT,
            Outcome::Absent { set_fill, is_in_doubt } => {
                Self::ABSENT + fields(is_in_doubt, set_fill)
            }
            Outcome::Held { in_set, in_twin } => Self::HELD + fields(in_set, in_twin.into()),
        })
    }

    #[inline(always)]
    pub fn unpack(self) -> Outcome {
        let flag = self.0 & Self::FLAG != 0;
        let number = self.0 / Self::NUMBER;
        match self.0 % Self::FLAG {
            Self::HIT => Outcome::Hit,
            Self::CAPACITY => Outcome::Capacity,
            Self::CONFLICT => Outcome::Conflict,
            Self::ABSENT => Outcome::Absent { set_fill: number, is_in_doubt: flag },
            _ => Outcome::Held { in_set: flag, in_twin: number != 0 },
        }
    }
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
            + capacity_bytes(&self.sources)
            + capacity_bytes(&self.references)
            + capacity_bytes(&self.twin_fills)
            + capacity_bytes(&self.notes)
    }

    pub fn translate(&mut self, keys: &Keys) {
        self.sources.iter_mut().for_each(|source| source.object = keys.object(source.object));
    }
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
        let outcome = PackedOutcome::new(outcome);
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
