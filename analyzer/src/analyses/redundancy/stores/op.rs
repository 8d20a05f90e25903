//! What a worker tells an owner about stores.

use std::ops::Range;

use rewake_formats::trace::{SpaceId, ThreadId};
use serde::{Deserialize, Serialize};

use super::{silent::Likeness, writers::Who};
use crate::{
    analyses::redundancy::edges::{OWNERS, owner_of, owners_of, take_log},
    engine::Keys,
};

/// Masks are of the bytes of a group.
#[derive(Clone, Serialize, Deserialize)]
pub enum Op {
    /// What follows happens in this space.
    Space(SpaceId),
    /// The store that follows is silent, and its last writer is the owner's to know.
    Silent {
        address: u64,
        size: u16,
        who: Who,
        likeness: Likeness,
        is_retired: bool,
    },
    /// A piece of a store.
    Store {
        address: u64,
        size: u8,
        who: Who,
        is_rest: bool,
        kills: u64,
        unread: Unread,
    },
    Read {
        group: u64,
        bytes: u64,
    },
    /// Adds to a group's masks.
    Flag {
        group: u64,
        counted: u64,
        retired: u64,
    },
    ReadRange(Range<u64>),
    Retire(Range<u64>),
    /// A range of pages.
    Unmap(Range<u64>),
    /// A write by the kernel. It kills if it has a system call.
    Overwrite(Range<u64>, Option<Who>),
    /// All memory of all spaces may have been read.
    Skim,
    /// Another interval has overlapped a thread's open one, and may have contested some of its bytes.
    Overlap {
        thread: ThreadId,
        is_contested: bool,
    },
    /// Some of those bytes.
    Contest {
        thread: ThreadId,
        group: u64,
        bytes: u64,
    },
    /// Up to the next `Resume`, the worker does not know what is contested in a thread's interval.
    Defer(ThreadId, Progress),
    /// With whether another process touched the space meanwhile.
    Resume {
        is_watched: bool,
    },
}

/// Which bytes of a piece are unread after its store.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Unread {
    None,
    /// Those that it could kill.
    Certain,
    /// All, until the worker hands in its page.
    All,
}

/// How far an interval has come.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Progress {
    /// More pieces follow. What this one finds waits for the last.
    Early {
        has_accesses: bool,
    },
    Last,
}

impl Op {
    pub fn translate(&mut self, keys: &Keys) {
        if let Self::Silent { who, .. } | Self::Store { who, .. } | Self::Overwrite(_, Some(who)) =
            self
        {
            *who = Who { point: keys.point(who.point), object: keys.object(who.object) };
        }
    }
}

/// The ops that wait to be sent, by owner, each with the space of its last.
#[derive(Default)]
pub struct Post([(Vec<Op>, Option<SpaceId>); OWNERS]);

impl Post {
    #[inline(always)]
    pub fn send(&mut self, space: SpaceId, address: u64, op: Op) {
        self.send_to(owner_of(address), space, op);
    }

    /// To all that own some of the bytes.
    pub fn spread(&mut self, space: SpaceId, bytes: &Range<u64>, op: Op) {
        owners_of(bytes).for_each(|owner| self.send_to(owner, space, op.clone()));
    }

    pub fn broadcast(&mut self, space: SpaceId, op: Op) {
        self.spread(space, &(0..u64::MAX), op);
    }

    pub fn size(&self) -> usize {
        self.0.iter().map(|(ops, _)| size_of_val(&ops[..])).sum()
    }

    pub fn take(&mut self, owner: usize) -> Vec<Op> {
        take_log(&mut self.0[owner].0)
    }

    #[inline(always)]
    fn send_to(&mut self, owner: usize, space: SpaceId, op: Op) {
        let (ops, last) = &mut self.0[owner];
        if *last != Some(space) {
            *last = Some(space);
            ops.push(Op::Space(space));
        }
        ops.push(op);
    }
}
