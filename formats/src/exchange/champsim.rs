//! The record of a ChampSim trace, after `inc/trace_instruction.h` in ChampSim.

pub const STACK_POINTER: u8 = 6;
pub const FLAGS: u8 = 25;
pub const INSTRUCTION_POINTER: u8 = 26;

/// One instruction. Zero marks an unused register or address.
#[derive(Clone, Copy, Default)]
pub struct Record {
    pub ip: u64,
    pub is_branch: u8,
    /// ChampSim ignores it unless the record is a branch. Elsewhere it marks a record that only holds
    /// more accesses of the instruction before.
    pub taken: u8,
    pub destinations: [u8; 2],
    pub sources: [u8; 4],
    pub stores: [u64; 2],
    pub loads: [u64; 4],
}

impl Record {
    pub const SIZE: usize = 64;

    pub fn parse(bytes: &[u8; Self::SIZE]) -> Self {
        let word = |index: usize| u64::from_le_bytes(bytes.as_chunks().0[index]);
        let [is_branch, taken, first, second, sources @ ..] = word(1).to_le_bytes();
        let (stores, loads) = ([2, 3].map(word), [4, 5, 6, 7].map(word));
        Self {
            ip: word(0),
            is_branch,
            taken,
            destinations: [first, second],
            sources,
            stores,
            loads,
        }
    }

    pub fn bytes(&self) -> [[u8; 8]; 8] {
        let ([first, second], [a, b, c, d]) = (self.destinations, self.sources);
        let small = u64::from_le_bytes([self.is_branch, self.taken, first, second, a, b, c, d]);
        let ([e, f], [g, h, i, j]) = (self.stores, self.loads);
        [self.ip, small, e, f, g, h, i, j].map(u64::to_le_bytes)
    }

    pub fn continues(&self) -> bool {
        (self.is_branch, self.taken) == (0, 1)
    }
}
