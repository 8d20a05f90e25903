//! Stores at the [edges](crate::analyses::redundancy::edges) of a shard, in spaces with one thread.

use std::ops::Range;

use rewake_formats::trace::SpaceId;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use super::{
    bytes::{GROUP, PAGE_GROUPS, Piece},
    writers::{Writer, Writers},
    writes::Writes,
};
use crate::{
    analyses::redundancy::{
        edges::{Sweep, Swept},
        findings::{Amount, Findings, Kind, Pair, Tally, Traits},
        pages::{self, PAGE, Pages},
        passes::Pass,
    },
    engine::Keys,
    events::{Access, ObjectKey, PointKey},
};

#[derive(Default, Serialize, Deserialize)]
pub struct Edges {
    /// What the numbers of writers stand for, from 1 on.
    pub writers: Vec<(PointKey, ObjectKey)>,
    /// A space that is here twice has the earlier part first.
    pub spaces: Vec<(SpaceId, Vec<Touch>)>,
}

#[derive(Serialize, Deserialize)]
pub enum Touch {
    /// A piece of a store with new bytes, and those of them that it may kill.
    Store {
        piece: Piece,
        writer: Writer,
        kills: u64,
    },
    /// A silent store that was counted without a last writer.
    Silent {
        address: u64,
        size: u16,
        writer: Writer,
        traits: u8,
    },
    /// Bytes of a group that were loaded.
    Read(u64, u64),
    KernelWrite(Range<u64>, Writer),
    Sweep(Sweep),
    /// A stretch of the shadow at the end.
    Last(Last),
}

/// The masks are the piece's part of its group's.
#[derive(Serialize, Deserialize)]
pub struct Last {
    pub piece: Piece,
    pub writer: Writer,
    pub unread: u64,
    pub counted: u64,
    pub retired: u64,
}

/// The bytes of a group that a shard has touched, even if they were unmapped since.
#[derive(Clone, Copy, Default)]
struct Seen {
    stored: u64,
    read: u64,
}

/// Logs what a shard does to bytes that it has not stored to.
#[derive(Default)]
pub struct Firsts {
    seen: Pages<[Seen; PAGE_GROUPS]>,
    swept: Swept,
    kernel_writes: FxHashSet<Range<u64>>,
    /// The highest return so far.
    stack_top: u64,
    log: Vec<Touch>,
}

impl Firsts {
    /// `silent` gives a store's traits if it is silent. No store kills if it is `watched`.
    #[inline(always)]
    pub fn access(
        &mut self,
        access: &Access,
        mut writer: impl FnMut() -> Writer,
        silent: impl Fn() -> Option<u8>,
        watched: bool,
    ) {
        for piece in Piece::all(access.address, access.size.into()) {
            let new = || Some(Box::new([Seen::default(); _]));
            let Some(page) = self.seen.get_or(piece.page(), new) else { continue };
            let (seen, mask) = (&mut page[piece.index()], piece.mask());
            seen.read |= mask * u64::from(access.kind.reads());
            if mask & !seen.stored != 0 && access.kind.writes() {
                let (writer, address) = (writer(), access.address);
                if piece.address == address && seen.stored >> piece.offset() & 1 == 0 {
                    let size = access.size;
                    self.log.extend(silent().map(|traits| Touch::Silent {
                        address,
                        size,
                        writer,
                        traits,
                    }));
                }
                let kills = if watched { 0 } else { mask & !seen.stored & !seen.read };
                self.log.push(Touch::Store { piece, writer, kills });
                seen.stored |= mask;
            }
        }
    }

    pub fn sweep(&mut self, sweep: Sweep) {
        self.log.extend(self.swept.if_new(sweep).map(Touch::Sweep));
    }

    /// A return, which ends all of the stack below its slot.
    pub fn leave(&mut self, below: Range<u64>) {
        if below.end > self.stack_top {
            self.stack_top = below.end;
            self.sweep(Sweep::Retire(below));
        }
    }

    pub fn kernel_write(&mut self, range: &Range<u64>, by: Writer) {
        if self.kernel_writes.insert(range.clone()) {
            self.log_reads(pages::numbers(range));
            self.log.push(Touch::KernelWrite(range.clone(), by));
        }
    }

    pub fn finish(mut self) -> Vec<Touch> {
        self.log_reads(pages::ALL);
        self.log
    }

    fn log_reads(&mut self, pages: Range<u64>) {
        self.seen.visit(pages, |number, page| {
            for (group, seen) in (number * (PAGE / GROUP)..).zip(page) {
                if let read @ 1.. = seen.read & !seen.stored {
                    self.log.push(Touch::Read(group, read));
                }
            }
        });
    }
}

impl Edges {
    pub fn translate(&mut self, keys: &Keys) {
        for (point, object) in &mut self.writers {
            (*point, *object) = (keys.point(*point), keys.object(*object));
        }
    }

    pub fn join(
        self,
        all: &mut Writers,
        past: &mut FxHashMap<SpaceId, Writes>,
        findings: &mut Findings,
    ) {
        let numbers: Vec<_> =
            self.writers.iter().map(|&(point, object)| all.of(point, object)).collect();
        let own = |writer: Writer| {
            numbers.get(writer.0.wrapping_sub(1) as usize).copied().unwrap_or_default()
        };
        let (pass, mut dead) = (&mut Pass::unlimited(), Tally::default());
        for (space, log) in self.spaces {
            let writes = past.entry(space).or_default();
            for touch in log {
                match touch {
                    Touch::Store { piece, writer, kills } => {
                        writes.erase(piece, (kills, own(writer)), pass, &mut dead);
                    }
                    Touch::Silent { address, size, writer, traits } => {
                        let earlier = writes.last_store(address);
                        let ends = all.get(own(writer)).zip(all.get(earlier.writer));
                        let Some(((point, object), (other, _))) = ends else { continue };
                        let alone = Pair {
                            traits: Traits(traits),
                            ..Pair::new(Kind::SilentStore, point, object)
                        };
                        let traits = Traits(Traits::REUSED * u8::from(earlier.is_retired));
                        let amount = Amount { count: 1, bytes: size.into() };
                        findings.subtract(alone, amount);
                        findings.add([(Pair { other: Some(other), traits, ..alone }, amount)]);
                    }
                    Touch::Read(group, bytes) => writes.read_group(group, bytes),
                    Touch::KernelWrite(range, by) => {
                        writes.overwrite(&range, own(by), pass, &mut dead)
                    }
                    Touch::Sweep(sweep) => writes.sweep(&sweep),
                    Touch::Last(last) => {
                        writes.restore(&Last { writer: own(last.writer), ..last }, pass)
                    }
                }
            }
        }
        findings.add(super::dead_pairs(dead, all));
    }
}
