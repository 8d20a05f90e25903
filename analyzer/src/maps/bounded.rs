//! Page maps that together keep to a number of bytes, and put the rest on disk.

use std::{collections::BTreeMap, io, mem, ops::Range};

use serde::{Serialize, de::DeserializeOwned};

use super::{mix, pages::Pages, pressure::Room, spill::Spill};

/// About what the tables take for each page.
const OVERHEAD: u64 = 64;
const EVERY_NUMBER: Range<u64> = 0..u64::MAX;

/// A page that can wait on disk.
pub trait Spillable: Serialize + DeserializeOwned {
    /// Its bytes, with those that it owns on the heap.
    fn size(&self) -> usize {
        size_of::<Self>()
    }
}

/// A page map for each key, such as a thread or a space. It is fastest while the key stays the same.
///
/// When the pages outgrow their room, an eighth of them go to disk. They are chosen at random, which
/// needs no note of each use. A working set that fits soon stays, and so does part of one that is swept
/// again and again, where evicting the oldest would keep nothing.
pub struct BoundedPages<K, P> {
    /// The last key. Its map is not among the others.
    key: Option<K>,
    current: Pages<P>,
    others: BTreeMap<K, Pages<P>>,
    spill: Spill<K>,
    /// At least the bytes in memory. They are counted anew before any page is evicted.
    used: u64,
    room: Room,
    /// The last random number.
    random: u64,
}

impl<K: Copy + Ord, P: Spillable> BoundedPages<K, P> {
    /// One that keeps about `room` bytes in memory at most, or as many as the machine allows.
    pub fn new(room: Option<u64>) -> Self {
        Self {
            key: None,
            current: Pages::default(),
            others: BTreeMap::new(),
            spill: Spill::default(),
            used: 0,
            room: Room::new(room),
            random: 0,
        }
    }

    #[inline(always)]
    pub fn get(&mut self, key: K, number: u64) -> io::Result<Option<&mut P>> {
        if self.resident(key).get(number).is_none() && !self.spill.is_empty() {
            self.fetch(key, number..number + 1, || None)?;
        }
        Ok(self.current.get(number))
    }

    /// A page, which `new` makes if there is none.
    #[inline(always)]
    pub fn get_or_insert_with(
        &mut self,
        key: K,
        number: u64,
        new: impl FnMut() -> Box<P>,
    ) -> io::Result<&mut P> {
        let pages = self.provide(key, number..number + 1, new)?;
        Ok(pages.get(number).expect("it has been provided"))
    }

    /// A key's pages in memory, which then include all of a short range. `new` makes those it lacks.
    #[inline(always)]
    pub fn provide(
        &mut self,
        key: K,
        numbers: Range<u64>,
        mut new: impl FnMut() -> Box<P>,
    ) -> io::Result<&mut Pages<P>> {
        let pages = self.resident(key);
        if numbers.end != numbers.start + 1 || pages.get(numbers.start).is_none() {
            self.fetch(key, numbers, || Some(new()))?;
        }
        Ok(&mut self.current)
    }

    /// Those of a key's pages that are in memory. No page may be put in there.
    #[inline(always)]
    pub fn resident(&mut self, key: K) -> &mut Pages<P> {
        if self.key != Some(key) {
            self.switch(key);
        }
        &mut self.current
    }

    /// Puts in a page, in place of any other with that number.
    pub fn put(&mut self, key: K, number: u64, page: Box<P>) -> io::Result<()> {
        self.make_room()?;
        self.spill.remove(key, number..number + 1);
        self.used += weight(&*page);
        self.resident(key).put(number, page);
        Ok(())
    }

    /// Notes that pages have grown by some bytes.
    #[inline(always)]
    pub fn grew(&mut self, bytes: u64) {
        self.used += bytes;
    }

    /// Visits a key's pages in a range, in no particular order. Those on disk stay there.
    pub fn visit(
        &mut self,
        key: K,
        numbers: Range<u64>,
        mut visit: impl FnMut(u64, &mut P),
    ) -> io::Result<()> {
        self.resident(key).visit(numbers.clone(), &mut visit);
        for number in self.spill.numbers(key, numbers) {
            let Some(mut page) = self.spill.take::<Box<P>>(key, number)? else { continue };
            visit(number, &mut page);
            self.spill.put(key, number, &page)?;
        }
        Ok(())
    }

    /// Takes out a key's pages in a range, one at a time and in no particular order.
    pub fn drain(
        &mut self,
        key: K,
        numbers: Range<u64>,
        mut take: impl FnMut(u64, Box<P>),
    ) -> io::Result<()> {
        self.resident(key).drain(numbers.clone(), &mut take);
        for number in self.spill.numbers(key, numbers) {
            self.spill.take(key, number)?.into_iter().for_each(|page| take(number, page));
        }
        Ok(())
    }

    /// Drops a key's pages in a range. A key without pages takes no memory.
    pub fn remove(&mut self, key: K, numbers: Range<u64>) {
        self.resident(key).remove(numbers.clone());
        self.spill.remove(key, numbers);
    }

    /// Evicts pages, if they take too much memory. Whatever brings in a page does that first.
    #[inline]
    pub fn make_room(&mut self) -> io::Result<()> {
        if self.used > self.room.size { self.evict() } else { Ok(()) }
    }

    /// Whether any page has ever been on disk.
    #[cfg(test)]
    pub fn has_spilled(&self) -> bool {
        self.spill.peak() > 0
    }

    #[inline(never)]
    fn switch(&mut self, key: K) {
        let pages = mem::replace(&mut self.current, self.others.remove(&key).unwrap_or_default());
        if let Some(last) = self.key.replace(key).filter(|_| !pages.is_empty()) {
            self.others.insert(last, pages);
        }
    }

    /// Brings pages of the last key into memory.
    #[inline(never)]
    fn fetch(
        &mut self,
        key: K,
        numbers: Range<u64>,
        mut new: impl FnMut() -> Option<Box<P>>,
    ) -> io::Result<()> {
        self.make_room()?;
        for number in numbers {
            if self.current.get(number).is_none()
                && let Some(page) = self.spill.take(key, number)?.or_else(&mut new)
            {
                self.used += weight(&*page);
                self.current.put(number, page);
            }
        }
        Ok(())
    }

    #[cold]
    fn evict(&mut self) -> io::Result<()> {
        if self.room.adapt(self.used) {
            return Ok(());
        }
        let others = self.others.iter().map(|(&key, pages)| (key, pages));
        let mut candidates = Vec::new();
        self.used = 0;
        for (key, pages) in others.chain(self.key.map(|key| (key, &self.current))) {
            for (number, page) in pages.iter(EVERY_NUMBER) {
                self.used += weight(page);
                candidates.push((key, number));
            }
        }
        self.room.trim(self.used);
        while self.used > self.room.size - self.room.size / 8 {
            self.random = mix(self.random, self.used);
            let (key, number) = candidates.swap_remove(self.random as usize % candidates.len());
            let pages = self.others.get_mut(&key).unwrap_or(&mut self.current);
            let page = pages.take(number).expect("it has just been listed");
            self.used -= weight(&*page);
            self.spill.put(key, number, &page)?;
        }
        self.others.retain(|_, pages| !pages.is_empty());
        Ok(())
    }
}

fn weight(page: &impl Spillable) -> u64 {
    page.size() as u64 + OVERHEAD
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Spillable for u64 {}

    const WEIGHT: u64 = 8 + OVERHEAD;

    #[test]
    fn it_holds_what_an_ordered_map_holds_in_any_room() -> io::Result<()> {
        for room in [None, Some(0), Some(20 * WEIGHT)] {
            let mut random = fastrand::Rng::with_seed(1);
            let mut pages = BoundedPages::<u8, u64>::new(room);
            let mut expected = BTreeMap::new();
            for value in 0..5000 {
                let key = random.u8(..3);
                let number = random.u64(40..90);
                let end = number + random.u64(..9);
                let keys = (key, number)..(key, end);
                let mut found = BTreeMap::new();
                match random.u8(..12) {
                    0 => {
                        pages.remove(key, number..end);
                        expected.retain(|it, _| !keys.contains(it));
                    }
                    1 => {
                        pages.drain(key, number..end, |at, it| _ = found.insert((key, at), *it))?;
                        assert_eq!(found, expected.extract_if(keys, |_, _| true).collect());
                    }
                    2 => {
                        pages.visit(key, number..end, |_, page| *page += 1)?;
                        expected.range_mut(keys).for_each(|(_, page)| *page += 1);
                    }
                    3 => {
                        pages.put(key, number, value.into())?;
                        expected.insert((key, number), value);
                    }
                    4..8 => assert_eq!(pages.get(key, number)?, expected.get_mut(&(key, number))),
                    _ => {
                        let both = pages.provide(key, number..number + 2, || value.into())?;
                        for number in number..number + 2 {
                            let page = expected.entry((key, number)).or_insert(value);
                            assert_eq!(both.get(number), Some(page));
                        }
                    }
                }
                assert!(room.is_none_or(|room| pages.used <= room + 2 * WEIGHT));
            }
            assert_eq!(pages.has_spilled(), room.is_some());
        }
        Ok(())
    }

    #[test]
    fn a_working_set_that_fits_stays_in_memory() -> io::Result<()> {
        let mut pages = BoundedPages::<(), u64>::new(Some(100 * WEIGHT));
        for number in (0..1000).chain((0..70).cycle().take(70 * 20)) {
            pages.get_or_insert_with((), number, Box::default)?;
        }
        assert_eq!(pages.resident(()).numbers_in(0..70).count(), 70);
        Ok(())
    }
}
