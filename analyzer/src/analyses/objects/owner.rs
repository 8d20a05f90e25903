//! Keeps the accounts and contents of some blocks from slice to slice, and closes them.

use std::io;

use rewake_formats::trace::{SiteId, SpaceId, ThreadId};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{
    account::{Account, Upsets},
    blocks::Block,
    contents::{self, PAGE, Page},
    edges::{Edges, LATEST, Landing, Trail, is_far},
    usage::Usages,
};
use crate::{
    engine::Owner,
    maps::{BoundedPages, BoundedRecords, Spillable},
};

/// The accounts of blocks that start in one aligned range of this size go to disk together.
const GRAIN: u64 = 1 << 10;

pub struct Keeper {
    spaces: FxHashMap<SpaceId, Space>,
    contents: BoundedPages<SpaceId, Page>,
    /// By the start of their block.
    accounts: BoundedRecords<SpaceId, Kept>,
    /// How many it has opened.
    opened: u64,
    usages: Usages,
}

#[derive(Default)]
struct Space {
    threads: FxHashMap<ThreadId, Thread>,
    upsets: Upsets,
}

#[derive(Serialize, Deserialize)]
struct Kept {
    /// Tells it from those of earlier blocks with the same start.
    serial: u64,
    account: Box<Account>,
}

impl Spillable for Kept {
    fn size(&self) -> usize {
        size_of::<Self>() + size_of::<Account>()
    }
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

impl Keeper {
    /// It keeps about `room` bytes in memory, if that is given.
    pub fn new(room: Option<u64>) -> Self {
        Self {
            spaces: FxHashMap::default(),
            contents: BoundedPages::new(room.map(|room| room - room / 4)),
            accounts: BoundedRecords::new(room.map(|room| room / 4), GRAIN),
            opened: 0,
            usages: Usages::default(),
        }
    }

    /// Counts the step of an access, if it is yet to be counted, and says whether it is scattered.
    fn land(&mut self, id: SpaceId, space: &mut Space, landing: &Landing) -> io::Result<bool> {
        let thread = space.threads.entry(landing.thread).or_default();
        let address = landing.address;
        if let Some(site) = landing.first_of {
            let Some(last) = thread.last.get(&site) else { return Ok(false) };
            let Some(kept) = self.accounts.get(id, landing.block)? else { return Ok(false) };
            if kept.serial != last.serial || last.address == address {
                return Ok(false);
            }
            kept.account.strides.see(address.wrapping_sub(last.address));
            if !is_far(last.address, address) {
                return Ok(false);
            }
        }
        let mut unseen = thread.latest.iter().rev().take(landing.unseen);
        Ok(landing.is_apart && unseen.all(|&other| is_far(other, address)))
    }

    fn append(&mut self, id: SpaceId, start: u64, later: &Account) -> io::Result<()> {
        let new = || {
            self.opened += 1;
            Kept { serial: self.opened, account: Box::default() }
        };
        self.accounts.update(id, start, new, |kept| kept.account.append(later))
    }

    fn close(&mut self, id: SpaceId, block: Block, upsets: Upsets) -> io::Result<()> {
        let account = self.accounts.take(id, block.start)?.map(|kept| *kept.account);
        let mut closing = account.unwrap_or_default().close(block, upsets);
        let range = block.range();
        let mut take = |number, page: &mut Page| {
            page.take(number, &range, |address, line| closing.see(address, line));
        };
        if block.size >= PAGE {
            let whole = contents::whole_pages(&range);
            self.contents.drain(id, whole, |number, mut page| take(number, &mut page))?;
        }
        self.contents.visit(id, contents::touched_pages(&range), take)?;
        closing.add_to(self.usages.0.entry(block.object).or_default());
        Ok(())
    }

    fn follow(&mut self, id: SpaceId, space: &mut Space, trail: Trail) -> io::Result<()> {
        let thread = space.threads.entry(trail.thread).or_default();
        if !thread.last.is_empty() {
            trail.moved.iter().for_each(|site| _ = thread.last.remove(site));
        }
        for stop in trail.stops {
            let Some(kept) = self.accounts.get(id, stop.block)? else { continue };
            thread.last.insert(stop.site, Last { serial: kept.serial, address: stop.address });
        }
        for address in trail.latest {
            thread.latest[0] = address;
            thread.latest.rotate_left(1);
        }
        Ok(())
    }
}

impl Owner<Usages, Edges> for Keeper {
    fn join(&mut self, edges: Edges) -> io::Result<()> {
        let id = edges.space;
        let mut space = self.spaces.remove(&id).unwrap_or_default();
        for landing in &edges.landings {
            if self.land(id, &mut space, landing)? {
                self.usages.0.entry(landing.object).or_default().scattered += 1;
            }
        }
        for (address, line) in &edges.lines {
            self.contents.get_or_insert_with(id, address / PAGE, Box::default)?.add(*address, line);
        }
        for (start, account) in &edges.accounts {
            self.append(id, *start, account)?;
        }
        for (block, mut upsets) in edges.deaths {
            upsets.merge(space.upsets);
            self.close(id, block, upsets)?;
        }
        for trail in edges.trails {
            self.follow(id, &mut space, trail)?;
        }
        edges.ended_threads.iter().for_each(|thread| drop(space.threads.remove(thread)));
        space.upsets.merge(edges.upsets);
        if edges.ends_space {
            self.contents.remove(id, 0..u64::MAX);
            self.accounts.clear(id);
        } else {
            self.spaces.insert(id, space);
        }
        self.contents.make_room()
    }

    fn harvest(&mut self) -> Usages {
        std::mem::take(&mut self.usages)
    }

    fn finish(self: Box<Self>) -> io::Result<Usages> {
        Ok(self.usages)
    }
}
