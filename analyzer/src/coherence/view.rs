//! One thread's ids for the lines that it has touched.

use rustc_hash::FxHashMap;

/// How many neighbouring lines get their ids together.
pub const GROUP: usize = 64;

const RECENT: usize = 1024;
/// No group has this number, since numbers are shifted addresses.
const NO_GROUP: u64 = u64::MAX;

/// Where a thread's group is in the directory.
#[derive(Clone, Copy)]
pub struct Link {
    pub group: usize,
    pub seat: usize,
}

pub struct View {
    /// Some groups' numbers, and what makes the number of one of their lines a local id.
    recent: [u64; RECENT],
    offsets: [usize; RECENT],
    /// Indices into `links`, by the groups' numbers.
    index: FxHashMap<u64, usize>,
    links: Vec<Link>,
    free: Vec<usize>,
}

impl Default for View {
    fn default() -> Self {
        let (recent, offsets) = ([NO_GROUP; RECENT], [0; RECENT]);
        Self { recent, offsets, index: FxHashMap::default(), links: Vec::new(), free: Vec::new() }
    }
}

impl View {
    /// A line's local id, if it is at hand without hashing.
    #[inline]
    pub fn recall(&self, line: u64) -> Option<usize> {
        let number = line / GROUP as u64;
        let slot = slot(number);
        (self.recent[slot] == number).then(|| self.offsets[slot].wrapping_add(line as usize))
    }

    /// The global id of a line, given its local one.
    #[inline]
    pub fn global(&self, local: usize) -> usize {
        self.link(local).group * GROUP + local % GROUP
    }

    /// The number and local id of each line that has one.
    pub fn lines(&self) -> impl Iterator<Item = (u64, usize)> {
        self.index.iter().flat_map(|(&number, &at)| lines_of(number, at))
    }

    #[inline]
    pub(super) fn find(&mut self, line: u64) -> Option<usize> {
        self.recall(line).or_else(|| {
            let number = line / GROUP as u64;
            let first = self.index.get(&number)? * GROUP;
            self.recent[slot(number)] = number;
            self.offsets[slot(number)] = first.wrapping_sub(number as usize * GROUP);
            self.recall(line)
        })
    }

    #[inline]
    pub(super) fn link(&self, local: usize) -> Link {
        self.links[local / GROUP]
    }

    pub(super) fn links(&self) -> impl Iterator<Item = Link> {
        self.index.values().map(|&at| self.links[at])
    }

    /// Gives out ids for a group, and returns the first.
    pub(super) fn add(&mut self, number: u64, link: Link) -> usize {
        let at = self.free.pop().unwrap_or(self.links.len());
        self.links.resize(self.links.len().max(at + 1), link);
        self.links[at] = link;
        self.index.insert(number, at);
        at * GROUP
    }

    pub(super) fn remove(&mut self, number: u64) {
        self.free.extend(self.index.remove(&number));
        self.recent[slot(number)] = NO_GROUP;
    }
}

/// The numbers and ids of a group's lines, given its own number and index.
pub(super) fn lines_of(number: u64, index: usize) -> impl Iterator<Item = (u64, usize)> {
    (0..GROUP).map(move |at| (number * GROUP as u64 + at as u64, index * GROUP + at))
}

/// Arrays a large power of two apart are often walked together, so all bits are mixed in.
#[inline]
fn slot(number: u64) -> usize {
    ((number as u32).wrapping_mul(0x9e37_79b1) >> (32 - RECENT.ilog2())) as usize
}
