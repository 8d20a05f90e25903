//! What an analysis sees of a run.

use rewake_formats::trace::{AccessKind, SiteId};
use rewake_replay::events::{self, Program};

/// One instruction of the program. It is the same in all threads of a trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Site(pub(super) SiteId);

impl Site {
    /// Its `site_id` in the result tables. Ids count up from 0.
    pub fn id(self) -> usize {
        self.0.index()
    }
}

/// A stretch of one thread's run.
#[derive(Clone, Copy)]
pub struct Batch<'a> {
    pub(super) batch: &'a events::Batch,
    pub(super) program: &'a Program,
    pub(super) has_values: bool,
}

impl<'a> Batch<'a> {
    /// The thread's number in the trace.
    pub fn thread(self) -> usize {
        self.batch.thread.index()
    }

    /// The instructions that retired, in order. A `rep` instruction comes once.
    pub fn instructions(self) -> impl Iterator<Item = Site> + 'a {
        self.batch.blocks.iter().flat_map(move |&block| self.program.sites(block)).map(Site)
    }

    /// The accesses, in order.
    pub fn accesses(self) -> impl ExactSizeIterator<Item = Access<'a>> {
        self.batch.accesses.iter().map(move |access| Access { batch: self, access })
    }
}

/// One access to memory. A read-modify-write is one access, and so is each element of a string.
#[derive(Clone, Copy)]
pub struct Access<'a> {
    pub(super) batch: Batch<'a>,
    pub(super) access: &'a events::Access,
}

impl Access<'_> {
    /// The instruction that made it.
    pub fn site(self) -> Site {
        Site(self.access.site)
    }

    /// Its thread's number in the trace.
    pub fn thread(self) -> usize {
        self.batch.thread()
    }

    /// The number of its address space. Equal addresses in different ones are unrelated.
    pub fn space(self) -> usize {
        self.batch.batch.space.index()
    }

    /// Its first address.
    pub fn address(self) -> u64 {
        self.access.address
    }

    /// Its size in bytes.
    pub fn size(self) -> usize {
        self.access.size.into()
    }

    /// Whether it is a load or a read-modify-write.
    pub fn reads(self) -> bool {
        self.access.kind != AccessKind::Store
    }

    /// Whether it is a store or a read-modify-write.
    pub fn writes(self) -> bool {
        self.access.kind.writes()
    }

    /// The bytes that memory held before it. There are none if the trace holds only addresses.
    pub fn before(self) -> impl Iterator<Item = u8> {
        self.bytes(self.access.old)
    }

    /// The bytes that memory held after it.
    pub fn after(self) -> impl Iterator<Item = u8> {
        self.bytes(self.access.value)
    }

    fn bytes(self, kept: u64) -> impl Iterator<Item = u8> {
        (0..if self.batch.has_values { self.size() } else { 0 }).map(move |index| {
            match self.size() {
                ..=events::Access::NARROW => kept.to_le_bytes()[index],
                _ => self.batch.batch.wide[kept as usize + index],
            }
        })
    }
}
