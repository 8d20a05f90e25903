//! Remembers a number for each site under each key, such as a context or an object.

use rewake_formats::trace::SiteId;
use rustc_hash::FxHashMap;

/// The cache starts small, since each thread may have one.
const RECENT: (usize, usize) = (1 << 11, 1 << 17);
/// It doubles when it has missed this often for each of its entries.
const PATIENCE: usize = 16;

/// Every access asks, so a direct-mapped cache stands before the hash table. That has a [`Row`] for
/// `WIDTH` neighbouring sites, so that a run of new code misses once.
pub struct Memo<const WIDTH: usize = 1> {
    /// A key and a site as one word, and their number.
    recent: Vec<Entry>,
    misses: usize,
    /// By the word of each row's first pair.
    all: FxHashMap<u64, Row<WIDTH>>,
}

/// The numbers of the sites from a multiple of `WIDTH` on.
#[derive(Clone, Copy)]
pub struct Row<const WIDTH: usize>([u32; WIDTH]);

impl<const WIDTH: usize> Default for Row<WIDTH> {
    fn default() -> Self {
        Self([Self::UNKNOWN; WIDTH])
    }
}

impl<const WIDTH: usize> Row<WIDTH> {
    const UNKNOWN: u32 = u32::MAX;

    /// The first site of the row that holds one.
    pub fn start(site: SiteId) -> SiteId {
        SiteId(site.0 - site.0 % WIDTH as u32)
    }

    /// The number of a site that has one.
    pub fn get(&self, site: SiteId) -> u32 {
        self.0[site.index() % WIDTH]
    }

    /// Gives a site a number, unless it has one.
    pub fn fill(&mut self, site: SiteId, make: impl FnOnce() -> u32) {
        if self.get(site) == Self::UNKNOWN {
            self.0[site.index() % WIDTH] = make();
        }
    }

    /// The row from `start` on in which each site has its own id.
    pub fn of_ids(start: SiteId) -> Self {
        Self(std::array::from_fn(|offset| start.0 + offset as u32))
    }
}

#[derive(Clone, Copy)]
#[repr(C, packed(4))]
struct Entry(u64, u32);

/// No site has the greatest id.
const FREE: Entry = Entry(u64::MAX, 0);

impl<const WIDTH: usize> Default for Memo<WIDTH> {
    fn default() -> Self {
        Self { recent: vec![FREE; RECENT.0], misses: 0, all: FxHashMap::default() }
    }
}

impl Memo {
    /// The number of a pair, which `ask` gives the first time.
    #[inline(always)]
    pub fn get(&mut self, key: u32, site: SiteId, ask: impl FnOnce() -> u32) -> u32 {
        self.get_in_row(key, site, || Row([ask()]))
    }
}

impl<const WIDTH: usize> Memo<WIDTH> {
    /// The bytes of what it knows.
    pub fn size(&self) -> usize {
        self.all.len() * size_of::<(u64, Row<WIDTH>)>()
    }

    /// The number of a pair. If that is new, `ask` gives its row, with all that is known of it.
    #[inline(always)]
    pub fn get_in_row(&mut self, key: u32, site: SiteId, ask: impl FnOnce() -> Row<WIDTH>) -> u32 {
        self.recall(key, site).unwrap_or_else(|| self.replace(key, site, ask))
    }

    /// The number of a pair, if it is at hand. A loop that needs nothing else has no call in it.
    #[inline(always)]
    pub fn recall(&self, key: u32, site: SiteId) -> Option<u32> {
        let (slot, pair) = self.place(key, site);
        let &Entry(known, number) = self.recent.get(slot)?;
        (known == pair).then_some(number)
    }

    /// A pair's slot, and the pair as one word. The sites of one loop stay neighbours.
    #[inline(always)]
    fn place(&self, key: u32, site: SiteId) -> (usize, u64) {
        let slot = (key.wrapping_mul(0x9e37_79b9) >> 15).wrapping_add(site.0) as usize;
        (slot & (self.recent.len() - 1), u64::from(key) << 32 | u64::from(site.0))
    }

    #[cold]
    #[inline(never)]
    fn replace(&mut self, key: u32, site: SiteId, ask: impl FnOnce() -> Row<WIDTH>) -> u32 {
        self.misses += 1;
        if self.misses > PATIENCE * self.recent.len() && self.recent.len() < RECENT.1 {
            self.recent = vec![FREE; 2 * self.recent.len()];
            self.misses = 0;
        }
        let (first_slot, first_pair) = self.place(key, Row::<WIDTH>::start(site));
        let offset = site.index() % WIDTH;
        let row = self.all.entry(first_pair).or_default();
        if row.0[offset] == Row::<WIDTH>::UNKNOWN {
            *row = ask();
        }
        let number = row.0[offset];
        let last = self.recent.len() - 1;
        // Later sites are likely to run next.
        for (at, &known) in row.0.iter().enumerate().skip(offset) {
            if known != Row::<WIDTH>::UNKNOWN {
                self.recent[(first_slot + at) & last] = Entry(first_pair + at as u64, known);
            }
        }
        number
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_pair_keeps_its_number_and_is_asked_for_at_most_once() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut rows = FxHashMap::<_, Row<16>>::default();
        let mut numbers = FxHashMap::default();
        let mut asked = rustc_hash::FxHashSet::default();
        let mut memos = [(); 2].map(|()| Memo::<16>::default());
        for _ in 0..200_000 {
            let key = random.u32(..40);
            let site = SiteId(random.u32(..500));
            let which = random.usize(..2);
            let next = numbers.len() as u32;
            let expected = *numbers.entry((key, site)).or_insert(next);
            let ask = || {
                assert!(asked.insert((which, key, site)));
                let row = rows.entry((key, Row::<16>::start(site))).or_default();
                row.fill(site, || next);
                *row
            };
            assert_eq!(memos[which].get_in_row(key, site, ask), expected);
            assert_eq!(memos[which].recall(key, site), Some(expected));
        }
        assert!(asked.len() < 2 * numbers.len(), "a row tells of its other sites");
    }
}
