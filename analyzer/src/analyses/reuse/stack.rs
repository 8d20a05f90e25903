//! An LRU stack that gives an entry's depth in logarithmic time, with a large base.
//!
//! Each push takes the next *slot*, and a bitmap says which slots are still in the stack. The depth
//! of an entry is the number of set bits after its slot. The newest slots are counted straight from
//! the bitmap; the others through a tree of sums. The stack does not know what its entries stand
//! for: its owner keeps the slot of each.

use crate::maps::{Allowance, Array};

const FAN: usize = 16;
/// Small in tests, so that they renumber often.
const MIN_SLOTS: u64 = if cfg!(test) { 1 << 9 } else { 1 << 16 };

/// A window of it has ones for the children of a node before one. With a row for each child, the
/// compiler sees that the last column is zero, and no longer loads whole vectors.
static RAMP: [[u32; FAN]; 2] = [[u32::MAX; FAN], [0; FAN]];

/// For each child, how many bits are set in the later children.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Node([u32; FAN]);

#[derive(Clone)]
pub struct Stack {
    /// The bits of the slots before `young_start`.
    words: Array<u64>,
    /// From the leaves up.
    levels: Vec<Array<Node>>,
    /// The word that last lost an entry. A sweep takes many from it in a row, so the tree hears of
    /// them only when another word's turn comes.
    open: usize,
    /// How many it has lost since, and how many bits are set in later words.
    lost: u32,
    after_open: u32,
    /// The bits of the newest slots. Between 64 and 128 of them are in use, except at the start.
    /// As a `u128`, it is changed by a narrow store, which the next load must wait for.
    young: [u64; 2],
    young_start: u64,
    young_count: u64,
    next: u64,
}

impl Stack {
    pub fn new(allowance: &Allowance) -> Self {
        Self::with_entries(0, MIN_SLOTS, allowance)
    }

    /// A stack whose first `entries` slots are in use.
    fn with_entries(entries: u64, slots: u64, allowance: &Allowance) -> Self {
        let words = slots.div_ceil(64) as usize;
        let nodes = std::iter::successors(Some(words), |&n| (n > 1).then(|| n.div_ceil(FAN)));
        let mut stack = Self {
            words: Array::filled(words, 0, allowance),
            levels: nodes
                .skip(1)
                .map(|nodes| Array::filled(nodes, Node([0; _]), allowance))
                .collect(),
            open: 0,
            lost: 0,
            after_open: 0,
            young: [(1 << (entries % 64)) - 1, 0],
            young_start: entries / 64 * 64,
            young_count: entries % 64,
            next: entries,
        };
        (0..entries as usize / 64).for_each(|word| stack.seal(word, u64::MAX));
        stack
    }

    /// Whether it must be renumbered before the next push.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.next == self.words.len() as u64 * 64
    }

    /// Puts a new entry on top, and returns its slot.
    #[inline(always)]
    pub fn push(&mut self) -> u64 {
        if self.next - self.young_start == 128 {
            self.age();
        }
        self.flip(self.next - self.young_start);
        self.young_count += 1;
        self.next += 1;
        self.next - 1
    }

    /// How many entries are above one.
    #[inline(always)]
    pub fn depth(&self, slot: u64) -> u64 {
        if let Some(bit) = slot.checked_sub(self.young_start) {
            return self.young_from(bit) - 1;
        }
        let word = (slot / 64) as usize;
        let within = (self.words[word] >> (slot % 64)).count_ones() - 1;
        let lost = if word < self.open { self.lost } else { 0 };
        u64::from(within + self.sum_after(word) - lost) + self.young_count
    }

    /// Takes an entry out, and returns its depth.
    #[inline(always)]
    pub fn remove(&mut self, slot: u64) -> u64 {
        if let Some(bit) = slot.checked_sub(self.young_start) {
            self.flip(bit);
            self.young_count -= 1;
            return self.young_from(bit);
        }
        let word = (slot / 64) as usize;
        if word != self.open {
            let lost = std::mem::take(&mut self.lost);
            self.add_to_tree(self.open, lost.wrapping_neg());
            self.open = word;
            self.after_open = self.sum_after(word);
        }
        self.lost += 1;
        let bits = &mut self.words[word];
        *bits ^= 1 << (slot % 64);
        u64::from((*bits >> (slot % 64)).count_ones() + self.after_open) + self.young_count
    }

    /// Gives the entries the lowest slots, and returns the function from old slots to new. The owner
    /// has `cells` places to update, so the next renumbering is put off in proportion.
    pub fn renumber(&mut self, cells: u64) -> impl Fn(u64) -> u64 + use<> {
        let (entries, rank) = self.take_ranks();
        let allowance = self.words.allowance().clone();
        *self = Self::with_entries(entries, MIN_SLOTS.max(2 * entries + 4 * cells), &allowance);
        rank
    }

    /// How many entries it has, and the function from an entry's slot to how many are beneath it. The
    /// stack is of no use afterwards.
    #[inline(always)]
    pub fn take_ranks(&mut self) -> (u64, impl Fn(u64) -> u64 + use<>) {
        let empty = Array::new(self.words.allowance());
        let mut words = std::mem::replace(&mut self.words, empty);
        let young = (self.young_start / 64) as usize;
        words[young..].iter_mut().zip(self.young).for_each(|(word, bits)| *word = bits);
        let mut before = Array::filled(self.next.div_ceil(64) as usize, 0, words.allowance());
        let mut entries = 0;
        for (before, word) in before.iter_mut().zip(words.iter()) {
            *before = entries;
            entries += u64::from(word.count_ones());
        }
        let rank = move |slot: u64| {
            let word = (slot / 64) as usize;
            before[word] + u64::from((words[word] & ((1 << (slot % 64)) - 1)).count_ones())
        };
        (entries, rank)
    }

    #[inline(always)]
    fn flip(&mut self, bit: u64) {
        self.young[(bit / 64 % 2) as usize] ^= 1 << (bit % 64);
    }

    /// How many young slots are in use from one on.
    #[inline(always)]
    fn young_from(&self, bit: u64) -> u64 {
        let within = (self.young[(bit / 64 % 2) as usize] >> (bit % 64)).count_ones();
        u64::from(within + std::hint::select_unpredictable(bit < 64, self.young[1], 0).count_ones())
    }

    /// Moves the older half of the young slots into the tree.
    #[inline(never)]
    fn age(&mut self) {
        let [bits, later] = self.young;
        self.seal((self.young_start / 64) as usize, bits);
        self.young = [later, 0];
        self.young_start += 64;
        self.young_count -= u64::from(bits.count_ones());
    }

    fn seal(&mut self, word: usize, bits: u64) {
        self.words[word] = bits;
        self.add_to_tree(word, bits.count_ones());
        if word > self.open {
            self.after_open += bits.count_ones();
        }
    }

    /// How many bits the tree has in the words after one.
    #[inline(always)]
    fn sum_after(&self, mut child: usize) -> u32 {
        let mut sum = 0;
        for level in &self.levels {
            sum += level[child / FAN].0[child % FAN];
            child /= FAN;
        }
        sum
    }

    /// Adds to a word's count, modulo 2^32. It changes whole nodes without a branch, which compiles to
    /// a few vector instructions a level.
    #[inline(always)]
    fn add_to_tree(&mut self, mut child: usize, count: u32) {
        for level in &mut self.levels {
            let node = &mut level[child / FAN].0;
            let before = &RAMP.as_flattened()[FAN - child % FAN..][..FAN];
            // A copy, so that the compiler need not fear that the two overlap.
            let mut sums = *node;
            for (sum, &before) in sums.iter_mut().zip(before) {
                *sum = sum.wrapping_add(before & count);
            }
            *node = sums;
            child /= FAN;
        }
    }
}
