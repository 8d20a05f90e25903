//! State for the parts of an address space that a program touches.

use std::ops::Range;

use rustc_hash::FxHashMap;

const RECENT: usize = 512;
/// No page has this number, since numbers are shifted addresses.
const NO_PAGE: u64 = u64::MAX;
/// In place of a page's index: the cache also remembers that there is none.
const ABSENT: usize = usize::MAX;

/// Pages of state by page number, with a direct-mapped cache in front of the hash table.
#[derive(Clone)]
pub struct Shadow<P> {
    recent: Box<[(u64, usize); RECENT]>,
    index: FxHashMap<u64, usize>,
    pages: Vec<(u64, Box<P>)>,
}

impl<P> Default for Shadow<P> {
    fn default() -> Self {
        let recent = Box::new([(NO_PAGE, 0); RECENT]);
        Self { recent, index: FxHashMap::default(), pages: Vec::new() }
    }
}

impl<P> Shadow<P> {
    /// A page, which `new` makes if there is none yet.
    #[inline]
    pub fn page(&mut self, number: u64, new: impl FnOnce() -> P) -> &mut P {
        let (cached, mut at) = self.recent[slot(number)];
        if cached != number {
            at = self.find(number);
        }
        if at == ABSENT {
            at = self.add(number, new);
        }
        &mut self.pages[at].1
    }

    /// A page, if there is one.
    #[inline]
    pub fn existing(&mut self, number: u64) -> Option<&mut P> {
        let (cached, at) = self.recent[slot(number)];
        let at = if cached == number { at } else { self.find(number) };
        self.pages.get_mut(at).map(|page| &mut *page.1)
    }

    /// The numbers of the pages in a range. The cost does not grow with a huge, empty range.
    pub fn numbers_in(&self, range: Range<u64>) -> Vec<u64> {
        if range.end.saturating_sub(range.start) <= self.pages.len() as u64 {
            range.filter(|number| self.index.contains_key(number)).collect()
        } else {
            self.pages.iter().map(|page| page.0).filter(|number| range.contains(number)).collect()
        }
    }

    /// Drops the pages in a range.
    pub fn remove(&mut self, range: Range<u64>) {
        for number in self.numbers_in(range) {
            let Some(at) = self.index.remove(&number) else { continue };
            self.pages.swap_remove(at);
            self.recent[slot(number)].0 = NO_PAGE;
            if let Some(&(moved, _)) = self.pages.get(at) {
                self.index.insert(moved, at);
                self.recent[slot(moved)].0 = NO_PAGE;
            }
        }
    }

    #[inline(never)]
    fn find(&mut self, number: u64) -> usize {
        let at = self.index.get(&number).copied().unwrap_or(ABSENT);
        self.recent[slot(number)] = (number, at);
        at
    }

    #[cold]
    #[inline(never)]
    fn add(&mut self, number: u64, new: impl FnOnce() -> P) -> usize {
        self.index.insert(number, self.pages.len());
        self.recent[slot(number)] = (number, self.pages.len());
        self.pages.push((number, Box::new(new())));
        self.pages.len() - 1
    }
}

/// Arrays a large power of two apart are often walked together, so higher bits are folded in.
#[inline]
fn slot(number: u64) -> usize {
    (number ^ (number >> RECENT.ilog2())) as usize % RECENT
}
