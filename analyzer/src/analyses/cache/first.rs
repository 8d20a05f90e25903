//! A thread's first level, as a worker sees it: with only the lines that were touched since it began.
//! Older lines are evicted first, so these are where they would be in the whole cache.
//!
//! A hit touches only the line's cell, so a set is in no order, and a miss looks for its oldest line.
//! The cells also say what the thread may do with each line.

use std::hint::select_unpredictable;

use rewake_formats::caches::Geometry;

use super::{
    log::Outcome,
    recency::Recency,
    sets::{Sets, unrolled},
};
use crate::{
    coherence::{Private, View},
    events::Access,
    shared_memory::Homes,
};

pub struct First {
    /// A way has its line's id plus one.
    sets: Option<Sets>,
    twin: Recency,
    entries: u64,
    /// Whether the twin has been full, which leaves no room for older lines.
    was_full: bool,
}

impl First {
    /// The line is in its set.
    const RESIDENT: u64 = 1;
    /// The thread wrote it, and no other has touched it since.
    const EXCLUSIVE: u64 = 2;

    pub fn new(geometry: Geometry, homes: Homes) -> Self {
        let entries = geometry.entries();
        let sets = Sets::new(geometry, 0, homes);
        Self { sets, twin: Recency::new(entries), entries, was_full: false }
    }

    /// Makes accesses as long as they hit and concern no other thread, and says how many did. It may
    /// stop early. The next access may have touched its first line, which does no harm.
    #[inline(always)]
    pub fn touch_hits<const COHERENT: bool>(
        &mut self,
        accesses: &[Access],
        view: &View,
        bits: u32,
    ) -> usize {
        let exclusive = if COHERENT { Self::EXCLUSIVE } else { 0 };
        self.twin.with_hits(
            exclusive,
            #[inline(always)]
            |hits| {
                let accesses = &accesses[..accesses.len().min(hits.room() / 2)];
                for (done, access) in accesses.iter().enumerate() {
                    let flags = Self::RESIDENT | (u64::from(access.kind.writes()) * exclusive);
                    let end = access.address.wrapping_add(access.size.into()).wrapping_sub(1);
                    let first = access.address >> bits;
                    let last = end >> bits;
                    let mut touch =
                        |line| view.recall(line).is_some_and(|id| hits.touch(id, flags));
                    if !(touch(first)
                        && (first == last || last.checked_sub(first) == Some(1) && touch(last)))
                    {
                        return done;
                    }
                }
                accesses.len()
            },
        )
    }

    #[inline]
    pub fn is_exclusive(&self, id: usize) -> bool {
        self.twin.cell(id) & Self::EXCLUSIVE != 0
    }

    pub fn set_exclusive(&mut self, id: usize, is_exclusive: bool) {
        self.twin.change_flags(id, Self::EXCLUSIVE, u64::from(is_exclusive) * Self::EXCLUSIVE);
    }

    /// Makes a reference.
    #[inline(always)]
    pub fn touch(&mut self, line: u64, id: usize) -> Outcome {
        let cell = self.twin.cell(id);
        let twin_hits = self.twin.holds(id);
        let had_line = self.twin.knows(id);
        self.twin.touch(id, Self::RESIDENT | cell & Self::EXCLUSIVE);
        let set_fill = match &mut self.sets {
            None if twin_hits => return Outcome::Hit,
            None => 0,
            Some(_) if cell & Self::RESIDENT != 0 => return Outcome::Hit,
            Some(sets) => unrolled!(sets.of(line), |set| replace_oldest(set, id, &mut self.twin)),
        };
        if had_line {
            return if twin_hits { Outcome::Conflict } else { Outcome::Capacity };
        }
        let is_in_doubt = !self.was_full;
        self.was_full |= self.twin.room() == 0;
        Outcome::Absent { set_fill, is_in_doubt }
    }

    /// How many lines the twin has.
    pub fn twin_fill(&self) -> u64 {
        self.entries - self.twin.room()
    }

    /// The lines that it or its twin holds, oldest first.
    pub fn held(&self, view: &View) -> impl Iterator<Item = (u64, Outcome)> {
        let held = view.lines().filter_map(|(line, id)| {
            let cell = self.twin.cell(id);
            let in_set = self.sets.is_some() && cell & Self::RESIDENT != 0;
            let in_twin = self.twin.holds(id);
            (in_set || in_twin).then_some((cell, line, Outcome::Held { in_set, in_twin }))
        });
        let mut held = Vec::from_iter(held);
        held.sort_unstable_by_key(|&(cell, ..)| cell);
        held.into_iter().map(|(_, line, outcome)| (line, outcome))
    }

    /// Takes a line out, because another thread wrote it or because it is gone.
    pub fn remove(&mut self, line: u64, id: usize) {
        if let Some(sets) = self.sets.as_mut().filter(|_| self.twin.cell(id) & Self::RESIDENT != 0)
        {
            sets.remove(line, id as u64 + 1);
        }
        self.twin.remove(id);
    }
}

/// Puts a line in the place of the one whose cell is least, and says how many the set has then. An
/// empty way gives an id that no line has, and so the least cell. Such ways come last.
#[inline(always)]
fn replace_oldest(set: &mut [u64], id: usize, cells: &mut Recency) -> u16 {
    let id_of = |way: u64| way.wrapping_sub(1) as usize;
    let mut victim = 0;
    let mut oldest = u64::MAX;
    for (index, &way) in set.iter().enumerate() {
        let cell = cells.cell(id_of(way));
        victim = select_unpredictable(cell < oldest, index, victim);
        oldest = oldest.min(cell);
    }
    let evicted = std::mem::replace(&mut set[victim], id as u64 + 1);
    cells.change_flags(id_of(evicted), First::RESIDENT, 0);
    (if evicted == 0 { victim + 1 } else { set.len() }) as u16
}

impl Private for First {
    fn forget(&mut self, line: u64, local: usize) {
        self.remove(line, local);
    }
}
