//! One thread's ids for the lines that it has touched.

use std::{num::NonZeroUsize, ops::Range};

use crate::maps::pages::{Inline, SmallPages};

/// How many neighbouring lines get their ids together.
pub const GROUP: usize = 64;

/// The numbers of all groups.
pub(super) const ALL: Range<u64> = 0..u64::MAX;

/// Where a thread's group is in the directory.
#[derive(Clone, Copy)]
pub struct Link {
    pub group: usize,
    pub seat: usize,
}

/// The ids of a group's lines. It keeps the one after the last, since that is never zero.
#[derive(Clone, Copy)]
struct Ids(NonZeroUsize);

impl Ids {
    fn new(index: usize) -> Self {
        Self(NonZeroUsize::new((index + 1) * GROUP).expect("a group has lines"))
    }

    /// Into [`View::links`].
    fn index(self) -> usize {
        self.0.get() / GROUP - 1
    }

    #[inline(always)]
    fn of(self, line: u64) -> usize {
        self.0.get() - GROUP + line as usize % GROUP
    }
}

#[derive(Default)]
pub struct View {
    /// By the groups' numbers.
    ids: SmallPages<Ids>,
    links: Vec<Link>,
    free: Vec<usize>,
}

impl View {
    /// A line's local id, if it is at hand without hashing.
    #[inline(always)]
    pub fn recall(&self, line: u64) -> Option<usize> {
        Some(self.ids.peek_recent(line / GROUP as u64)?.of(line))
    }

    /// The global id of a line, given its local one.
    #[inline]
    pub fn global(&self, local: usize) -> usize {
        self.link(local).group * GROUP + local % GROUP
    }

    /// The number and local id of each line that has one.
    pub fn lines(&self) -> impl Iterator<Item = (u64, usize)> {
        self.ids.iter(ALL).flat_map(|(number, ids)| lines_of(number, ids.index()))
    }

    #[inline]
    pub(super) fn find(&mut self, line: u64) -> Option<usize> {
        Some(self.ids.get(line / GROUP as u64)?.of(line))
    }

    #[inline]
    pub(super) fn link(&self, local: usize) -> Link {
        self.links[local / GROUP]
    }

    pub(super) fn links(&self) -> impl Iterator<Item = Link> {
        self.ids.iter(ALL).map(|(_, ids)| self.links[ids.index()])
    }

    /// Gives out ids for a group, and returns the first.
    pub(super) fn add(&mut self, number: u64, link: Link) -> usize {
        let at = self.free.pop().unwrap_or(self.links.len());
        self.links.resize(self.links.len().max(at + 1), link);
        self.links[at] = link;
        self.ids.put(number, Inline(Ids::new(at)));
        at * GROUP
    }

    pub(super) fn remove(&mut self, number: u64) {
        self.free.extend(self.ids.take(number).map(|ids| ids.index()));
    }
}

/// The numbers and ids of a group's lines, given its own number and index.
pub(super) fn lines_of(number: u64, index: usize) -> impl Iterator<Item = (u64, usize)> {
    (0..GROUP).map(move |at| (number * GROUP as u64 + at as u64, index * GROUP + at))
}
