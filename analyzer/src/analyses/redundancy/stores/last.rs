//! An owner's shadow: the last store to each byte of its zones.

use std::{io, mem::take, ops::Range};

use rewake_formats::trace::{SpaceId, ThreadId};
use rustc_hash::FxHashMap;

use super::{
    bytes::{GROUP, PAGE_GROUPS, Piece},
    op::{Op, Progress, Unread},
    overlap::Bytes,
    page::{Earlier, Page, Store},
    silent,
    writers::{Who, Writer, Writers},
};
use crate::{
    analyses::redundancy::{
        findings::{Amount, Pair, Tally},
        room::Meter,
    },
    maps::{
        Spill,
        pages::{self, PAGE, Pages},
    },
};

#[derive(Default)]
struct Space {
    /// A page exists once the program has stored to it.
    shadow: Pages<Page>,
    /// How often everything has been read at once.
    epoch: u64,
}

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
    /// The space that ops are about, and its state if it has any. That is then not among the others.
    id: SpaceId,
    space: Option<Space>,
    others: FxHashMap<SpaceId, Space>,
    spill: Spill<SpaceId>,
    meter: Meter,
    doubts: FxHashMap<ThreadId, Doubts>,
    deferred: Option<(ThreadId, Progress, Doubts)>,
    writers: Writers,
    dead: Tally,
    silent: Tally,
}

impl LastStores {
    pub fn new(room: u64) -> Self {
        Self {
            id: SpaceId(0),
            space: None,
            others: FxHashMap::default(),
            spill: Spill::default(),
            meter: Meter::new(room),
            doubts: FxHashMap::default(),
            deferred: None,
            writers: Writers::default(),
            dead: Tally::default(),
            silent: Tally::default(),
        }
    }

    pub fn take_pairs(&mut self) -> impl Iterator<Item = (Pair, Amount)> {
        self.writers.pairs(take(&mut self.dead), take(&mut self.silent))
    }

    pub fn join(&mut self, ops: Vec<Op>) -> io::Result<()> {
        for op in ops {
            match op {
                Op::Space(id) => {
                    self.others.extend(self.space.take().map(|space| (self.id, space)));
                    (self.id, self.space) = (id, self.others.remove(&id));
                }
                Op::Silent { address, size, who, likeness, is_retired } => {
                    let page = self.page(address / PAGE)?;
                    let earlier = page.map(|page| page.last_store(address)).unwrap_or_default();
                    let earlier =
                        Earlier { is_retired: earlier.is_retired | is_retired, ..earlier };
                    silent::count(self.writers.of(who), likeness, earlier, size, &mut self.silent);
                }
                Op::Store { address, size, who, is_rest, kills, unread } => {
                    self.store(Piece { address, size: size.into() }, who, is_rest, kills, unread)?;
                }
                Op::Read { group, bytes } => self.read(group, bytes)?,
                Op::Flag { group, counted, retired } => {
                    if let Some(page) = self.page(group * GROUP / PAGE)? {
                        let group = &mut page.groups[group as usize % PAGE_GROUPS];
                        group.counted |= counted;
                        group.retired |= retired;
                    }
                }
                Op::ReadRange(range) => self.read_range(range)?,
                Op::Retire(range) => {
                    self.visit(&range, |page, number, _, _| page.retire(number, &range))?
                }
                Op::Unmap(numbers) => {
                    self.space.take_if(|_| numbers == pages::ALL);
                    self.space.iter_mut().for_each(|space| space.shadow.remove(numbers.clone()));
                    self.spill.remove(self.id, numbers);
                }
                Op::Overwrite(range, by) => self.overwrite(range, by)?,
                Op::Skim => self
                    .others
                    .values_mut()
                    .chain(&mut self.space)
                    .for_each(|space| space.epoch += 1),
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

    #[inline(always)]
    fn store(
        &mut self,
        piece: Piece,
        who: Who,
        is_rest: bool,
        mut kills: u64,
        unread: Unread,
    ) -> io::Result<()> {
        if self.page(piece.page())?.is_none() {
            self.make_room()?;
            let space = self.space.get_or_insert_default();
            space.shadow.put(piece.page(), self.meter.allocate(|| Page::new(0, space.epoch)));
        }
        let mut dead = &mut self.dead;
        match &mut self.deferred {
            Some((_, Progress::Last, doubts)) => {
                kills &= !doubts.contested.get(&piece.group()).unwrap_or(&0)
            }
            Some((_, _, doubts)) => dead = doubts.held.get_or_insert_default(),
            None => {}
        }
        let unread = match unread {
            Unread::None => 0,
            Unread::Certain => kills,
            Unread::All => piece.mask(),
        };
        let Space { shadow, epoch } = self.space.get_or_insert_default();
        let page = shadow.get(piece.page()).expect("it has just been made");
        page.refresh(*epoch);
        let writer = self.writers.of(who);
        page.store(Store { piece, writer, is_rest, kills, unread }, &mut self.meter, dead);
        Ok(())
    }

    #[inline(always)]
    fn read(&mut self, group: u64, bytes: u64) -> io::Result<()> {
        if let Some(page) = self.page(group * GROUP / PAGE)? {
            page.unread[group as usize % PAGE_GROUPS] &= !bytes;
        }
        Ok(())
    }

    fn read_range(&mut self, range: Range<u64>) -> io::Result<()> {
        if range == (0..u64::MAX) {
            self.space.iter_mut().for_each(|space| space.epoch += 1);
            return Ok(());
        }
        self.visit(&range, |page, number, _, _| page.read(number, &range))
    }

    /// It only reads, if another thread ran meanwhile.
    fn overwrite(&mut self, range: Range<u64>, by: Option<Who>) -> io::Result<()> {
        if by.is_some()
            && matches!(&self.deferred, Some((_, Progress::Last, doubts)) if doubts.is_overlapped)
        {
            return self.read_range(range);
        }
        let by = by.map_or(Writer::NONE, |who| self.writers.of(who));
        let epoch = self.space.as_ref().map_or(0, |space| space.epoch);
        self.visit(&range, |page, number, meter, dead| {
            page.refresh(epoch);
            Piece::within(&range, number * PAGE, PAGE)
                .for_each(|piece| page.erase(piece, by, meter, dead));
        })
    }

    fn resume(&mut self, is_watched: bool) -> io::Result<()> {
        match self.deferred.take() {
            Some((_, Progress::Last, Doubts { is_contested, contested, held: Some(held), .. })) => {
                contested.into_iter().try_for_each(|(group, bytes)| self.read(group, bytes))?;
                if !is_contested && !is_watched {
                    held.into_entries().for_each(|(key, amount)| self.dead.add(key, amount));
                }
            }
            Some((thread, Progress::Early { .. }, doubts)) => {
                _ = self.doubts.insert(thread, doubts)
            }
            _ => {}
        }
        Ok(())
    }

    /// Visits the pages that it has of a range, each with its number.
    fn visit(
        &mut self,
        range: &Range<u64>,
        mut visit: impl FnMut(&mut Page, u64, &mut Meter, &mut Tally),
    ) -> io::Result<()> {
        let Some(space) = &mut self.space else { return Ok(()) };
        let (meter, dead) = (&mut self.meter, &mut self.dead);
        space.shadow.visit(pages::numbers(range), |number, page| visit(page, number, meter, dead));
        for number in self.spill.numbers(self.id, pages::numbers(range)) {
            let Some(mut page) = self.spill.take(self.id, number)? else { continue };
            visit(&mut page, number, meter, dead);
            self.spill.put(self.id, number, &page)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn page(&mut self, number: u64) -> io::Result<Option<&mut Page>> {
        if !self.spill.is_empty() {
            self.recall(number)?;
        }
        Ok(self.space.as_mut().and_then(|space| space.shadow.get(number)))
    }

    #[inline(never)]
    fn recall(&mut self, number: u64) -> io::Result<()> {
        if let Some(page) = self.spill.take::<Box<Page>>(self.id, number)? {
            self.make_room()?;
            self.meter.add(page.size());
            self.space.get_or_insert_default().shadow.put(number, page);
        }
        Ok(())
    }

    /// Puts all pages on disk, if they take too much memory.
    fn make_room(&mut self) -> io::Result<()> {
        let mut outcome = Ok(());
        if self.meter.overflows() {
            for (&id, space) in
                self.others.iter_mut().chain(self.space.as_mut().map(|it| (&self.id, it)))
            {
                space.shadow.drain(pages::ALL, |number, page| {
                    if outcome.is_ok() {
                        outcome = self.spill.put(id, number, &page);
                    }
                });
            }
        }
        outcome
    }
}
