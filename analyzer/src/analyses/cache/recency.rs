//! A fully associative LRU cache that is fast for hits: the twin of a worker's first level.
//!
//! Each line has the time of its last touch, and the cache holds the lines from some oldest time on. So
//! a hit is one comparison and one store. A calendar says which line has which time, to find the next
//! one to evict. Hits may leave it out of date: an entry is moved when eviction gets to it.

/// The low bits of a cell, which are the owner's to use.
pub const FLAGS: u64 = 7;
const TICK: u64 = FLAGS + 1;

/// The calendar's spare days grow from the first to the second, so that short threads stay small.
const SPARE: (usize, usize) = (128, 16384);

/// A line's id for each tick from `start` on, which counts if its bit in `listed` is set.
#[derive(Default)]
struct Calendar {
    start: u64,
    ids: Vec<usize>,
    listed: Vec<u64>,
}

impl Calendar {
    #[inline(always)]
    fn list(&mut self, time: u64, id: usize) {
        let day = ((time - self.start) / TICK) as usize;
        self.ids[day] = id;
        self.listed[day / 64] |= 1 << (day % 64);
    }

    /// The time and id of the oldest line from a time on. Entries on the way are brought up to date.
    #[inline(always)]
    fn next(&mut self, from: u64, cells: &[u64]) -> Option<(u64, usize)> {
        let mut day = ((from - self.start) / TICK) as usize;
        loop {
            let later = self.listed.get(day / 64)? >> (day % 64);
            if later == 0 {
                day = (day / 64 + 1) * 64;
                continue;
            }
            day += later.trailing_zeros() as usize;
            let id = self.ids[day];
            let listed_at = self.start + day as u64 * TICK;
            let time = cells[id] & !FLAGS;
            if time == listed_at {
                return Some((time, id));
            }
            if time > listed_at {
                self.list(time, id);
            }
            day += 1;
        }
    }
}

pub struct Recency {
    /// By id: the time of the last touch, which is 0 if there was none, and the flags.
    cells: Vec<u64>,
    calendar: Calendar,
    now: u64,
    /// When the calendar is full, and how many spare days the next one gets.
    end: u64,
    spare: usize,
    /// It holds the lines with this time or a later one.
    oldest: u64,
    /// How many more lines fit.
    room: u64,
}

/// All that a hit needs, as values that can stay in registers.
pub struct Hits<'r> {
    cells: &'r mut [u64],
    oldest: u64,
    now: u64,
    end: u64,
    kept: u64,
}

impl Hits<'_> {
    /// How many more touches there is time for.
    #[inline(always)]
    pub fn room(&self) -> usize {
        ((self.end - self.now) / TICK) as usize
    }

    /// Touches a line if the cache holds it and it has some flags, and says whether it did. There
    /// must be [`room`](Self::room).
    #[inline(always)]
    pub fn touch(&mut self, id: usize, flags: u64) -> bool {
        match self.cells.get_mut(id) {
            Some(cell) if *cell >= self.oldest && !*cell & flags == 0 => {
                *cell = self.now + (flags | *cell & self.kept);
                self.now += TICK;
                true
            }
            _ => false,
        }
    }
}

impl Recency {
    /// An empty one for so many lines.
    pub fn new(entries: u64) -> Self {
        Self {
            cells: Vec::new(),
            calendar: Calendar { start: TICK, ..Calendar::default() },
            oldest: TICK,
            now: TICK,
            end: TICK,
            spare: SPARE.0,
            room: entries,
        }
    }

    /// A line's time and flags. The greater cell is that of the later touch.
    #[inline]
    pub fn cell(&self, id: usize) -> u64 {
        self.cells.get(id).copied().unwrap_or(0)
    }

    /// Whether a line was touched, and not removed since.
    #[inline]
    pub fn knows(&self, id: usize) -> bool {
        self.cell(id) > FLAGS
    }

    #[inline]
    pub fn holds(&self, id: usize) -> bool {
        self.cell(id) >= self.oldest
    }

    /// Clears some flags of a line that was touched at some time, and then sets some.
    #[inline]
    pub fn change_flags(&mut self, id: usize, clear: u64, set: u64) {
        if let Some(cell) = self.cells.get_mut(id) {
            *cell = *cell & !clear | set;
        }
    }

    /// Lets `work` touch lines that hit. Flags that a touch does not ask for are cleared, unless they
    /// are `kept`.
    #[inline(always)]
    pub fn with_hits<R>(&mut self, kept: u64, work: impl FnOnce(&mut Hits) -> R) -> R {
        let Self { oldest, now, end, .. } = *self;
        let mut hits = Hits { cells: &mut self.cells, oldest, now, end, kept };
        let result = work(&mut hits);
        self.now = hits.now;
        result
    }

    /// Makes a line the newest, with these flags.
    #[inline(always)]
    pub fn touch(&mut self, id: usize, flags: u64) {
        if self.now == self.end {
            self.compact();
        }
        if id >= self.cells.len() {
            self.grow(id);
        }
        let now = self.now;
        let old = std::mem::replace(&mut self.cells[id], now | flags);
        self.now += TICK;
        if old >= self.oldest {
            return;
        }
        self.calendar.list(now, id);
        if self.room > 0 {
            self.room -= 1;
        } else {
            let (time, _) =
                self.calendar.next(self.oldest, &self.cells).expect("a line was listed");
            self.oldest = time + TICK;
        }
    }

    /// Takes a line out, and clears its flags.
    pub fn remove(&mut self, id: usize) {
        let old = self.cells.get_mut(id).map_or(0, std::mem::take);
        self.room += u64::from(old >= self.oldest);
    }

    /// How many more lines fit.
    #[inline]
    pub fn room(&self) -> u64 {
        self.room
    }

    #[cold]
    fn grow(&mut self, id: usize) {
        self.cells.resize((id + 1).next_multiple_of(64), 0);
    }

    /// Starts a new calendar, in which the lines that it holds get the first times.
    #[cold]
    fn compact(&mut self) {
        let mut from = self.oldest;
        let mut held = 0;
        let calendar = &mut self.calendar;
        // The ids are gathered in days that the search has passed.
        while let Some((time, id)) = calendar.next(from, &self.cells) {
            calendar.ids[held] = id;
            from = time + TICK;
            held += 1;
        }
        let ids = &calendar.ids[..held];
        self.oldest = self.now;
        calendar.start = self.now;
        for &id in ids {
            self.cells[id] = self.now | self.cells[id] & FLAGS;
            self.now += TICK;
        }
        let days = (3 * held + self.spare).next_multiple_of(64);
        self.spare = (2 * self.spare).min(SPARE.1);
        self.end = calendar.start + days as u64 * TICK;
        calendar.ids.resize(days, 0);
        calendar.listed.clear();
        calendar.listed.resize(held / 64, u64::MAX);
        calendar.listed.push((1 << (held % 64)) - 1);
        calendar.listed.resize(days / 64, 0);
    }
}
