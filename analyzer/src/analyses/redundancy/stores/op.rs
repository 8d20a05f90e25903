//! What a worker tells an owner about stores.

use std::ops::Range;

use rewake_formats::trace::{SpaceId, ThreadId};
use serde::{Deserialize, Serialize};

use super::{silent::Likeness, writers::Who};
use crate::{
    analyses::redundancy::{
        edges::{OWNERS, owner_of, owners_of, take_log},
        pieces::{GROUP, Piece},
    },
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
    Stores(Sweep),
    Read {
        group: u64,
        bytes: u64,
    },
    /// The frames or blocks that had these bytes have ended.
    Retired {
        group: u64,
        bytes: u64,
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

/// One piece of a store.
#[derive(Clone, Copy)]
pub struct Store {
    pub piece: Piece,
    pub who: Who,
    /// Whether it is in the count of a finding already. A store counts through its first piece.
    pub is_counted: bool,
    /// The bytes that are dead if they are unread.
    pub kills: u64,
    pub unread: Unread,
}

/// Pieces of stores of one size and by one point, each where the last one ended.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Sweep {
    address: u64,
    /// The bytes of all of them.
    length: u16,
    /// Those of a whole store, or of the only piece.
    size: u8,
    /// How far into a store they end.
    into_store: u8,
    pub who: Who,
    /// Then there is only one piece.
    is_counted: bool,
    /// For the group of each piece.
    kills: u64,
    unread: Unread,
}

impl Sweep {
    #[inline(always)]
    fn new(Store { piece, who, is_counted, kills, unread }: Store) -> Self {
        let kills = if kills == piece.mask() { u64::MAX } else { kills };
        let size = piece.size as u8;
        Self {
            address: piece.address,
            length: size.into(),
            size,
            into_store: 0,
            who,
            is_counted,
            kills,
            unread,
        }
    }

    /// Takes in a piece, if that is just what would come next.
    #[inline(always)]
    fn extend(&mut self, store: &Store) -> bool {
        let is_adjacent = store.piece.address == self.address.wrapping_add(self.length.into());
        if !is_adjacent || store.who != self.who || self.is_counted {
            return false;
        }
        let next = self.piece_at(self.length, self.into_store);
        let is_next = (store.piece.size, store.is_counted, store.kills, store.unread)
            == (next.piece.size, next.is_counted, next.kills, next.unread);
        let length = self.length.checked_add(store.piece.size as u16).filter(|_| is_next);
        let Some(length) = length else { return false };
        self.length = length;
        self.into_store = self.after(self.into_store, store.piece);
        true
    }

    #[inline(always)]
    pub fn pieces(self) -> impl Iterator<Item = Store> {
        let mut done = 0;
        let mut into_store = 0;
        std::iter::from_fn(move || {
            let store = (done < self.length).then(|| self.piece_at(done, into_store))?;
            done += store.piece.size as u16;
            into_store = self.after(into_store, store.piece);
            Some(store)
        })
    }

    /// How far into a store a piece ends, given where it starts.
    #[inline(always)]
    fn after(&self, into_store: u8, piece: Piece) -> u8 {
        let end = into_store + piece.size as u8;
        if end == self.size { 0 } else { end }
    }

    /// The piece that starts so far into the sweep, and so far into a store.
    #[inline(always)]
    fn piece_at(&self, into_sweep: u16, into_store: u8) -> Store {
        let address = self.address.wrapping_add(into_sweep.into());
        let size = (u64::from(self.size) - u64::from(into_store)).min(GROUP - address % GROUP);
        let piece = Piece { address, size };
        Store {
            piece,
            who: self.who,
            is_counted: self.is_counted || into_store != 0,
            kills: self.kills & piece.mask(),
            unread: self.unread,
        }
    }
}

/// Which bytes of a piece are unread after its store.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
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
        if let Self::Silent { who, .. }
        | Self::Stores(Sweep { who, .. })
        | Self::Overwrite(_, Some(who)) = self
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

    #[inline(always)]
    pub fn store(&mut self, space: SpaceId, store: Store) {
        let owner = owner_of(store.piece.address);
        let (ops, last) = &mut self.0[owner];
        if let Some(Op::Stores(sweep)) = ops.last_mut()
            && *last == Some(space)
            && sweep.extend(&store)
        {
            return;
        }
        self.send_to(owner, space, Op::Stores(Sweep::new(store)));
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
