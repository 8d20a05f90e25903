//! The records of a ChampSim trace, after `inc/trace_instruction.h` and `inc/instruction.h` in ChampSim.

use crate::trace::{ChampsimFields, Flow};

pub const STACK_POINTER: u8 = 6;
pub const FLAGS: u8 = 25;
pub const INSTRUCTION_POINTER: u8 = 26;

/// Which of the two kinds of record a file has. Nothing in the file says so.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecordLayout {
    /// 64 bytes.
    Standard,
    /// 96 bytes, which ChampSim reads with `--cloudsuite`.
    CloudSuite,
}

impl RecordLayout {
    pub(super) fn size(self) -> usize {
        match self {
            Self::Standard => 64,
            Self::CloudSuite => 96,
        }
    }

    /// How many registers a record can write, and how many addresses.
    pub(super) fn outputs(self) -> usize {
        match self {
            Self::Standard => 2,
            Self::CloudSuite => 4,
        }
    }

    /// The offset of the first address.
    fn addresses(self) -> usize {
        (REGISTERS + self.outputs() + INPUTS).next_multiple_of(8)
    }
}

/// The offset of the first register.
const REGISTERS: usize = 10;
/// How many registers a record can read, and how many addresses.
const INPUTS: usize = 4;

/// One instruction. Zero marks an unused address.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Record {
    pub ip: u64,
    /// ChampSim ignores it unless the record is a branch. Elsewhere it marks a record that only holds
    /// more accesses of the instruction before.
    pub taken: u8,
    pub fields: ChampsimFields,
    pub stores: [u64; 4],
    pub loads: [u64; INPUTS],
}

/// The first that fit, and then zeros.
pub fn slots<T: Default, const N: usize>(items: impl IntoIterator<Item = T>) -> [T; N] {
    let mut items = items.into_iter().fuse();
    std::array::from_fn(|_| items.next().unwrap_or_default())
}

impl Record {
    /// `bytes` has the layout's size.
    #[inline]
    pub fn parse(bytes: &[u8], layout: RecordLayout) -> Self {
        let (destinations, sources) = bytes[REGISTERS..].split_at(layout.outputs());
        let (stores, rest) = bytes[layout.addresses()..].split_at(8 * layout.outputs());
        let (loads, address_spaces) = rest.split_at(8 * INPUTS);
        let words =
            |bytes: &[u8]| slots(bytes.as_chunks().0.iter().map(|w| u64::from_le_bytes(*w)));
        Self {
            ip: u64::from_le_bytes(bytes.as_chunks().0[0]),
            taken: bytes[9],
            fields: ChampsimFields {
                is_branch: bytes[8],
                destinations: slots(destinations.iter().copied()),
                sources: slots(sources.iter().copied()),
                address_spaces: slots(address_spaces.iter().copied()),
            },
            stores: words(stores),
            loads: words(loads),
        }
    }

    /// Puts its bytes in place of those in `out`.
    pub fn encode(&self, layout: RecordLayout, out: &mut Vec<u8>) {
        out.clear();
        out.extend(self.ip.to_le_bytes());
        out.extend([self.fields.is_branch, self.taken]);
        out.extend(&self.fields.destinations[..layout.outputs()]);
        out.extend(self.fields.sources);
        out.resize(layout.addresses(), 0);
        for address in self.stores[..layout.outputs()].iter().chain(&self.loads) {
            out.extend(address.to_le_bytes());
        }
        if layout == RecordLayout::CloudSuite {
            out.extend(self.fields.address_spaces);
            out.resize(layout.size(), 0);
        }
    }

    pub fn continues(&self) -> bool {
        (self.fields.is_branch, self.taken) == (0, 1) && self.flow() == Flow::Next
    }

    /// The kind of branch that ChampSim takes it for.
    #[inline]
    pub fn flow(&self) -> Flow {
        let ChampsimFields { destinations, sources, .. } = self.fields;
        if !destinations.contains(&INSTRUCTION_POINTER) {
            return Flow::Next;
        }
        let special = [STACK_POINTER, FLAGS, INSTRUCTION_POINTER];
        let [reads_stack, reads_flags, reads_ip] = special.map(|number| sources.contains(&number));
        let reads_other = sources.iter().any(|number| *number != 0 && !special.contains(number));
        let writes_stack = destinations.contains(&STACK_POINTER);
        let is_call_or_return = reads_stack && writes_stack;
        match (reads_ip, reads_flags, reads_other) {
            (_, false, false) if !reads_stack => Flow::Jump,
            (false, false, true) if !reads_stack => Flow::IndirectJump,
            (true, ..) if !reads_stack && !writes_stack => Flow::Conditional,
            (true, false, false) if is_call_or_return => Flow::Call,
            (true, false, true) if is_call_or_return => Flow::IndirectCall,
            (false, ..) if is_call_or_return => Flow::Return,
            _ => Flow::OtherBranch,
        }
    }
}
