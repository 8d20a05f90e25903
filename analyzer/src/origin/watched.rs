//! Finds the last piece of a replay that writes to each of some places. That costs far less than to
//! tag it.

use std::{collections::BTreeMap, ops::Range};

use rewake_formats::trace::{SpaceId, ThreadId};

use super::{
    flow::register_bits,
    heritage::{Bank, Place, WORD},
    tagger::Change,
    writes::accesses_at_close,
};
use crate::events::{Access, Step, Steps};

const LINE_BITS: u32 = 6;
const FILTER: usize = 1 << 16;

/// The places that open votes are for, each with the number of the last piece that may have changed it.
pub struct Watched {
    /// By the address of the aligned word.
    words: BTreeMap<(SpaceId, u64), Option<usize>>,
    /// By the low bits of a line's number: whether it may have such a word.
    filter: Vec<bool>,
    /// By their [`register_bits`].
    registers: BTreeMap<(ThreadId, u64), Option<usize>>,
}

impl Watched {
    pub fn new(places: impl IntoIterator<Item = Place>) -> Self {
        let mut watched = Self {
            words: BTreeMap::new(),
            filter: vec![false; FILTER],
            registers: BTreeMap::new(),
        };
        for place in places {
            match place {
                Place::Register { thread, bank, at } => {
                    watched.registers.insert((thread, bits(bank, at)), None);
                }
                Place::Memory { space, address, .. } => {
                    watched.words.insert((space, word_of(address)), None);
                    watched.filter[(address >> LINE_BITS) as usize % FILTER] = true;
                }
            }
        }
        watched
    }

    pub fn has_registers(&self) -> bool {
        !self.registers.is_empty()
    }

    pub fn last_write(&self, place: Place) -> Option<usize> {
        match place {
            Place::Register { thread, bank, at } => self.registers[&(thread, bits(bank, at))],
            Place::Memory { space, address, .. } => self.words[&(space, word_of(address))],
        }
    }

    /// Takes some steps of a piece, and what they did to a tagger.
    pub fn note(&mut self, steps: &Steps, changes: &[Change], piece: usize) {
        for change in changes {
            match *change {
                Change::Memory(space, ref bytes) => self.write(space, bytes, piece),
                Change::Registers(thread, written) => {
                    let own = self.registers.range_mut((thread, 0)..=(thread, u64::MAX));
                    let hit = own.filter(|((_, bits), _)| bits & written != 0);
                    hit.for_each(|(_, last)| *last = Some(piece));
                }
            }
        }
        for step in &steps.steps {
            if let Step::Close(interval) = step {
                self.note_stores(interval.batch.space, accesses_at_close(interval), piece);
            }
        }
    }

    #[inline(never)]
    fn note_stores(&mut self, space: SpaceId, accesses: &[Access], piece: usize) {
        for access in accesses {
            let may_hit = access.lines(LINE_BITS).any(|line| self.filter[line as usize % FILTER]);
            if may_hit && access.kind.writes() {
                let end = access.address.saturating_add(access.size.into());
                self.write(space, &(access.address..end), piece);
            }
        }
    }

    fn write(&mut self, space: SpaceId, bytes: &Range<u64>, piece: usize) {
        if !bytes.is_empty() {
            let words = self.words.range_mut((space, word_of(bytes.start))..(space, bytes.end));
            words.for_each(|(_, last)| *last = Some(piece));
        }
    }
}

/// A file that is put aside counts as all registers, since the instructions that move it set some.
fn bits(bank: Bank, at: u16) -> u64 {
    if bank == Bank::Live { register_bits(at.into()..usize::from(at) + 1) } else { u64::MAX }
}

fn word_of(address: u64) -> u64 {
    address - address % WORD as u64
}
