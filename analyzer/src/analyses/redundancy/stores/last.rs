//! An owner's shadow: the last store to each byte of its zones.

use std::{io, ops::Range};

use rewake_formats::trace::{SpaceId, ThreadId};
use rustc_hash::FxHashMap;

use super::{
    op::{Op, Progress, Store, Sweep, Unread},
    overlap::Bytes,
    page::{Page, Stored},
    silent::{self, Earlier},
    writers::{Who, Writers},
};
use crate::{
    analyses::redundancy::{
        findings::{Amount, Pair, Tally},
        pieces::{GROUP, PAGE_GROUPS, Piece},
        room::Meter,
    },
    host,
    maps::{
        BoundedPages,
        pages::{self, PAGE},
    },
};

/// What workers have told of a thread's open interval.
#[derive(Default)]
struct Doubts {
    is_overlapped: bool,
    /// Whether any bytes are, also those of other owners.
    is_contested: bool,
    contested: Bytes,
    /// What its early pieces found, until its last shows whether that holds.
    held: Option<Tally>,
}

pub struct LastStores {
    /// The space that ops are about.
    id: SpaceId,
    /// A page exists once the program has stored to it.
    shadow: BoundedPages<SpaceId, Page<u32>>,
    /// What the pages have grown by since the shadow was last told.
    meter: Meter,
    /// How often each space has been read all at once, and how often all of them have.
    full_reads: FxHashMap<SpaceId, u64>,
    skims: u64,
    /// The sum of those two for the current space.
    epoch: u64,
    doubts: FxHashMap<ThreadId, Doubts>,
    deferred: Option<(ThreadId, Progress, Doubts)>,
    writers: Writers,
    tally: Tally,
}

host::tuned! {
    fn join_stores(last: &mut LastStores, ops: Vec<Op>) -> io::Result<()> {
        last.apply(ops)
    }
}

impl LastStores {
    pub fn new(room: Option<u64>) -> Self {
        Self {
            id: SpaceId(0),
            shadow: BoundedPages::new(room),
            meter: Meter::default(),
            full_reads: FxHashMap::default(),
            skims: 0,
            epoch: 0,
            doubts: FxHashMap::default(),
            deferred: None,
            writers: Writers::default(),
            tally: Tally::default(),
        }
    }

    pub fn take_pairs(&mut self) -> impl Iterator<Item = (Pair, Amount)> {
        self.tally.take()
    }

    pub fn join(&mut self, ops: Vec<Op>) -> io::Result<()> {
        join_stores(self, ops)?;
        self.shadow.make_room()
    }

    #[inline(always)]
    fn apply(&mut self, ops: Vec<Op>) -> io::Result<()> {
        for op in ops {
            match op {
                Op::Space(id) => {
                    self.id = id;
                    self.note_epoch();
                }
                Op::Silent { address, size, who, likeness, is_retired } => {
                    let earlier = self.shadow.get(self.id, address / PAGE)?.and_then(|page| {
                        let point = self.writers.get(page.writer(address)?)?.point;
                        Some(Earlier { point, is_retired: is_retired | page.is_retired(address) })
                    });
                    silent::count(who, likeness, earlier, size, &mut self.tally);
                }
                Op::Stores(sweep) => self.store(sweep)?,
                Op::Read { group, bytes } => self.read(group, bytes)?,
                Op::Retired { group, bytes } => {
                    if let Some(page) = self.shadow.get(self.id, group * GROUP / PAGE)? {
                        page.retired[group as usize % PAGE_GROUPS] |= bytes;
                    }
                }
                Op::ReadRange(range) => self.read_range(range)?,
                Op::Retire(range) => {
                    let numbers = pages::numbers(&range);
                    self.shadow
                        .visit(self.id, numbers, |number, page| page.retire(number, &range))?
                }
                Op::Unmap(numbers) => self.unmap(numbers),
                Op::Overwrite(range, by) => self.overwrite(range, by)?,
                Op::Skim => {
                    self.skims += 1;
                    self.note_epoch();
                }
                Op::Overlap { thread, is_contested } => {
                    let doubts = self.doubts.entry(thread).or_default();
                    doubts.is_overlapped = true;
                    doubts.is_contested |= is_contested;
                }
                Op::Contest { thread, group, bytes } => {
                    *self.doubts.entry(thread).or_default().contested.entry(group).or_default() |=
                        bytes;
                }
                Op::Defer(thread, progress) => {
                    let mut doubts = self.doubts.remove(&thread).unwrap_or_default();
                    if progress == (Progress::Early { has_accesses: true }) {
                        doubts.held.get_or_insert_default();
                    }
                    self.deferred = Some((thread, progress, doubts));
                }
                Op::Resume { is_watched } => self.resume(is_watched)?,
            }
        }
        Ok(())
    }

    fn note_epoch(&mut self) {
        self.epoch = self.skims + self.full_reads.get(&self.id).unwrap_or(&0);
    }

    #[inline(always)]
    fn store(&mut self, sweep: Sweep) -> io::Result<()> {
        let writer = self.writers.number(sweep.who);
        let (tally, contested) = match &mut self.deferred {
            Some((_, Progress::Last, doubts)) => (&mut self.tally, Some(&doubts.contested)),
            Some((_, _, doubts)) => (doubts.held.get_or_insert_default(), None),
            None => (&mut self.tally, None),
        };
        for Store { piece, who, is_counted, kills, unread } in sweep.pieces() {
            let kills = kills & !contested.and_then(|all| all.get(&piece.group())).unwrap_or(&0);
            let left_unread = match unread {
                Unread::None => 0,
                Unread::Certain => kills,
                Unread::All => piece.mask(),
            };
            let new = || Box::new(Page::new(0, self.epoch));
            let page = self.shadow.get_or_insert_with(self.id, piece.page(), new)?;
            page.refresh(self.epoch);
            let unread = &mut page.unread[piece.index()];
            let dead = *unread & kills;
            *unread = *unread & !piece.mask() | left_unread;
            page.kill(piece.group(), dead, charge(&self.writers, Some(who), tally));
            page.assign(piece, Stored::new(writer, is_counted, false), &mut self.meter);
        }
        self.shadow.grew(self.meter.take());
        Ok(())
    }

    #[inline(always)]
    fn read(&mut self, group: u64, bytes: u64) -> io::Result<()> {
        if let Some(page) = self.shadow.get(self.id, group * GROUP / PAGE)? {
            page.unread[group as usize % PAGE_GROUPS] &= !bytes;
        }
        Ok(())
    }

    fn read_range(&mut self, range: Range<u64>) -> io::Result<()> {
        if range == (0..u64::MAX) {
            *self.full_reads.entry(self.id).or_default() += 1;
            self.note_epoch();
            return Ok(());
        }
        self.shadow.visit(self.id, pages::numbers(&range), |number, page| page.read(number, &range))
    }

    fn unmap(&mut self, numbers: Range<u64>) {
        if numbers == pages::ALL {
            self.full_reads.remove(&self.id);
            self.note_epoch();
        }
        self.shadow.remove(self.id, numbers);
    }

    /// It only reads, if another thread ran meanwhile.
    fn overwrite(&mut self, range: Range<u64>, by: Option<Who>) -> io::Result<()> {
        if by.is_some()
            && matches!(&self.deferred, Some((_, Progress::Last, doubts)) if doubts.is_overlapped)
        {
            return self.read_range(range);
        }
        self.shadow.visit(self.id, pages::numbers(&range), |number, page| {
            page.refresh(self.epoch);
            for piece in Piece::within(&range, number * PAGE, PAGE) {
                let dead = page.unread[piece.index()] & piece.mask();
                page.unread[piece.index()] ^= dead;
                page.kill(piece.group(), dead, charge(&self.writers, by, &mut self.tally));
                page.stores.clear(piece, &mut self.meter);
            }
        })?;
        self.shadow.grew(self.meter.take());
        Ok(())
    }

    fn resume(&mut self, is_watched: bool) -> io::Result<()> {
        match self.deferred.take() {
            Some((
                _,
                Progress::Last,
                Doubts { is_contested, contested, held: Some(mut held), .. },
            )) => {
                contested.into_iter().try_for_each(|(group, bytes)| self.read(group, bytes))?;
                if !is_contested && !is_watched {
                    held.take().for_each(|(pair, amount)| self.tally.add(pair, amount));
                }
            }
            Some((thread, Progress::Early { .. }, doubts)) => {
                _ = self.doubts.insert(thread, doubts)
            }
            _ => {}
        }
        Ok(())
    }
}

/// Counts dead bytes, given their writer's number.
#[inline(always)]
fn charge(writers: &Writers, by: Option<Who>, tally: &mut Tally) -> impl FnMut(u64, Amount) {
    move |writer, amount| {
        if let Some(who) = writers.get(writer) {
            tally.add(who.killed_by(by.map(|by| by.point)), amount);
        }
    }
}
