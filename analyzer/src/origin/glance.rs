//! Tells whether a stretch of the run may write to some places. That costs far less than to tag it.

use std::{collections::BTreeSet, ops::Range};

use rewake_formats::trace::{SpaceId, ThreadId};
use rustc_hash::FxHashMap;

use super::{
    flow::{RAX, register_bits},
    heritage::{Bank, Place, WORD},
    plan::Plans,
};
use crate::{
    events::{Access, Batch, Event, Step, Steps},
    outside::{Scouted, Touch},
};

/// `clone`, `fork`, `vfork` and `clone3`, which hand bytes to a child.
const BIRTHS: [u64; 4] = [56, 57, 58, 435];

const LINE_BITS: u32 = 6;
const FILTER: usize = 1 << 16;

/// The places that open votes are for.
pub struct Watched {
    /// The address of each aligned word.
    words: BTreeSet<(SpaceId, u64)>,
    /// By the low bits of a line's number: whether it may have such a word.
    filter: Vec<bool>,
    /// As [`register_bits`].
    registers: FxHashMap<ThreadId, u64>,
}

impl Watched {
    pub fn new(places: impl IntoIterator<Item = Place>) -> Self {
        let mut watched = Self {
            words: BTreeSet::new(),
            filter: vec![false; FILTER],
            registers: FxHashMap::default(),
        };
        for place in places {
            match place {
                Place::Register { thread, bank, at } => {
                    *watched.registers.entry(thread).or_default() |= bits(bank, at);
                }
                Place::Memory { space, address, .. } => {
                    watched.words.insert((space, word_of(address)));
                    watched.filter[(address >> LINE_BITS) as usize % FILTER] = true;
                }
            }
        }
        watched
    }

    pub fn covers(&self, place: Place) -> bool {
        match place {
            Place::Register { thread, bank, at } => {
                self.registers.get(&thread).is_some_and(|all| bits(bank, at) & !all == 0)
            }
            Place::Memory { space, address, .. } => self.words.contains(&(space, word_of(address))),
        }
    }

    /// `outside` is moved through the steps.
    pub fn is_hit_by_steps(&self, steps: &Steps, outside: &mut Scouted, plans: &Plans) -> bool {
        let is_hit = |step: &Step| {
            outside.step(step);
            let writes = |touch: &Touch| {
                touch.effect.writes() && self.overlaps(touch.space, touch.effect.range())
            };
            match step {
                Step::Window(_) => true,
                Step::Close(interval) => outside.touches(interval.batch.thread).iter().any(writes),
                _ => false,
            }
        };
        steps.joined.as_ref().is_some_and(|batch| self.is_hit_by(batch, plans))
            || steps.steps.iter().any(is_hit)
    }

    #[inline(never)]
    pub fn is_hit_by(&self, batch: &Batch, plans: &Plans) -> bool {
        let registers = self.registers.get(&batch.thread).copied().unwrap_or(0);
        let happens = |event: &Event| match event {
            Event::Syscall(call) => {
                BIRTHS.contains(&call.number) || registers & register_bits(RAX..RAX + 1) != 0
            }
            Event::SignalEntry { .. } | Event::SignalReturn { .. } | Event::Gap => registers != 0,
            _ => event.remapped().is_some_and(|range| self.overlaps(batch.space, range)),
        };
        let stores = |access: &Access| {
            access.kind.writes()
                && access.lines(LINE_BITS).any(|line| self.filter[line as usize % FILTER])
                && self.overlaps(batch.space, bytes_of(access))
        };
        let sets_register = |&block| plans.of(block).written & registers != 0;
        batch.starts_segment
            || batch.marks.iter().any(|mark| happens(&mark.event))
            || registers != 0 && batch.blocks.iter().any(sets_register)
            || batch.accesses.iter().any(stores)
    }

    fn overlaps(&self, space: SpaceId, range: Range<u64>) -> bool {
        !range.is_empty()
            && self.words.range((space, word_of(range.start))..(space, range.end)).next().is_some()
    }
}

/// A file that is put aside counts as all registers, since the instructions that move it set some.
fn bits(bank: Bank, at: u16) -> u64 {
    if bank == Bank::Live { register_bits(at.into()..usize::from(at) + 1) } else { u64::MAX }
}

fn word_of(address: u64) -> u64 {
    address - address % WORD as u64
}

fn bytes_of(access: &Access) -> Range<u64> {
    access.address..access.address.saturating_add(access.size.into())
}
