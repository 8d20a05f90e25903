//! Where the bytes were that are older than a tagging.

use rewake_formats::trace::{SpaceId, ThreadId};

use super::{
    flow::FILE,
    tags::{Heirloom, Tag},
};

/// Memory is tagged in pages of this size. Small ones waste less on scattered accesses.
pub const PAGE: usize = 1024;
/// The bytes of a word are put in doubt together.
pub const WORD: usize = 8;

/// The value of a byte, or [`UNSEEN`].
pub type Seen = u16;
pub const UNSEEN: Seen = 0x100;

/// The tags of a thread's registers.
pub type File = [Tag; FILE];

/// One of a thread's register files. Those that are put aside count from the latest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Bank {
    Live,
    /// By a signal.
    Interrupted(u8),
    /// By `xsave`.
    Saved(u8),
}

/// A byte at some moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Place {
    Register {
        thread: ThreadId,
        bank: Bank,
        at: u16,
    },
    Memory {
        space: SpaceId,
        address: u64,
        /// What later loads found in its aligned word.
        found: [Seen; WORD],
    },
}

enum Source {
    File(ThreadId, Bank),
    /// With what the first load of each byte found.
    Page {
        space: SpaceId,
        start: u64,
        found: Box<[Seen; PAGE]>,
    },
}

/// The register files and pages that one tagging has inherited.
#[derive(Default)]
pub struct Heritage(Vec<Source>);

impl Heritage {
    fn add(&mut self, source: Source) -> impl Fn(usize) -> Tag + use<> {
        self.0.push(source);
        let source = self.0.len() - 1;
        move |offset| Tag::inherited(Heirloom { source, offset })
    }

    pub fn file(&mut self, thread: ThreadId, bank: Bank) -> Box<File> {
        Box::new(std::array::from_fn(self.add(Source::File(thread, bank))))
    }

    /// The tag at each offset of the page that starts at an address.
    pub fn page(&mut self, space: SpaceId, start: u64) -> impl Fn(usize) -> Tag + use<> {
        self.add(Source::Page { space, start, found: Box::new([UNSEEN; PAGE]) })
    }

    /// Notes what the first load of a byte found.
    #[inline]
    pub fn see(&mut self, heirloom: Heirloom, value: u8) {
        if let Source::Page { found, .. } = &mut self.0[heirloom.source] {
            found[heirloom.offset] = value.into();
        }
    }

    pub fn place(&self, Heirloom { source, offset }: Heirloom) -> Place {
        match self.0[source] {
            Source::File(thread, bank) => Place::Register { thread, bank, at: offset as u16 },
            Source::Page { space, start, ref found } => Place::Memory {
                space,
                address: start.wrapping_add(offset as u64),
                found: found.as_chunks().0[offset / WORD],
            },
        }
    }

    /// Whether a tag is the one that a byte of memory had when the tagging began.
    pub fn is_at(&self, tag: Tag, own_space: SpaceId, own_address: u64) -> bool {
        let heirloom = tag.heirloom().filter(|_| tag.awaits_store());
        matches!(
            heirloom.map(|heirloom| self.place(heirloom)),
            Some(Place::Memory { space, address, .. }) if (space, address) == (own_space, own_address)
        )
    }
}
