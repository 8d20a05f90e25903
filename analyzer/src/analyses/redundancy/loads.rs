//! Redundant loads: a thread loads what it last loaded from the same bytes.

use rewake_formats::trace::{SpaceId, ThreadId};
use rustc_hash::FxHashMap;

use super::{
    Findings, Kind, Match,
    bytes::{self, GROUP, Owner, Owners, PAGE, PAGE_GROUPS, Piece},
    tally::Tally,
    tolerance::Tolerance,
};
use crate::{
    analyses::Worker,
    events::{Access, Batch, Interval, PointKey, Slice, Step},
    maps::Shadow,
};

/// One thread's last loads from a page: 5.25 bytes per byte.
struct Page {
    groups: [Group; PAGE_GROUPS],
    /// With room to read a whole word at the last byte.
    values: [u8; PAGE as usize + Access::NARROW],
    loaders: [Owners; PAGE_GROUPS],
}

#[derive(Clone, Copy, Default)]
struct Group {
    loaded: u64,
    starts: u64,
}

impl Page {
    fn new() -> Self {
        Self { groups: [Group::default(); _], values: [0; _], loaders: [Owners::NONE; _] }
    }

    /// Notes a load. If it is a `candidate` and all its bytes were loaded before, returns who last
    /// loaded the first. Looking that up often misses the cache, so it is not done for others.
    #[inline(always)]
    fn load(&mut self, piece: Piece, point: PointKey, candidate: bool) -> Option<Owner> {
        let (group, loaders) = (&mut self.groups[piece.index()], &mut self.loaders[piece.index()]);
        let known = candidate && piece.mask() & !group.loaded == 0;
        let earlier = known.then(|| loaders.of(group.starts, piece.offset));
        group.loaded |= piece.mask();
        loaders.assign(&mut group.starts, piece, Owner::of(point));
        earlier
    }

    /// Replaces the values of `N` bytes, and says whether they were the same.
    #[inline(always)]
    fn exchange<const N: usize>(&mut self, piece: Piece, loaded: &[u8]) -> bool {
        let values = self.values(piece, N);
        let same = *values == loaded[..N];
        values.copy_from_slice(&loaded[..N]);
        same
    }

    #[inline]
    fn values(&mut self, piece: Piece, size: usize) -> &mut [u8] {
        &mut self.values[piece.index() * GROUP as usize + piece.offset..][..size]
    }
}

pub struct Loads<'a> {
    spaces: FxHashMap<SpaceId, FxHashMap<ThreadId, Shadow<Page>>>,
    counts: Counts<'a>,
}

struct Counts<'a> {
    tolerance: &'a Tolerance,
    exact: Tally,
    near: Tally,
    /// What a load's bytes were when last loaded, if near matches count.
    earlier: Vec<u8>,
}

impl<'a> Loads<'a> {
    pub fn new(tolerance: &'a Tolerance) -> Self {
        let (exact, near) = Default::default();
        let counts = Counts { tolerance, exact, near, earlier: Vec::new() };
        Self { spaces: FxHashMap::default(), counts }
    }

    fn close(&mut self, interval: &Interval) {
        let batch = &*interval.batch;
        let threads = self.spaces.entry(batch.space).or_default();
        let mut points = interval.points().iter();
        for (accesses, mark) in interval.stretches() {
            let shadow = threads.entry(batch.thread).or_default();
            for (access, &point) in accesses.iter().zip(&mut points).filter(|(a, _)| a.kind.reads())
            {
                self.counts.load(shadow, batch, access, point);
            }
            if let Some(range) = mark.and_then(|mark| mark.event.remapped()) {
                threads.values_mut().for_each(|shadow| shadow.remove(bytes::pages(&range)));
            }
        }
    }
}

impl Counts<'_> {
    #[inline]
    fn load(&mut self, shadow: &mut Shadow<Page>, batch: &Batch, access: &Access, point: PointKey) {
        let (address, size) = (access.address, u64::from(access.size));
        let is_usual = size <= 8 || size == 16 || size == 32;
        if !is_usual || address % PAGE + size > PAGE || self.tolerance.applies(access.site) {
            return self.load_in_pieces(shadow, batch, access, point);
        }
        let piece = Piece::first(address, size);
        let page = shadow.page(piece.page(), Page::new);
        let same = match size {
            16 => page.exchange::<16>(piece, &batch.wide[access.old as usize..]),
            32 => page.exchange::<32>(piece, &batch.wide[access.old as usize..]),
            _ => {
                let word: &mut [u8; 8] = page.values(piece, 8).try_into().expect("it has 8 bytes");
                let changed =
                    (u64::from_le_bytes(*word) ^ access.old) & u64::MAX >> (64 - 8 * size);
                *word = (u64::from_le_bytes(*word) ^ changed).to_le_bytes();
                changed == 0
            }
        };
        let mut earlier = page.load(piece, point, same);
        if let rest @ 1.. = size - piece.size as u64 {
            let rest = Piece::first(address + size - rest, rest);
            earlier = page.load(rest, point, earlier.is_some()).and(earlier);
        }
        if let Some(earlier) = earlier {
            self.exact.add(point, earlier, 1, size);
        }
    }

    #[inline(never)]
    fn load_in_pieces(
        &mut self,
        shadow: &mut Shadow<Page>,
        batch: &Batch,
        access: &Access,
        point: PointKey,
    ) {
        let mut buffer = [0; 8];
        let loaded = batch.old_bytes(access, &mut buffer);
        let tolerant = self.tolerance.applies(access.site);
        let (mut first, mut known, mut same, mut rest) = (None, true, true, loaded);
        self.earlier.clear();
        for piece in Piece::all(access.address, access.size.into()) {
            let page = shadow.page(piece.page(), Page::new);
            let earlier = page.load(piece, point, true);
            (first, known) = (first.or(earlier), known && earlier.is_some());
            let (values, now) = (page.values(piece, piece.size), &rest[..piece.size]);
            if tolerant {
                self.earlier.extend_from_slice(values);
            }
            if values != now {
                same = false;
                values.copy_from_slice(now);
            }
            rest = &rest[piece.size..];
        }
        let Some(earlier) = first.filter(|_| known) else { return };
        if same {
            self.exact.add(point, earlier, 1, access.size.into());
        } else if tolerant && self.tolerance.near(access.site, &self.earlier, loaded) {
            self.near.add(point, earlier, 1, access.size.into());
        }
    }
}

impl Worker<Slice, Findings> for Loads<'_> {
    fn feed(&mut self, slice: &Slice) {
        for step in &slice.steps {
            match step {
                Step::Close(interval) => self.close(interval),
                Step::Window(window) => drop(self.spaces.remove(&window.space)),
                Step::SpaceEnd(space) => drop(self.spaces.remove(space)),
                Step::ThreadEnd(thread) => {
                    self.spaces.values_mut().for_each(|threads| drop(threads.remove(thread)));
                }
                Step::Open(_) | Step::Runs(_) => {}
            }
        }
    }

    fn finish(self: Box<Self>) -> Findings {
        let mut findings = Findings::default();
        self.counts.exact.drain_into(&mut findings, Kind::RedundantLoad, Match::Exact);
        self.counts.near.drain_into(&mut findings, Kind::RedundantLoad, Match::Near);
        findings
    }
}
