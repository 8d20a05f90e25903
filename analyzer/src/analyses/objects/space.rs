//! A worker's view of one address space. It closes the blocks that it sees from birth to death, and
//! tells owners of the others.

use std::mem;

use rewake_formats::trace::{AccessKind, SiteId, SpaceId, ThreadId};
use rewake_isa::syscalls::Effect;

use super::{
    account::{Account, Upsets},
    blocks::{Block, Blocks},
    contents::{Contents, PAGE},
    edges::{Edges, LATEST, Landing, Mail, OWNERS, Stop, Trail, is_far, owner_of},
    elements::{self, Element},
    usage::{Reach, Usage},
};
use crate::{
    engine::Outbox,
    events::{Access, Batch, Event, Life},
    maps::DenseMap,
};

/// A buffer's size up to this one can be a guess, as for a path. The buffer then ends with its block.
const GUESS: u64 = rewake_isa::syscalls::LONGEST_PATH;
const WRITABLE: u8 = 2;

pub type UsageByKey = DenseMap<Option<Box<Usage>>>;

#[derive(Default)]
pub struct Space {
    blocks: Blocks,
    /// By slot: what has happened in this slice.
    accounts: DenseMap<Option<Box<Account>>>,
    contents: Contents,
    /// Owners may know something of the blocks with numbers up to this one.
    shared_births: u64,
    /// Those of this slice.
    upsets: Upsets,
    pub mail: Mail,
}

/// What one has done in this slice.
#[derive(Default)]
pub struct Thread {
    /// By site.
    last: DenseMap<Last>,
    /// The addresses of its accesses outside stacks, in a ring, and how many there were.
    latest: [u64; LATEST],
    accesses: usize,
}

/// A site's last access.
#[derive(Default)]
struct Last {
    /// Those of the block. The number is 0 if there was none.
    slot: usize,
    number: u64,
    address: u64,
}

impl Thread {
    #[inline]
    fn is_apart(&self, address: u64) -> bool {
        self.latest[..self.accesses.min(LATEST)].iter().all(|&other| is_far(other, address))
    }
}

impl Space {
    /// One at a cut.
    pub fn new(blocks: Blocks) -> Self {
        Self { shared_births: blocks.births, blocks, ..Self::default() }
    }

    pub fn live(&mut self, life: &Life, usages: &mut UsageByKey) {
        let mut blocks = mem::take(&mut self.blocks);
        blocks.apply(life, |slot, block| self.close(slot, block, usages));
        self.blocks = blocks;
        // An access can reach beyond its block.
        if life.born {
            self.contents.take(life.start..life.start + life.size, |_, _| {});
        }
    }

    fn close(&mut self, slot: usize, block: Block, usages: &mut UsageByKey) {
        let account = self.accounts.existing(slot as u32).and_then(Option::take).map(|it| *it);
        if block.number > self.shared_births {
            let mut closing = account.unwrap_or_default().close(block, self.upsets);
            self.contents.take(block.range(), |address, line| closing.see(address, line));
            closing.add_to(usages.entry(block.object.0).get_or_insert_default());
            return;
        }
        let edges = self.mail.about(&block);
        self.contents.take(block.range(), |address, line| edges.lines.push((address, *line)));
        edges.accounts.extend(account.map(|account| (block.start, account)));
        edges.deaths.push((block, self.upsets));
    }

    pub fn event(&mut self, event: &Event) {
        match *event {
            Event::Gap => self.upsets.gap = self.blocks.births,
            // Another process may have it too.
            Event::Map(ref mapping) if mapping.shared && mapping.protection & WRITABLE != 0 => {
                self.touch(&Effect::Changes(mapping.start..mapping.end));
            }
            _ => {}
        }
    }

    pub fn touch(&mut self, effect: &Effect) {
        let range = effect.range();
        let slots = match effect {
            // A copy of the address space has blocks of its own.
            Effect::ReadsAll => return,
            Effect::Unknown => return self.upsets.unknown_call = self.blocks.births,
            _ if range.is_empty() => return,
            Effect::Overwrites(_) => Vec::from_iter(self.blocks.overlapping(range)),
            Effect::Writes(_) | Effect::Changes(_) if range.end - range.start > GUESS => {
                Vec::from_iter(self.blocks.overlapping(range))
            }
            _ => Vec::from_iter(self.blocks.find(range.start)),
        };
        for slot in slots {
            let account = self.accounts.entry(slot as u32).get_or_insert_default();
            account.note_outside(&self.blocks.slots[slot], effect.range(), effect.writes());
        }
    }

    #[inline]
    pub fn access(
        &mut self,
        thread: &mut Thread,
        batch: &Batch,
        access: &Access,
        element: Option<Element>,
        usages: &mut UsageByKey,
    ) {
        let &Access { address, site, kind, .. } = access;
        let last = thread.last.entry(site.0);
        let guess = Some(last.slot).filter(|&slot| self.blocks.holds(slot, address));
        let Some(slot) = guess.or_else(|| self.blocks.find(address)) else { return };
        let block = &self.blocks.slots[slot];
        let last = mem::replace(last, Last { slot, number: block.number, address });
        let usage = usages.entry(block.object.0).get_or_insert_default();
        usage.accesses += 1;
        usage.loads += u64::from(kind.reads());
        usage.loaded += u64::from(kind.reads()) * u64::from(access.size);
        usage.stores += u64::from(kind.writes());

        let [old, new] = &mut [[0; 8]; 2];
        let old = (kind == AccessKind::Modify).then(|| batch.old_bytes(access, old));
        let seen = old.into_iter().chain([batch.new_bytes(access, new)]);
        if block.is_stack {
            return seen.for_each(|bytes| self.contents.see(address, bytes));
        }
        let account = self.accounts.entry(slot as u32).get_or_insert_default();
        let offset = address - block.start;
        for bytes in seen {
            self.contents.see(address, bytes);
            let inside = &bytes[..bytes.len().min((block.size - offset) as usize)];
            usage.ranges.see(element, offset, inside);
            for value in element.iter().flat_map(|element| inside.chunks_exact(element.size())) {
                usage.values += 1;
                account.values.see(elements::bits(value));
            }
        }
        let size = access.size.into();
        usage.reach(site, Reach { accesses: 1, lowest: offset, period: 0, size });

        let mut leave_to_owner = |first_of| {
            self.mail.about(block).landings.push(Landing {
                thread: batch.thread,
                first_of,
                block: block.start,
                object: block.object,
                address,
                is_apart: thread.is_apart(address),
                unseen: LATEST.saturating_sub(thread.accesses),
            });
        };
        if last.number == block.number && last.address != address {
            account.strides.see(address.wrapping_sub(last.address));
            match is_far(last.address, address) && thread.is_apart(address) {
                true if thread.accesses < LATEST => leave_to_owner(None),
                is_scattered => usage.scattered += u64::from(is_scattered),
            }
        } else if last.number == 0 && block.number <= self.shared_births {
            leave_to_owner(Some(site));
        }
        thread.latest[thread.accesses % LATEST] = address;
        thread.accesses += 1;
    }

    pub fn contents_size(&self) -> usize {
        self.contents.size()
    }

    /// Hands the bytes of all live blocks to their owners.
    pub fn send_contents(&mut self, id: SpaceId, outbox: &mut Outbox<Edges>) {
        // Those that have died go first, since others may have taken their place.
        self.mail.send(id, outbox);
        self.contents.drain(|number, mut page| {
            let start = number * PAGE;
            for slot in self.blocks.overlapping(start..start.saturating_add(PAGE)) {
                let block = &self.blocks.slots[slot];
                let lines = &mut self.mail.about(block).lines;
                page.take(number, &block.range(), |at, line| lines.push((at, *line)));
            }
        });
        self.shared_births = self.blocks.births;
        self.mail.send(id, outbox);
    }

    pub fn leave_trail(&mut self, id: ThreadId, thread: &Thread) {
        let mut moved = Vec::new();
        let mut stops = [const { Vec::new() }; OWNERS];
        for (site, last) in thread.last.iter().filter(|(_, last)| last.number != 0) {
            let site = SiteId(site);
            moved.push(site);
            let block = &self.blocks.slots[last.slot];
            if block.number == last.number && !block.is_stack {
                let stop = Stop { site, block: block.start, address: last.address };
                stops[owner_of(block.start)].push(stop);
            }
        }
        if moved.is_empty() {
            return;
        }
        let turns = thread.accesses.saturating_sub(LATEST)..thread.accesses;
        let latest = Vec::from_iter(turns.map(|turn| thread.latest[turn % LATEST]));
        for (edges, stops) in self.mail.0.iter_mut().zip(stops) {
            let trail = Trail { thread: id, moved: moved.clone(), stops, latest: latest.clone() };
            edges.trails.push(trail);
        }
    }

    pub fn end_thread(&mut self, id: ThreadId) {
        self.mail.0.iter_mut().for_each(|edges| edges.ended_threads.push(id));
    }

    /// Sends the rest, once the contents have gone.
    pub fn end_slice(&mut self, id: SpaceId, outbox: &mut Outbox<Edges>) {
        for (slot, account) in mem::take(&mut self.accounts).into_entries() {
            let Some(account) = account else { continue };
            let block = &self.blocks.slots[slot as usize];
            self.mail.about(block).accounts.push((block.start, *account));
        }
        let upsets = mem::take(&mut self.upsets);
        self.mail.0.iter_mut().for_each(|edges| edges.upsets = upsets);
        self.mail.send(id, outbox);
    }

    /// Ends the space, and all its blocks.
    pub fn end(mut self, id: SpaceId, usages: &mut UsageByKey, outbox: &mut Outbox<Edges>) {
        let slots = mem::take(&mut self.blocks.slots).into_iter().enumerate();
        for (slot, block) in slots.filter(|(_, block)| block.size > 0) {
            self.close(slot, block, usages);
        }
        self.mail.0.iter_mut().for_each(|edges| edges.ends_space = true);
        self.mail.send(id, outbox);
    }
}
