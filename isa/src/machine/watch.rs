//! Watched accesses: they take in mirror misses, can be cut short, and are logged.

use std::{collections::VecDeque, ops::Range};

use super::Machine;
use crate::{bits::resize, op::Op};

/// What an access does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum AccessKind {
    /// Reads.
    Load,
    /// Writes.
    Store,
    /// Reads, then writes.
    Modify,
}

/// One access to memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Access {
    /// Its first address.
    pub address: u64,
    /// What memory holds afterwards. Above 8 bytes, the offset of that in [`Log::wide`].
    pub value: u64,
    /// What memory held before, in the same form.
    pub old: u64,
    /// The instruction's [`Step::tag`](crate::Step::tag).
    pub tag: u32,
    /// Its size in bytes.
    pub size: u16,
    /// What it does.
    pub kind: AccessKind,
}

/// Consecutive instructions that ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Block {
    /// The first one's tag.
    pub tag: u32,
    /// How many retired.
    pub length: u32,
}

/// A jump, call or return that compiled code ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Transfer {
    /// `rsp` before a return, and after anything else.
    pub slot: u64,
    /// The address that it went to.
    pub target: u64,
    /// Its tag.
    pub tag: u32,
    /// How many blocks the log had after it.
    pub blocks: u32,
}

/// What a machine did, in order. Its owner empties it.
#[derive(Default)]
pub struct Log {
    /// Whether accesses are logged.
    pub enabled: bool,
    /// The accesses.
    pub accesses: Vec<Access>,
    /// The bytes of accesses wider than 8.
    pub wide: Vec<u8>,
    /// What each [`Probe`](crate::Probe) read.
    pub operands: Vec<u64>,
    /// The compiled blocks that have the duty.
    pub blocks: Vec<Block>,
    /// For each, how many accesses the log had after it.
    pub block_ends: Vec<u32>,
    /// The last instructions of the blocks that have that duty.
    pub transfers: Vec<Transfer>,
}

impl Log {
    /// Logs an access, given what memory held before and what a store left there.
    #[inline(always)]
    pub fn push(&mut self, tag: u32, kind: AccessKind, address: u64, old: &[u8], new: &[u8]) {
        if self.enabled {
            let (size, old) = (old.len() as u16, self.keep(old));
            let value = if kind == AccessKind::Load { old } else { self.keep(new) };
            self.accesses.push(Access { address, value, old, tag, size, kind });
        }
    }

    #[inline(always)]
    fn keep(&mut self, bytes: &[u8]) -> u64 {
        if bytes.len() <= 8 {
            return u64::from_le_bytes(resize(bytes));
        }
        self.wide.extend_from_slice(bytes);
        (self.wide.len() - bytes.len()) as u64
    }
}

/// What happens to the accesses of one instruction, by their numbers.
#[derive(Clone, Default)]
pub struct Watch {
    /// Whether there is anything to look at, so that most accesses check only this.
    armed: bool,
    misses: VecDeque<(u64, Range<usize>)>,
    bytes: Vec<u8>,
    horizon: Option<u64>,
    stop: Option<u64>,
    stopped: bool,
    misfit: bool,
}

impl Watch {
    /// Has an access find these bytes in memory. Numbers must rise.
    #[inline]
    pub fn push_miss(&mut self, access: u64, bytes: &[u8]) {
        // A long string instruction may never find the queue empty.
        let used = self.misses.front().map_or(self.bytes.len(), |(_, range)| range.start);
        if used > 0 {
            self.bytes.drain(..used);
            self.misses.iter_mut().for_each(|(_, at)| *at = at.start - used..at.end - used);
        }
        self.misses.push_back((access, self.bytes.len()..self.bytes.len() + bytes.len()));
        self.bytes.extend_from_slice(bytes);
        self.armed = true;
    }

    /// How many misses have not met their access yet.
    #[inline]
    pub fn waiting(&self) -> usize {
        self.misses.len()
    }

    /// Whether a miss met an access of another size.
    #[inline]
    pub fn misfit(&self) -> bool {
        self.misfit
    }

    /// Has a string instruction pause before this access, because its miss is not queued yet.
    #[inline]
    pub fn pause_before(&mut self, access: Option<u64>) {
        self.horizon = access;
    }

    /// Suppresses this access and all later ones, once no miss waits.
    pub fn stop_at(&mut self, access: u64) {
        (self.stop, self.armed) = (Some(access), true);
    }

    /// Whether an access was suppressed.
    pub fn stopped(&self) -> bool {
        self.stopped
    }

    #[inline]
    pub(super) fn clear(&mut self) {
        self.misses.clear();
        self.bytes.clear();
        (self.horizon, self.stop) = (None, None);
        (self.armed, self.stopped, self.misfit) = (false, false, false);
    }

    /// Whether a string instruction may go on as far as this access.
    pub(crate) fn may_reach(&self, access: u64) -> bool {
        !self.stopped && self.horizon.is_none_or(|horizon| access < horizon)
    }
}

impl Machine {
    /// The one access of an instruction that has no model. `new` is what a store leaves.
    pub fn access(&mut self, tag: u32, kind: AccessKind, address: u64, size: usize, new: &[u8]) {
        if self.admit(0, address, size) {
            let mut old = vec![0; size];
            self.mirror.read(address, &mut old);
            self.mirror.write(address, new);
            self.log.push(tag, kind, address, &old, new);
        }
    }

    /// The number of the first access that something must look at.
    pub(crate) fn first_watched(&self) -> u64 {
        let Watch { misses, horizon, stop, .. } = &self.watch;
        let limits = [misses.front().map(|miss| miss.0), *horizon, *stop];
        if self.log.enabled { 0 } else { limits.into_iter().flatten().min().unwrap_or(u64::MAX) }
    }

    /// The load of a read-modify-write is not logged, because its store is.
    #[inline(always)]
    pub(crate) fn load<const N: usize>(&mut self, op: &Op, number: u64, address: u64) -> [u8; N] {
        if self.watch.armed && !self.admit(number, address, N) {
            return [0; N];
        }
        let bytes = self.mirror.load(address);
        if op.kind != AccessKind::Modify {
            self.log.push(op.tag, AccessKind::Load, address, &bytes, &[]);
        }
        bytes
    }

    #[inline(always)]
    pub(crate) fn store<const N: usize>(&mut self, op: &Op, number: u64, at: u64, new: [u8; N]) {
        if !self.watch.armed || self.admit(number, at, N) {
            let old = self.mirror.replace(at, new);
            let kind = if op.kind == AccessKind::Modify { op.kind } else { AccessKind::Store };
            self.log.push(op.tag, kind, at, &old, &new);
        }
    }

    /// Applies the access's miss, if it has one, and says whether the access happens.
    #[inline(never)]
    fn admit(&mut self, number: u64, address: u64, size: usize) -> bool {
        let watch = &mut self.watch;
        if let Some((_, range)) = watch.misses.pop_front_if(|miss| miss.0 == number) {
            watch.misfit |= range.len() != size;
            self.mirror.write(address, &watch.bytes[range]);
        }
        watch.stopped |= watch.misses.is_empty() && watch.stop.is_some_and(|stop| number >= stop);
        !watch.stopped
    }
}
