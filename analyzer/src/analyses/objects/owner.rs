//! Keeps the accounts and contents of some blocks from slice to slice, and closes them.

use std::io;

use rewake_formats::trace::{SiteId, SpaceId, ThreadId};
use rustc_hash::FxHashMap;

use super::{
    account::{Account, Upsets},
    blocks::Block,
    contents::{Contents, PAGE},
    edges::{Edges, LATEST, Landing, Trail, is_far},
    usage::{Usage, Usages},
};
use crate::{engine::Owner, maps::Spill};

#[derive(Default)]
pub struct Keeper {
    spaces: FxHashMap<SpaceId, Space>,
    usages: Usages,
    /// How many bytes its contents may take before they go to disk.
    room: Option<u64>,
    spill: Spill<SpaceId>,
}

impl Keeper {
    pub fn new(room: Option<u64>) -> Self {
        Self { room, ..Self::default() }
    }

    fn make_room(&mut self) -> io::Result<()> {
        let size = || self.spaces.values().map(|space| space.contents.size() as u64).sum::<u64>();
        if self.room.is_none_or(|room| size() <= room) {
            return Ok(());
        }
        for (&id, space) in &mut self.spaces {
            let mut contents = std::mem::take(&mut space.contents);
            for number in contents.page_numbers() {
                self.spill.put(id, number, contents.page(number))?;
            }
        }
        Ok(())
    }
}

#[derive(Default)]
struct Space {
    contents: Contents,
    /// By the start of their block.
    accounts: FxHashMap<u64, Box<Kept>>,
    /// How many accounts it has opened.
    opened: u64,
    threads: FxHashMap<ThreadId, Thread>,
    upsets: Upsets,
}

struct Kept {
    /// Tells it from those of earlier blocks with the same start.
    serial: u64,
    account: Account,
}

#[derive(Default)]
struct Thread {
    /// The sites whose last access was to one of the owner's blocks.
    last: FxHashMap<SiteId, Last>,
    /// Oldest first.
    latest: [u64; LATEST],
}

struct Last {
    serial: u64,
    address: u64,
}

impl Space {
    /// Counts the step of an access, if it is yet to be counted, and says whether it is scattered.
    fn land(&mut self, landing: &Landing) -> bool {
        let thread = self.threads.entry(landing.thread).or_default();
        let address = landing.address;
        if let Some(site) = landing.first_of {
            let Some(last) = thread.last.get(&site) else { return false };
            let Some(kept) = self.accounts.get_mut(&landing.block) else { return false };
            if kept.serial != last.serial || last.address == address {
                return false;
            }
            kept.account.strides.see(address.wrapping_sub(last.address));
            if !is_far(last.address, address) {
                return false;
            }
        }
        let mut unseen = thread.latest.iter().rev().take(landing.unseen);
        landing.is_apart && unseen.all(|&other| is_far(other, address))
    }

    fn append(&mut self, start: u64, later: &Account) {
        let kept = self.accounts.entry(start).or_insert_with(|| {
            self.opened += 1;
            Box::new(Kept { serial: self.opened, account: Account::default() })
        });
        kept.account.append(later);
    }

    /// Brings a page back from disk, if it is there.
    fn recall(&mut self, id: SpaceId, number: u64, spill: &mut Spill<SpaceId>) -> io::Result<()> {
        if let Some(page) = spill.take(id, number)? {
            *self.contents.page(number) = page;
        }
        Ok(())
    }

    fn close(
        &mut self,
        id: SpaceId,
        (block, mut upsets): (Block, Upsets),
        spill: &mut Spill<SpaceId>,
        usage: &mut Usage,
    ) -> io::Result<()> {
        upsets.merge(self.upsets);
        let account = self.accounts.remove(&block.start).map(|kept| kept.account);
        let mut closing = account.unwrap_or_default().close(block, upsets);
        let range = block.range();
        self.contents.take(range.clone(), |address, line| closing.see(address, line));
        // One page at a time, since the block may be larger than the room.
        for number in spill.numbers(id, range.start / PAGE..range.end.div_ceil(PAGE)) {
            self.recall(id, number, spill)?;
            let start = number * PAGE;
            let part = range.start.max(start)..range.end.min(start.saturating_add(PAGE));
            self.contents.take(part, |address, line| closing.see(address, line));
        }
        closing.add_to(usage);
        Ok(())
    }

    fn follow(&mut self, trail: Trail) {
        let thread = self.threads.entry(trail.thread).or_default();
        if !thread.last.is_empty() {
            trail.moved.iter().for_each(|site| _ = thread.last.remove(site));
        }
        for stop in trail.stops {
            let Some(kept) = self.accounts.get(&stop.block) else { continue };
            thread.last.insert(stop.site, Last { serial: kept.serial, address: stop.address });
        }
        for address in trail.latest {
            thread.latest[0] = address;
            thread.latest.rotate_left(1);
        }
    }
}

impl Owner<Usages, Edges> for Keeper {
    fn join(&mut self, edges: Edges) -> io::Result<()> {
        let space = self.spaces.entry(edges.space).or_default();
        for landing in &edges.landings {
            if space.land(landing) {
                self.usages.0.entry(landing.object).or_default().scattered += 1;
            }
        }
        for (address, line) in &edges.lines {
            space.recall(edges.space, address / PAGE, &mut self.spill)?;
            space.contents.add(*address, line);
        }
        edges.accounts.iter().for_each(|(start, account)| space.append(*start, account));
        for death in edges.deaths {
            let usage = self.usages.0.entry(death.0.object).or_default();
            space.close(edges.space, death, &mut self.spill, usage)?;
        }
        edges.trails.into_iter().for_each(|trail| space.follow(trail));
        edges.ended_threads.iter().for_each(|thread| drop(space.threads.remove(thread)));
        space.upsets.merge(edges.upsets);
        if edges.ends_space {
            self.spaces.remove(&edges.space);
            self.spill.remove(edges.space, 0..u64::MAX);
        }
        self.make_room()
    }

    fn harvest(&mut self) -> Usages {
        std::mem::take(&mut self.usages)
    }

    fn finish(self: Box<Self>) -> Usages {
        self.usages
    }
}
