//! The tags of one thread's registers, and the objects that they were loaded from.

use std::collections::VecDeque;

use rewake_formats::trace::ThreadId;

use super::{
    flow::{FILE, register_start},
    heritage::{Bank, File, Heritage, WORD},
    tags::Tag,
};
use crate::events::ObjectKey;

/// How deep signal handlers and saved registers are remembered. `longjmp` leaves entries behind, so the
/// oldest must go.
const DEPTH: usize = 16;

/// Where a value was last loaded from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Holder {
    Object(ObjectKey),
    /// It has been in registers since before the tagging.
    Earlier,
}

impl Holder {
    pub const NONE: Self = Self::Object(ObjectKey::NONE);
}

#[derive(Clone)]
pub struct Registers {
    pub file: Box<File>,
    /// By word of the file: what it was last loaded from, and the tag that it got. It holds something
    /// else by now if its tag differs.
    pub loaded: Box<[(Holder, Tag); FILE / WORD]>,
    pub interrupted: Shelf,
    pub saved: Shelf,
}

impl Registers {
    /// Registers that all have one tag.
    pub fn new(tag: Tag) -> Self {
        Self::of(Box::new([tag; FILE]), Holder::NONE, None)
    }

    /// A thread's registers at the start of a tagging.
    pub fn inherited(thread: ThreadId, heritage: &mut Heritage) -> Self {
        Self::of(heritage.file(thread, Bank::Live), Holder::Earlier, Some(thread))
    }

    fn of(file: Box<File>, holder: Holder, heir_of: Option<ThreadId>) -> Self {
        let shelf = |bank| Shelf { files: VecDeque::new(), heir_of, bank, taken: 0 };
        Self {
            loaded: Box::new(std::array::from_fn(|word| (holder, file[word * WORD]))),
            file,
            interrupted: shelf(Bank::Interrupted),
            saved: shelf(Bank::Saved),
        }
    }

    /// What the register that has a place in the file was loaded from.
    pub fn holder(&self, at: usize) -> Holder {
        let start = register_start(at);
        let (holder, tag) = self.loaded[start / WORD];
        if tag == self.file[start] { holder } else { Holder::NONE }
    }

    pub fn tag(&self, bank: Bank, at: usize, heritage: &mut Heritage) -> Tag {
        let file = match bank {
            Bank::Live => return self.file[at],
            Bank::Interrupted(depth) => self.interrupted.get(depth.into(), heritage),
            Bank::Saved(depth) => self.saved.get(depth.into(), heritage),
        };
        file.map_or(Tag::UNKNOWN, |file| file[at])
    }
}

/// A stack of register files that are put aside. Below its own lie those from before the tagging.
#[derive(Clone)]
pub struct Shelf {
    files: VecDeque<Box<File>>,
    heir_of: Option<ThreadId>,
    bank: fn(u8) -> Bank,
    /// How many inherited ones are gone.
    taken: usize,
}

impl Shelf {
    pub fn push(&mut self, file: Box<File>) {
        if self.files.len() == DEPTH {
            self.files.pop_front();
        }
        self.files.push_back(file);
    }

    pub fn pop(&mut self, heritage: &mut Heritage) -> Option<Box<File>> {
        self.files.pop_back().or_else(|| {
            let file = self.get(0, heritage);
            self.taken += 1;
            file
        })
    }

    fn get(&self, depth: usize, heritage: &mut Heritage) -> Option<Box<File>> {
        let Some(below) = depth.checked_sub(self.files.len()) else {
            return self.files.iter().nth_back(depth).cloned();
        };
        let depth = self.taken + below;
        let thread = self.heir_of.filter(|_| depth < DEPTH)?;
        Some(heritage.file(thread, (self.bank)(depth as u8)))
    }
}
