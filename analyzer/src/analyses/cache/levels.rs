//! Set-associative LRU caches, each with a fully associative twin that tells why it misses.

use rewake_formats::caches::Geometry;

use super::recency::Recency;
use crate::{coherence::View, events::Access, host};

/// Why a reference missed.
#[derive(Clone, Copy, PartialEq)]
pub enum Class {
    Cold,
    Capacity,
    Conflict,
    Coherence,
    Unknown,
}

impl Class {
    pub const COUNT: usize = 5;

    /// For a line that a cache without bounds would hold.
    #[inline]
    fn of_eviction(twin_hits: bool) -> Self {
        if twin_hits { Self::Conflict } else { Self::Capacity }
    }
}

/// Compiles work on a set apart for the usual numbers of ways, so that its loops are unrolled.
macro_rules! unrolled {
    ($ways:expr, |$set:ident| $work:expr) => {
        match $ways {
            $set if $set.len() == 8 => $work,
            $set if $set.len() == 16 => $work,
            $set if $set.len() == 4 => $work,
            $set if $set.len() == 12 => $work,
            $set => $work,
        }
    };
}

/// The ways of all sets. Each has a line's id plus one, or 0 if it is empty.
struct Sets {
    geometry: Geometry,
    ways: Vec<usize>,
}

impl Sets {
    /// None for a single set, which its twin stands in for.
    fn new(geometry: Geometry) -> Option<Self> {
        (geometry.sets > 1).then(|| Self { geometry, ways: vec![0; geometry.entries() as usize] })
    }

    #[inline]
    fn of(&mut self, line: u64) -> &mut [usize] {
        let Geometry { sets, ways } = self.geometry;
        let set = if sets & (sets - 1) == 0 { line & (sets - 1) } else { line % sets };
        &mut self.ways[(set * ways) as usize..][..ways as usize]
    }

    /// Moves a line to the front of its set, and says whether it was in it.
    #[inline(always)]
    fn touch(&mut self, line: u64, id: usize) -> bool {
        unrolled!(self.of(line), |set| {
            // A search without an early end takes a few vector instructions, and so does the shift.
            if !set.iter().fold(false, |found, &way| found | (way == id + 1)) {
                set.copy_within(..set.len() - 1, 1);
                set[0] = id + 1;
                return false;
            }
            let mut moved = id + 1;
            set.iter_mut().any(|way| {
                std::mem::swap(way, &mut moved);
                moved == id + 1
            })
        })
    }

    /// Puts a line in the place of the one whose cell is least, and returns that one's id. An empty way
    /// gives an id that no line has.
    #[inline(always)]
    fn replace_oldest(&mut self, line: u64, id: usize, cells: &Recency) -> usize {
        unrolled!(self.of(line), |set| {
            let (mut victim, mut oldest) = (0, u64::MAX);
            for (index, way) in set.iter().enumerate() {
                let cell = cells.cell(way.wrapping_sub(1));
                victim = std::hint::select_unpredictable(cell < oldest, index, victim);
                oldest = oldest.min(cell);
            }
            std::mem::replace(&mut set[victim], id + 1).wrapping_sub(1)
        })
    }

    fn remove(&mut self, line: u64, id: usize) {
        let set = self.of(line);
        if let Some(way) = set.iter().position(|&way| way == id + 1) {
            set[way] = 0;
            set[way..].rotate_left(1);
        }
    }
}

/// A thread's first level. A hit touches only the line's cell, so a set is in no order, and a miss
/// looks for its oldest line. The cells also say what the thread may do with each line.
pub struct First {
    sets: Option<Sets>,
    twin: Recency,
}

impl First {
    /// The line is in its set.
    const RESIDENT: u64 = 1;
    /// No other thread has it.
    const EXCLUSIVE: u64 = 2;
    /// Another thread's write took it.
    const INVALIDATED: u64 = 4;

    pub fn new(geometry: Geometry) -> Self {
        Self { sets: Sets::new(geometry), twin: Recency::new([geometry.entries()]) }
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
                    let (first, last) = (access.address >> bits, end >> bits);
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

    /// Whether the thread touched a line, and nobody took it since.
    #[inline]
    pub fn has(&self, id: usize) -> bool {
        self.twin.knows(id)
    }

    #[inline]
    pub fn is_exclusive(&self, id: usize) -> bool {
        self.twin.cell(id) & Self::EXCLUSIVE != 0
    }

    #[inline]
    pub fn was_invalidated(&self, id: usize) -> bool {
        self.twin.cell(id) & Self::INVALIDATED != 0
    }

    pub fn set_exclusive(&mut self, id: usize, is_exclusive: bool) {
        self.twin.change_flags(id, Self::EXCLUSIVE, u64::from(is_exclusive) * Self::EXCLUSIVE);
    }

    /// Makes a reference. If it misses, returns the class that it has if the thread had the line.
    #[inline(always)]
    pub fn touch(&mut self, line: u64, id: usize) -> Option<Class> {
        let (twin_hits, cell) = (self.twin.holds(0, id), self.twin.cell(id));
        self.twin.touch(id, Self::RESIDENT | cell & Self::EXCLUSIVE);
        let Some(sets) = &mut self.sets else { return (!twin_hits).then_some(Class::Capacity) };
        if cell & Self::RESIDENT != 0 {
            return None;
        }
        let evicted = sets.replace_oldest(line, id, &self.twin);
        self.twin.change_flags(evicted, Self::RESIDENT, 0);
        Some(Class::of_eviction(twin_hits))
    }

    /// Takes a line out, because another thread wrote it or because it is gone.
    pub fn remove(&mut self, line: u64, id: usize, by_write: bool) {
        if let Some(sets) = self.sets.as_mut().filter(|_| self.twin.cell(id) & Self::RESIDENT != 0)
        {
            sets.remove(line, id);
        }
        self.twin.remove(id);
        self.twin.change_flags(id, 0, u64::from(by_write) * Self::INVALIDATED);
    }
}

/// Later levels that see the same references, and so share the work of their twins. Each set is
/// ordered, newest first.
pub struct Siblings {
    sets: Vec<Option<Sets>>,
    twins: Recency,
}

impl Siblings {
    pub fn new(geometries: impl Iterator<Item = Geometry> + Clone) -> Self {
        let twins = Recency::new(geometries.clone().map(Geometry::entries));
        Self { sets: geometries.map(Sets::new).collect(), twins }
    }

    /// Makes a reference, and gives `miss` the index of each cache that misses, with the class. That
    /// is `absent` for a line that they never had, or that was removed.
    #[inline(always)]
    pub fn touch(
        &mut self,
        line: u64,
        id: usize,
        absent: Class,
        mut miss: impl FnMut(usize, Class),
    ) {
        let absent = (!self.twins.knows(id)).then_some(absent);
        for (index, sets) in self.sets.iter_mut().enumerate() {
            let twin_hits = self.twins.holds(index, id);
            let hits = if let Some(sets) = sets { sets.touch(line, id) } else { twin_hits };
            if !hits {
                miss(index, absent.unwrap_or(Class::of_eviction(twin_hits)));
            }
        }
        self.twins.touch(id, 0);
    }

    /// Asks for what a reference will need.
    #[inline(always)]
    pub fn prefetch(&mut self, line: u64, id: usize) {
        self.twins.prefetch(id);
        for set in self.sets.iter_mut().flatten().map(|sets| sets.of(line)) {
            [0, set.len() / 2, set.len() - 1].into_iter().for_each(|way| host::prefetch(&set[way]));
        }
    }

    pub fn remove(&mut self, line: u64, id: usize) {
        if self.twins.knows(id) {
            self.sets.iter_mut().flatten().for_each(|sets| sets.remove(line, id));
            self.twins.remove(id);
        }
    }
}
