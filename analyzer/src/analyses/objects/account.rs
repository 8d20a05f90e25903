//! What is kept for a block while it lives, and what that adds to its object when it dies.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{
    blocks::Block,
    contents::Line,
    frequent::Candidates,
    usage::{Usage, rank},
};
use crate::maps::mix;

#[derive(Default, Serialize, Deserialize)]
pub struct Account {
    pub values: Candidates,
    pub strides: Candidates,
    /// The smallest ranges that cover all that the kernel or `realloc` used, and what the kernel wrote.
    /// Another process counts as the kernel.
    used: Range<u64>,
    overwritten: Range<u64>,
}

/// How many blocks an address space had borne at its latest events that concern them all.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Upsets {
    pub gap: u64,
    /// A call that may have touched anything.
    pub unknown_call: u64,
}

impl Upsets {
    pub fn merge(&mut self, other: Self) {
        self.gap = self.gap.max(other.gap);
        self.unknown_call = self.unknown_call.max(other.unknown_call);
    }
}

impl Account {
    /// Notes that something outside may have used the part of a range that lies in the block.
    pub fn note_outside(&mut self, block: &Block, range: Range<u64>, writes: bool) {
        let range = range.start.max(block.start)..range.end.min(block.range().end);
        widen(&mut self.used, &range);
        if writes {
            widen(&mut self.overwritten, &range);
        }
    }

    pub fn append(&mut self, later: &Self) {
        self.values.append(&later.values);
        self.strides.append(&later.strides);
        widen(&mut self.used, &later.used);
        widen(&mut self.overwritten, &later.overwritten);
    }

    /// Starts to sum up a block that has died.
    pub fn close(mut self, block: Block, upsets: Upsets) -> Closing {
        widen(&mut self.used, &(block.start..block.start + block.copied));
        if block.number <= upsets.unknown_call {
            self.note_outside(&block, block.range(), true);
        }
        let is_complete = !block.has_past && block.number > upsets.gap;
        Closing { account: self, block, is_complete, touched: 0, zero: 0, hash: 0 }
    }
}

/// The account of a dead block, which is yet to see its bytes.
pub struct Closing {
    account: Account,
    block: Block,
    /// Whether the block was seen from birth to death.
    is_complete: bool,
    /// The bytes that only the program touched, and those that were only ever zero.
    touched: u64,
    zero: u64,
    hash: u64,
}

impl Closing {
    /// Takes the block's part of the line at an address. The order does not matter.
    #[inline]
    pub fn see(&mut self, line_start: u64, line: &Line) {
        let Account { used, overwritten, .. } = &self.account;
        for byte in line.bytes() {
            let address = line_start + byte.offset;
            self.touched += u64::from(!used.contains(&address));
            self.zero += u64::from(byte.was_always_zero && !overwritten.contains(&address));
            self.hash = self.hash.wrapping_add(mix(address - self.block.start, byte.value.into()));
        }
    }

    pub fn add_to(self, usage: &mut Usage) {
        let Self { account, block, is_complete, touched, zero, hash } = self;
        let size = block.size;
        usage.merge(Usage {
            blocks: 1,
            bytes: size,
            largest_block: size,
            incomplete: u64::from(!is_complete),
            untouched: size - touched - (account.used.end - account.used.start),
            zero,
            written_outside: account.overwritten.end - account.overwritten.start,
            ..Usage::default()
        });
        usage.frequent_values.add(account.values.counts().map(|(bits, count)| (rank(bits), count)));
        let stride =
            |(step, count): (u64, _)| (((step as i64).unsigned_abs(), step >> 63 != 0), count);
        usage.strides.add(account.strides.counts().map(stride));
        let is_known = is_complete && hash != 0 && account.overwritten.is_empty();
        usage.contents.add((is_known && block.is_heap).then_some(((hash, size), 1)));
    }
}

fn widen(all: &mut Range<u64>, more: &Range<u64>) {
    match (all.is_empty(), more.is_empty()) {
        (_, true) => {}
        (true, _) => *all = more.clone(),
        _ => *all = all.start.min(more.start)..all.end.max(more.end),
    }
}
