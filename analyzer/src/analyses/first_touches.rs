//! Counts what an estimate cannot judge: each thread's first touches since the last skimmed slice.
//!
//! Any of them might have made a pair with an access that was skimmed. It has no table, but widens
//! the intervals of other analyses.

use std::{io, mem::take, sync::Arc};

use rewake_formats::{
    tables::TableError,
    trace::{AccessKind, SiteId, SpaceId, ThreadId},
};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use super::{Analysis, Output};
use crate::{
    engine::{self, Lookout, Outbox, Owner, Owners, Quantity, Sheet, Sliced, Start, Worker},
    estimates::{BySite, Samples},
    events::{Access, Role, Steps, Wants},
    maps::{
        DenseMap, capacity_bytes,
        pages::{PAGE, Pages},
    },
    subject::Subject,
};

/// A word has a bit for each byte of a line.
const LINE: u64 = 64;
const PAGE_LINES: usize = (PAGE / LINE) as usize;
/// Touches go out once there are so many.
const POST_LENGTH: usize = if cfg!(test) { 8 } else { 1 << 15 };

/// What is counted at each site. All but the last are bytes.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Touches {
    Loaded,
    Stored,
    FirstLoaded,
    /// The part of those in pages that the program was seen to change after a skim.
    FirstLoadedOfChanging,
    FirstStored,
    /// Lines, by the bits in the number of those that were touched before them.
    FirstLines(u32),
}

impl Touches {
    pub fn quantity(self) -> Quantity {
        match self {
            Self::Loaded => Quantity("loaded", 0),
            Self::Stored => Quantity("stored", 0),
            Self::FirstLoaded => Quantity("first loaded", 0),
            Self::FirstLoadedOfChanging => Quantity("first loaded of changing", 0),
            Self::FirstStored => Quantity("first stored", 0),
            Self::FirstLines(bits) => Quantity("first lines", bits as usize),
        }
    }
}

/// The references that may have hit or missed a cache of so many bytes. Once a thread has touched as
/// much since the skim, its first touches surely miss.
pub fn lines_in_doubt(samples: &Samples, capacity: u64) -> BySite {
    let bits = capacity.div_ceil(LINE).next_power_of_two().ilog2();
    samples.by_site((0..=bits).map(|bits| Touches::FirstLines(bits).quantity()))
}

pub struct FirstTouches;

#[derive(Default, Serialize, Deserialize)]
pub struct Counts(FxHashMap<(Touches, SiteId), u64>);

impl Counts {
    fn add(&mut self, touches: Touches, site: SiteId, amount: u64) {
        if amount > 0 {
            *self.0.entry((touches, site)).or_default() += amount;
        }
    }
}

impl engine::Counts for Counts {
    /// Only the samples' own counts are of use.
    fn merge(&mut self, _: Self) {}
}

/// Some bytes of a line that a site was the first in its slice to touch.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct First {
    line: u64,
    bytes: u64,
    site: SiteId,
    is_load: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Edges {
    Skim,
    /// With the pages that it has begun to change.
    Touches(ThreadId, Vec<First>, Vec<u64>),
}

impl engine::Edges for Edges {
    fn size(&self) -> usize {
        match self {
            Self::Skim => 0,
            Self::Touches(_, firsts, pages) => capacity_bytes(firsts) + capacity_bytes(pages),
        }
    }
}

impl Sliced for FirstTouches {
    const ORDERED: bool = false;
    type Counts = Counts;
    type Edges = Edges;

    fn want(&self, wants: &mut Wants) {
        wants.accesses = true;
    }

    fn lookout<'a>(
        &'a self,
        _: &'a Subject,
        _: &'a Wants,
    ) -> Box<dyn Lookout<'a, Counts, Edges> + 'a> {
        Box::new(SkimLookout { has_skimmed: false })
    }

    fn owners<'a>(&'a self, subject: &'a Subject, _: Option<u64>) -> Owners<'a, Counts, Edges> {
        vec![Box::new(SinceSkim {
            subject,
            threads: FxHashMap::default(),
            changing_pages: FxHashSet::default(),
            counts: Counts::default(),
        })]
    }

    fn measure(&self, counts: &Counts, _: &Subject, sheet: &mut Sheet) {
        for (&(touches, site), &amount) in &counts.0 {
            sheet.add(touches.quantity(), Some(site), amount);
        }
    }
}

impl Analysis for FirstTouches {
    const NAME: &'static str = "first touches";

    fn new(_: &Subject, _: &[&str]) -> Self {
        Self
    }

    fn write(&self, _: Counts, _: &mut Output) -> Result<(), TableError> {
        Ok(())
    }
}

struct SkimLookout {
    has_skimmed: bool,
}

impl<'a> Lookout<'a, Counts, Edges> for SkimLookout {
    fn worker(&mut self, start: &Start) -> Box<dyn Worker<Counts, Edges> + 'a> {
        let is_skimmed = start.role == Role::Skimmed;
        self.has_skimmed |= is_skimmed;
        Box::new(Watcher {
            is_skimmed,
            knows_the_past: !self.has_skimmed,
            bytes: DenseMap::default(),
            threads: FxHashMap::default(),
        })
    }
}

/// Finds the first touches within a slice.
struct Watcher {
    is_skimmed: bool,
    knows_the_past: bool,
    /// By site: loaded, and stored.
    bytes: DenseMap<[u64; 2]>,
    threads: FxHashMap<ThreadId, Trail>,
}

/// What one thread has touched in a slice.
#[derive(Default)]
struct Trail {
    pages: Pages<Page>,
    firsts: Vec<First>,
    changed_pages: Vec<u64>,
}

struct Page {
    touched: [u64; PAGE_LINES],
    is_changed: bool,
    /// Where its last first touch is in the list, if that has not gone out since.
    last: usize,
}

impl Page {
    fn new() -> Box<Self> {
        Box::new(Self { touched: [0; _], is_changed: false, last: 0 })
    }
}

impl Trail {
    #[inline(always)]
    fn touch(&mut self, access: &Access) {
        let mut address = access.address;
        let mut left = u64::from(access.size);
        while left > 0 {
            let size = left.min(LINE - address % LINE);
            let bytes = u64::MAX >> (LINE - size) << (address % LINE);
            let is_load = access.kind != AccessKind::Store;
            let first = First { line: address / LINE, bytes, site: access.site, is_load };
            self.touch_line(first, access.kind != AccessKind::Load);
            address = address.wrapping_add(size);
            left -= size;
        }
    }

    #[inline(always)]
    fn touch_line(&mut self, touch: First, is_store: bool) {
        let number = touch.line / PAGE_LINES as u64;
        let page = self.pages.get_or_insert_with(number, Page::new);
        if is_store & !page.is_changed {
            page.is_changed = true;
            self.changed_pages.push(number);
        }
        let touched = &mut page.touched[touch.line as usize % PAGE_LINES];
        let bytes = touch.bytes & !*touched;
        if bytes == 0 {
            return;
        }
        *touched |= bytes;
        let key = |first: &First| (first.line, first.site, first.is_load);
        match self.firsts.get_mut(page.last) {
            Some(last) if key(last) == key(&touch) => last.bytes |= bytes,
            _ => {
                page.last = self.firsts.len();
                self.firsts.push(First { bytes, ..touch });
            }
        }
    }

    fn post(&mut self, thread: ThreadId, outbox: &mut Outbox<Edges>) {
        let edges = Edges::Touches(thread, take(&mut self.firsts), take(&mut self.changed_pages));
        outbox.push((0, edges));
    }
}

impl Worker<Counts, Edges> for Watcher {
    fn feed(&mut self, steps: &Arc<Steps>, outbox: &mut Outbox<Edges>) {
        let Some(batch) = steps.joined.as_ref().filter(|_| !self.is_skimmed) else { return };
        for access in &batch.accesses {
            let [loaded, stored] = self.bytes.entry(access.site.0);
            *loaded += u64::from(access.size) * u64::from(access.kind != AccessKind::Store);
            *stored += u64::from(access.size) * u64::from(access.kind != AccessKind::Load);
        }
        if self.knows_the_past {
            return;
        }
        let trail = self.threads.entry(batch.thread).or_default();
        batch.accesses.iter().for_each(|access| trail.touch(access));
        if trail.firsts.len() >= POST_LENGTH {
            trail.post(batch.thread, outbox);
        }
    }

    fn finish(mut self: Box<Self>, outbox: &mut Outbox<Edges>) -> Counts {
        outbox.extend(self.is_skimmed.then_some((0, Edges::Skim)));
        self.threads.iter_mut().for_each(|(&thread, trail)| trail.post(thread, outbox));
        let mut counts = Counts::default();
        for (site, &[loaded, stored]) in self.bytes.iter() {
            counts.add(Touches::Loaded, SiteId(site), loaded);
            counts.add(Touches::Stored, SiteId(site), stored);
        }
        counts
    }
}

/// Leaves out the touches that an earlier slice since the skim has made already.
struct SinceSkim<'a> {
    subject: &'a Subject<'a>,
    threads: FxHashMap<ThreadId, Footprint>,
    changing_pages: FxHashSet<(SpaceId, u64)>,
    counts: Counts,
}

#[derive(Default)]
struct Footprint {
    pages: Pages<[u64; PAGE_LINES]>,
    lines: u64,
}

impl Owner<Counts, Edges> for SinceSkim<'_> {
    fn join(&mut self, edges: Edges) -> io::Result<()> {
        let Edges::Touches(thread, firsts, changed_pages) = edges else {
            self.threads.clear();
            return Ok(());
        };
        let space = self.subject.trace.threads()[thread.index()].start.space;
        self.changing_pages.extend(changed_pages.into_iter().map(|number| (space, number)));
        let footprint = self.threads.entry(thread).or_default();
        for First { line, bytes, site, is_load } in firsts {
            let number = line / PAGE_LINES as u64;
            let page = footprint.pages.get_or_insert_with(number, || Box::new([0; _]));
            let touched = &mut page[line as usize % PAGE_LINES];
            if *touched == 0 {
                let bits = u64::BITS - footprint.lines.leading_zeros();
                self.counts.add(Touches::FirstLines(bits), site, 1);
                footprint.lines += 1;
            }
            let new = u64::from((bytes & !*touched).count_ones());
            *touched |= bytes;
            let touches = if is_load { Touches::FirstLoaded } else { Touches::FirstStored };
            self.counts.add(touches, site, new);
            if is_load && self.changing_pages.contains(&(space, number)) {
                self.counts.add(Touches::FirstLoadedOfChanging, site, new);
            }
        }
        Ok(())
    }

    fn harvest(&mut self) -> Counts {
        take(&mut self.counts)
    }

    fn finish(self: Box<Self>) -> io::Result<Counts> {
        Ok(self.counts)
    }
}
