//! What a worker tells an owner about loads.
//!
//! A load may run from one owner's zone into the next. So an owner also follows the bytes just above
//! each of its zones, and counts the loads that start within one.

use std::ops::Range;

use rewake_formats::trace::{SiteId, SpaceId, ThreadId};
use serde::{Deserialize, Serialize};

use super::{
    loaded::{Loader, Page, Remnant},
    nest::OpenLoop,
};
use crate::{
    analyses::redundancy::edges::{OWNERS, owner_of, owners_of, take_log},
    engine::Keys,
    events::ObjectKey,
    maps::{Spillable, capacity_bytes, pages::PAGE},
};

/// The size of the widest access.
const REACH: u64 = 1 << 10;

/// Times are the worker's own.
#[derive(Clone, Serialize, Deserialize)]
pub enum Op {
    /// What follows is this thread's.
    Thread(ThreadId),
    /// So many loops are still open.
    Leave(u32),
    Enter(OpenLoop),
    /// Their bytes are the next in the log.
    Loads(Sweep),
    /// What the worker knows of some bytes of the next load.
    Restore(Remnant),
    /// A page that the worker hands in, with its number.
    Page(u64, Box<Page>),
    /// The worker's times end, with these milestones, before this time.
    Lap(Box<[u32]>, u32),
    End(ThreadId),
    Retire(SpaceId, Range<u64>),
    /// A range of pages.
    Unmap(SpaceId, Range<u64>),
}

/// A load of some bytes whose last load the worker does not know.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct FirstLoad {
    pub address: u64,
    pub size: u16,
    pub site: SiteId,
    pub loader: Loader,
    pub object: ObjectKey,
    /// When the innermost loop last iterated.
    pub iterated: u32,
    /// When the frame that holds the address was entered.
    pub frame: u32,
    /// Whether it lies in one page that the worker has. The owner then hears of it again with that page,
    /// and need only compare it.
    pub is_kept: bool,
}

/// Loads by one point, each where the last one ended, at a steady pace.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Sweep {
    first: FirstLoad,
    count: u16,
    /// What each adds to the last one's time, and to when its loop iterated.
    time_step: u16,
    iterated_step: u16,
}

impl Sweep {
    #[inline(always)]
    pub fn loads(self) -> impl Iterator<Item = FirstLoad> {
        (0..self.count).map(move |index| self.load(index))
    }

    #[inline(always)]
    fn load(&self, index: u16) -> FirstLoad {
        let FirstLoad { address, size, loader, iterated, .. } = self.first;
        let after = |step: u16| u32::from(index) * u32::from(step);
        FirstLoad {
            address: address.wrapping_add(after(size).into()),
            loader: loader.with_time(loader.time().wrapping_add(after(self.time_step))),
            iterated: iterated.wrapping_add(after(self.iterated_step)),
            ..self.first
        }
    }

    /// Takes in a load, if that is just what would come next.
    #[inline(always)]
    fn extend(&mut self, load: &FirstLoad) -> bool {
        let length = u64::from(self.count) * u64::from(self.first.size);
        if load.address != self.first.address.wrapping_add(length) {
            return false;
        }
        if self.count == 1 {
            self.time_step = load.loader.time().wrapping_sub(self.first.loader.time()) as u16;
            self.iterated_step = load.iterated.wrapping_sub(self.first.iterated) as u16;
        }
        let is_next = *load == self.load(self.count) && self.count < u16::MAX;
        self.count += u16::from(is_next);
        is_next
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Log {
    pub ops: Vec<Op>,
    pub bytes: Vec<u8>,
    /// The size of the pages among the ops.
    pages: usize,
}

impl Log {
    pub fn size(&self) -> usize {
        capacity_bytes(&self.ops) + capacity_bytes(&self.bytes) + self.pages
    }

    pub fn translate(&mut self, keys: &Keys) {
        let new = |loader: Loader| loader.with_point(keys.point(loader.point()));
        for op in &mut self.ops {
            match op {
                Op::Loads(Sweep { first, .. }) => {
                    first.loader = new(first.loader);
                    first.object = keys.object(first.object);
                }
                Op::Restore(remnant) => remnant.loader = new(remnant.loader),
                Op::Page(_, page) => page.change_loaders(new),
                _ => {}
            }
        }
    }
}

/// The log for one owner.
#[derive(Default)]
struct Line {
    log: Log,
    thread: Option<ThreadId>,
    /// That thread's open loops, as the owner knows them.
    open: Vec<OpenLoop>,
}

impl Line {
    #[inline(always)]
    fn address(&mut self, thread: ThreadId) {
        if self.thread != Some(thread) {
            self.thread = Some(thread);
            self.open.clear();
            self.log.ops.push(Op::Thread(thread));
        }
    }

    #[inline(always)]
    fn load(&mut self, thread: ThreadId, load: FirstLoad, bytes: &[u8], open: &[OpenLoop]) {
        self.address(thread);
        self.tell_loops(open);
        let is_taken = match self.log.ops.last_mut() {
            Some(Op::Loads(sweep)) => sweep.extend(&load),
            _ => false,
        };
        if !is_taken {
            let sweep = Sweep { first: load, count: 1, time_step: 0, iterated_step: 0 };
            self.log.ops.push(Op::Loads(sweep));
        }
        self.log.bytes.extend_from_slice(bytes);
    }

    /// A loop that is still in the same run has the same loops around it, in the same iterations.
    #[inline(always)]
    fn tell_loops(&mut self, open: &[OpenLoop]) {
        let is_same = |(a, b): (&OpenLoop, &OpenLoop)| (a.id, a.entered) == (b.id, b.entered);
        let kept = self.open.iter().zip(open).rposition(is_same).map_or(0, |last| last + 1);
        if kept == open.len() && kept == self.open.len() {
            return;
        }
        // The innermost of those may have iterated, and a load only says that of its own innermost.
        let kept = kept.saturating_sub(1);
        self.open.truncate(kept);
        self.open.extend(&open[kept..]);
        self.log.ops.push(Op::Leave(kept as u32));
        self.log.ops.extend(open[kept..].iter().copied().map(Op::Enter));
    }
}

/// The logs that wait to be sent, by owner.
#[derive(Default)]
pub struct Post([Line; OWNERS]);

/// The owners that follow some of a range of bytes.
#[inline(always)]
fn followers(bytes: Range<u64>) -> impl Iterator<Item = usize> {
    owners_of(&(bytes.start.saturating_sub(REACH)..bytes.end))
}

fn bytes_at(address: u64, size: u64) -> Range<u64> {
    address..address.saturating_add(size)
}

impl Post {
    #[inline(always)]
    pub fn load(&mut self, thread: ThreadId, load: FirstLoad, bytes: &[u8], open: &[OpenLoop]) {
        if load.is_kept {
            return self.0[owner_of(load.address)].load(thread, load, bytes, open);
        }
        for owner in followers(bytes_at(load.address, load.size.into())) {
            self.0[owner].load(thread, load, bytes, open);
        }
    }

    pub fn restore(&mut self, thread: ThreadId, remnant: Remnant) {
        for owner in followers(bytes_at(remnant.address, remnant.size.into())) {
            self.send(owner, thread, Op::Restore(remnant));
        }
    }

    pub fn page(&mut self, thread: ThreadId, number: u64, page: Box<Page>) {
        let own = owner_of(number * PAGE);
        let mut send = |owner: usize, page: Box<Page>| {
            self.0[owner].log.pages += page.size();
            self.send(owner, thread, Op::Page(number, page));
        };
        for other in followers(bytes_at(number * PAGE, 1)).filter(|&owner| owner != own) {
            send(other, page.clone());
        }
        send(own, page);
    }

    /// Sends an op that names its space to all that follow some of the bytes.
    pub fn spread(&mut self, bytes: Range<u64>, op: Op) {
        followers(bytes).for_each(|owner| self.0[owner].log.ops.push(op.clone()));
    }

    pub fn lap(&mut self, thread: ThreadId, milestones: &[u32], end: u32) {
        for owner in 0..OWNERS {
            self.send(owner, thread, Op::Lap(milestones.into(), end));
            self.0[owner].thread = None;
        }
    }

    /// The bytes that wait, without the spare room that stays here.
    pub fn size(&self) -> usize {
        let size = |log: &Log| size_of_val(&log.ops[..]) + log.bytes.len() + log.pages;
        self.0.iter().map(|line| size(&line.log)).sum()
    }

    pub fn take(&mut self, owner: usize) -> Log {
        let Log { ops, bytes, pages } = &mut self.0[owner].log;
        Log { ops: take_log(ops), bytes: take_log(bytes), pages: std::mem::take(pages) }
    }

    fn send(&mut self, owner: usize, thread: ThreadId, op: Op) {
        self.0[owner].address(thread);
        self.0[owner].log.ops.push(op);
    }
}
