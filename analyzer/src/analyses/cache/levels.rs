//! Set-associative LRU caches, each with a fully associative twin that tells why it misses.

use rewake_formats::caches::Geometry;

use super::{
    log::{Fill, Held, Outcome},
    recency::Recency,
};
use crate::{
    coherence::{Private, View},
    events::Access,
    host,
    shared_memory::Homes,
};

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
    homes: Homes,
    ways: Vec<usize>,
}

impl Sets {
    /// None for a single set, which its twin stands in for.
    fn new(geometry: Geometry, homes: Homes) -> Option<Self> {
        (geometry.sets > 1).then(|| Self {
            geometry,
            homes,
            ways: vec![0; geometry.entries() as usize],
        })
    }

    #[inline]
    fn of(&mut self, line: u64) -> &mut [usize] {
        let Geometry { sets, ways } = self.geometry;
        let set =
            if sets & (sets - 1) == 0 { line & (sets - 1) } else { self.homes.of(line) % sets };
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

    /// Says whether the line was there.
    fn remove(&mut self, line: u64, id: usize) -> bool {
        let set = self.of(line);
        let Some(way) = set.iter().position(|&way| way == id + 1) else { return false };
        set[way] = 0;
        set[way..].rotate_left(1);
        true
    }
}

/// A thread's first level, as a worker sees it: with only the lines that were touched since it began.
/// Older lines are evicted first, so these are where they would be in the whole cache.
///
/// A hit touches only the line's cell, so a set is in no order, and a miss looks for its oldest line.
/// The cells also say what the thread may do with each line.
pub struct First {
    sets: Option<Sets>,
    twin: Recency,
    entries: u64,
}

impl First {
    /// The line is in its set.
    const RESIDENT: u64 = 1;
    /// The thread wrote it, and no other has touched it since.
    const EXCLUSIVE: u64 = 2;

    pub fn new(geometry: Geometry, homes: Homes) -> Self {
        let entries = geometry.entries();
        Self { sets: Sets::new(geometry, homes), twin: Recency::new([entries]), entries }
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

    pub fn set_exclusive(&mut self, id: usize, is_exclusive: bool) {
        self.twin.change_flags(id, Self::EXCLUSIVE, u64::from(is_exclusive) * Self::EXCLUSIVE);
    }

    /// Makes a reference.
    #[inline(always)]
    pub fn touch(&mut self, line: u64, id: usize) -> Outcome {
        let (twin_hits, cell) = (self.twin.holds(0, id), self.twin.cell(id));
        let had_line = self.has(id);
        self.twin.touch(id, Self::RESIDENT | cell & Self::EXCLUSIVE);
        match &mut self.sets {
            None if twin_hits => return Outcome::Hit,
            None => {}
            Some(_) if cell & Self::RESIDENT != 0 => return Outcome::Hit,
            Some(sets) => {
                let evicted = sets.replace_oldest(line, id, &self.twin);
                self.twin.change_flags(evicted, Self::RESIDENT, 0);
            }
        }
        match (had_line, twin_hits) {
            (false, _) => Outcome::Absent,
            (true, false) => Outcome::Capacity,
            (true, true) => Outcome::Conflict,
        }
    }

    /// How full it is, after a reference to a line.
    #[inline]
    pub fn fill(&mut self, line: u64) -> Fill {
        let used = |sets: &mut Sets| sets.of(line).iter().filter(|&&way| way != 0).count();
        let set = self.sets.as_mut().map_or(0, used) as u16;
        Fill { set, twin: self.entries - self.twin.room(0) }
    }

    /// The lines that it or its twin holds, oldest first.
    pub fn held(&self, view: &View) -> Vec<Held> {
        let held = view.lines().filter_map(|(line, id)| {
            let cell = self.twin.cell(id);
            let in_set = self.sets.is_some() && cell & Self::RESIDENT != 0;
            let in_twin = self.twin.holds(0, id);
            (in_set || in_twin).then_some((cell, Held { line, in_set, in_twin }))
        });
        let mut held = Vec::from_iter(held);
        held.sort_unstable_by_key(|&(cell, _)| cell);
        held.into_iter().map(|(_, held)| held).collect()
    }

    /// Takes a line out, because another thread wrote it or because it is gone.
    pub fn remove(&mut self, line: u64, id: usize) {
        if let Some(sets) = self.sets.as_mut().filter(|_| self.twin.cell(id) & Self::RESIDENT != 0)
        {
            sets.remove(line, id);
        }
        self.twin.remove(id);
    }
}

impl Private for First {
    fn forget(&mut self, line: u64, local: usize) {
        self.remove(line, local);
    }
}

/// The flag of a line that another thread's write took, in [`Inherited`] and in [`Siblings`].
const INVALIDATED: u64 = 1;

/// The rest of a thread's first level: the lines that were in it before a worker's [`First`] began,
/// and that the thread has not touched since. Each set is ordered, newest first.
pub struct Inherited {
    sets: Option<Sets>,
    twin: Recency,
}

impl Inherited {
    /// The thread touched the line, and nobody took it since.
    const HAD: u64 = 2;

    pub fn new(geometry: Geometry, homes: Homes) -> Self {
        Self { sets: Sets::new(geometry, homes), twin: Recency::new([geometry.entries()]) }
    }

    #[inline]
    pub fn has(&self, id: usize) -> bool {
        self.twin.cell(id) & Self::HAD != 0
    }

    /// Hands a line to the worker's part, which then has this `fill`. Returns the class if that is a
    /// miss, which is `new` for a line that the thread never had.
    #[inline]
    pub fn hand_over(&mut self, line: u64, id: usize, fill: Fill, new: Class) -> Option<Class> {
        let (twin_hits, had_line) = (self.twin.holds(0, id), self.has(id));
        let class = match self.twin.cell(id) & INVALIDATED {
            0 if had_line => Class::of_eviction(twin_hits),
            0 => new,
            _ => Class::Coherence,
        };
        self.twin.reset(id, Self::HAD);
        self.twin.make_room(0, fill.twin);
        let Some(sets) = &mut self.sets else { return (!twin_hits).then_some(class) };
        let hits = had_line && sets.remove(line, id);
        sets.of(line).iter_mut().rev().take(fill.set.into()).for_each(|way| *way = 0);
        (!hits).then_some(class)
    }

    /// Takes back a line when the worker's part ends, as the newest.
    pub fn take_back(&mut self, held: Held, id: usize) {
        if let Some(sets) = self.sets.as_mut().filter(|_| held.in_set) {
            sets.touch(held.line, id);
        }
        if held.in_twin {
            self.twin.touch(id, Self::HAD);
        }
    }

    /// Takes a line out, because another thread wrote it or because it is gone.
    pub fn remove(&mut self, line: u64, id: usize, by_write: bool) {
        let had_line = self.has(id);
        if let Some(sets) = self.sets.as_mut().filter(|_| had_line) {
            sets.remove(line, id);
        }
        self.twin.remove(id);
        self.twin.change_flags(id, 0, u64::from(by_write) * INVALIDATED);
    }
}

/// Later levels that see the same references, and so share the work of their twins. Each set is
/// ordered, newest first.
pub struct Siblings {
    sets: Vec<Option<Sets>>,
    twins: Recency,
}

impl Siblings {
    pub fn new(geometries: impl Iterator<Item = Geometry> + Clone, homes: Homes) -> Self {
        let twins = Recency::new(geometries.clone().map(Geometry::entries));
        Self { sets: geometries.map(|it| Sets::new(it, homes)).collect(), twins }
    }

    /// Makes a reference, and gives `miss` the index of each cache that misses, with the class. That
    /// is `new` for a line that they never had, or that was unmapped.
    #[inline(always)]
    pub fn touch(&mut self, line: u64, id: usize, new: Class, mut miss: impl FnMut(usize, Class)) {
        let absent = if self.twins.cell(id) & INVALIDATED == 0 { new } else { Class::Coherence };
        let absent = (!self.has(id)).then_some(absent);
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

    /// Whether they saw a line, and nobody took it since.
    #[inline]
    pub fn has(&self, id: usize) -> bool {
        self.twins.knows(id)
    }

    /// Takes a line out, because another thread wrote it or because it is gone.
    pub fn remove(&mut self, line: u64, id: usize, by_write: bool) {
        if self.has(id) {
            self.sets.iter_mut().flatten().for_each(|sets| _ = sets.remove(line, id));
        } else if by_write {
            return;
        }
        self.twins.remove(id);
        self.twins.change_flags(id, 0, u64::from(by_write) * INVALIDATED);
    }
}
