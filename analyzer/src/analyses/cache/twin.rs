//! A fully associative LRU cache that knows its lines only by the times of their last references.
//!
//! It has a bit for each time, so a reference clears one bit and sets one. Old words without a set bit
//! are dropped now and then, and so its size follows its capacity and not the run's length.

use std::mem::take;

const WORD: u64 = u64::BITS as u64;
/// How many words are added at a time.
const AHEAD: usize = if cfg!(test) { 1 } else { 16 };

pub struct Twin {
    words: Vec<u64>,
    /// The numbers of the first words, ascending. The others are consecutive, from `dense` on.
    sparse: Vec<u64>,
    dense: u64,
    /// The words before this index are empty.
    oldest: usize,
    /// How many more lines fit.
    room: u64,
    /// So many of the latest words stay consecutive.
    span: u64,
}

impl Twin {
    /// An empty one for so many lines.
    pub fn new(entries: u64) -> Self {
        let span = entries.div_ceil(4);
        Self { words: Vec::new(), sparse: Vec::new(), dense: 0, oldest: 0, room: entries, span }
    }

    /// Gives a line the time `now`, which is later than all others, and says whether it was there.
    #[inline(always)]
    pub fn touch(&mut self, last: u64, now: u64) -> bool {
        let hits = self.remove(last);
        match self.room {
            0 => self.drop_oldest(),
            _ => self.room -= 1,
        }
        let number = now / WORD;
        if self.dense_index(number) >= self.words.len() {
            self.extend(number);
        }
        let index = self.dense_index(number);
        self.words[index] |= 1 << (now % WORD);
        hits
    }

    /// Takes a line out, and says whether it was there.
    #[inline(always)]
    pub fn remove(&mut self, time: u64) -> bool {
        let number = time / WORD;
        let index = if number >= self.dense {
            Some(self.dense_index(number))
        } else if self.sparse.get(self.oldest).is_some_and(|&oldest| oldest <= number) {
            self.sparse.binary_search(&number).ok()
        } else {
            None
        };
        let Some(word) = index.and_then(|index| self.words.get_mut(index)) else { return false };
        let was_there = *word >> (time % WORD) & 1;
        *word &= !(1 << (time % WORD));
        self.room += was_there;
        was_there != 0
    }

    /// Evicts until so many more lines fit.
    pub fn make_room(&mut self, room: u64) {
        while self.room < room {
            self.drop_oldest();
            self.room += 1;
        }
    }

    #[inline(always)]
    fn dense_index(&self, number: u64) -> usize {
        self.sparse.len() + (number - self.dense) as usize
    }

    #[inline(always)]
    fn drop_oldest(&mut self) {
        while self.words[self.oldest] == 0 {
            self.oldest += 1;
        }
        let word = &mut self.words[self.oldest];
        *word &= *word - 1;
    }

    /// Adds the word with a number.
    #[cold]
    fn extend(&mut self, next: u64) {
        if next - self.dense >= 2 * self.span {
            self.thin_out(next);
        }
        self.words.resize(self.dense_index(next) + AHEAD, 0);
    }

    fn thin_out(&mut self, next: u64) {
        let numbers = take(&mut self.sparse).into_iter().chain(self.dense..);
        let used = numbers.zip(take(&mut self.words)).filter(|&(_, word)| word != 0);
        self.dense = next;
        self.oldest = 0;
        for (number, word) in used {
            if number + self.span < next {
                self.sparse.push(number);
            } else {
                self.dense = self.dense.min(number);
                self.words.resize(self.dense_index(number), 0);
            }
            self.words.push(word);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_holds_what_a_list_holds_and_stays_small() {
        for (seed, entries) in [1, 5, 40, 300].into_iter().enumerate() {
            let mut random = fastrand::Rng::with_seed(seed as u64);
            let mut twin = Twin::new(entries as u64);
            let mut times = vec![0; 2 * entries];
            let mut list = Vec::new();
            let mut now = 0;
            for _ in 0..20_000 {
                now += if random.u8(..) == 0 { random.u64(1..1 << 20) } else { random.u64(1..40) };
                let most = random.usize(..times.len());
                let line = random.usize(..=most);
                let was_there = list.contains(&line);
                list.retain(|&other| other != line);
                if random.u8(..8) == 0 {
                    assert_eq!(twin.remove(times[line]), was_there);
                    let room = random.usize(..=entries.min(3));
                    twin.make_room(room as u64);
                    list.truncate(entries - room);
                } else {
                    assert_eq!(twin.touch(times[line], now), was_there);
                    times[line] = now;
                    list.insert(0, line);
                    list.truncate(entries);
                }
                assert!(twin.words.len() <= 2 * entries + 2);
            }
        }
    }
}
