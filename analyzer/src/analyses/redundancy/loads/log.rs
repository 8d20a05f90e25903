//! What a worker tells an owner about loads.
//!
//! A load may run from one owner's zone into the next. So an owner also follows the bytes just above
//! each of its zones, and counts the loads that start within one.

use std::ops::Range;

use rewake_formats::trace::{SiteId, SpaceId, ThreadId};
use serde::{Deserialize, Serialize};

use super::{
    loaded::{Loader, Page, Stretch},
    nest::OpenLoop,
};
use crate::{
    analyses::redundancy::edges::{OWNERS, owner_of, owners_of, take_log},
    engine::Keys,
    events::{ObjectKey, PointKey},
    maps::pages::PAGE,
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
    /// Its bytes are the next in the log.
    Load(FirstLoad),
    /// What the worker knows of a word that the next load touches.
    Restore(Stretch),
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
#[derive(Clone, Copy, Serialize, Deserialize)]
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
        size_of_val(&self.ops[..]) + self.bytes.len() + self.pages
    }

    pub fn translate(&mut self, keys: &Keys) {
        let new = |Loader { number, time }| Loader::new(keys.point(PointKey(number - 1)).0, time);
        for op in &mut self.ops {
            match op {
                Op::Load(load) => {
                    (load.loader, load.object) = (new(load.loader), keys.object(load.object))
                }
                Op::Restore(stretch) => stretch.loader = new(stretch.loader),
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
        for owner in followers(bytes_at(load.address, load.size.into())) {
            let line = &mut self.0[owner];
            line.address(thread);
            line.tell_loops(open);
            line.log.ops.push(Op::Load(load));
            line.log.bytes.extend_from_slice(bytes);
        }
    }

    pub fn restore(&mut self, thread: ThreadId, stretch: Stretch) {
        for owner in followers(bytes_at(stretch.address, stretch.size.into())) {
            self.send(owner, thread, Op::Restore(stretch));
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

    pub fn size(&self) -> usize {
        self.0.iter().map(|line| line.log.size()).sum()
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
