//! The tables that lead from an address in the program to its unit.

use rustc_hash::FxHashMap;

/// Entries in the table for indirect jumps.
pub const LINKS: usize = 1 << 15;

pub struct Links {
    /// What stands in for a missing unit.
    leave: usize,
    /// For each target of direct jumps: the code that it leads to, and its index.
    pub cells: Vec<usize>,
    indices: FxHashMap<u64, usize>,
    /// By the low bits of an address. They count from `leave`, so that a table of zeros links nothing.
    pub indirect: Box<[usize]>,
}

/// Where a unit starts.
#[derive(Clone, Copy)]
pub struct Start {
    pub ip: u64,
    pub cell: usize,
    /// In the host's memory: its check of the address, and its code after that.
    pub check: usize,
    pub code: usize,
}

impl Links {
    pub fn new(leave: usize) -> Self {
        let indirect = vec![0; LINKS].into();
        Self { leave, cells: Vec::new(), indices: FxHashMap::default(), indirect }
    }

    /// The index of an address's cell.
    pub fn cell(&mut self, ip: u64) -> usize {
        *self.indices.entry(ip).or_insert_with(|| {
            self.cells.push(self.leave);
            self.cells.len() - 1
        })
    }

    #[inline]
    pub fn link(&mut self, start: &Start) {
        self.cells[start.cell] = start.code;
        self.indirect[slot(start.ip)] = start.check.wrapping_sub(self.leave);
    }

    pub fn unlink(&mut self, start: &Start) {
        self.cells[start.cell] = self.leave;
        self.indirect[slot(start.ip)] = 0;
    }
}

fn slot(ip: u64) -> usize {
    ip as usize / 2 % LINKS
}
