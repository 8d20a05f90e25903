//! Runs compiled code: the only place where its pointers meet Rust's.

#![allow(unsafe_code)]

use std::{collections::BTreeMap, sync::Arc};

use memmap2::{Mmap, MmapMut};

use super::{Compiler, Unit};
use crate::{Log, Machine, Routine};

/// Entries in the table that leads from an address to its unit.
pub const LINKS: usize = 1 << 15;

/// The most instructions in one run. The log has room for them, so that units need not check.
const BUDGET: usize = 4096;
/// Each unit is added by making its chunk writable for a moment, which costs more for a large one.
const CHUNK: usize = 1 << 17;
/// Enough for a unit's constants.
const ALIGNMENT: usize = 32;

/// The log's columns, by their places in [`Frame::columns`].
pub const ACCESSES: usize = 0;
pub const WIDE: usize = 1;
pub const OPERANDS: usize = 2;
pub const BLOCKS: usize = 3;
pub const BLOCK_ENDS: usize = 4;
pub const TRANSFERS: usize = 5;
pub const COLUMNS: usize = 6;

pub fn link_slot(ip: u64) -> usize {
    ip as usize / 2 % LINKS
}

/// What compiled code needs of the machine in the form of plain addresses. It holds during one run.
#[repr(C)]
pub struct Frame {
    /// How many more instructions may run. A path through a unit pays when it ends.
    pub(super) budget: i64,
    pub(super) granules: usize,
    pub(super) links: usize,
    pub(super) leave: usize,
    pub(super) columns: [Column; COLUMNS],
}

impl Frame {
    pub const EMPTY: Self = Self {
        budget: 0,
        granules: 0,
        links: 0,
        leave: 0,
        columns: [Column { start: 0, length: 0 }; COLUMNS],
    };
}

/// A vector of the log, with its length in bytes.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Column {
    pub start: usize,
    pub length: usize,
}

impl Column {
    #[inline(always)]
    fn lend<T>(vector: &mut Vec<T>, rows_per_instruction: usize) -> Self {
        vector.reserve(BUDGET * rows_per_instruction);
        let length = vector.len() * size_of::<T>();
        Self { start: vector.as_mut_ptr().expose_provenance(), length }
    }

    /// # Safety
    ///
    /// It was lent from this vector, and only compiled code has changed it since.
    #[inline(always)]
    unsafe fn take_back<T>(self, vector: &mut Vec<T>) {
        let length = self.length / size_of::<T>();
        debug_assert!(length <= vector.capacity());
        // SAFETY: Units write whole rows before they count them, within the room that was reserved.
        unsafe { vector.set_len(length) }
    }
}

/// The most that one instruction of some units writes to the widest columns of the log.
#[derive(Clone, Copy, Default)]
pub struct Appetite {
    pub logs_accesses: bool,
    pub probed_words: usize,
}

/// The columns that the interpreter may fill on a unit's behalf.
#[inline(always)]
fn lend_accesses(log: &mut Log, are_logged: bool) -> [Column; 2] {
    let most = |rows: usize| if are_logged { rows } else { 0 };
    // At most, a compiled instruction makes two narrow accesses or stores 32 bytes.
    [Column::lend(&mut log.accesses, most(2)), Column::lend(&mut log.wide, most(64))]
}

pub type Interpret = extern "C" fn(&mut Machine, &Routine);

/// For an instruction that logs nothing.
pub extern "C" fn interpret(machine: &mut Machine, routine: &Routine) {
    machine.run(routine);
}

pub extern "C" fn interpret_logged(machine: &mut Machine, routine: &Routine) {
    let [accesses, wide, ..] = &mut machine.frame.columns;
    // SAFETY: Only units call this, during a run, and with all that they logged counted.
    unsafe {
        accesses.take_back(&mut machine.log.accesses);
        wide.take_back(&mut machine.log.wide);
    }
    machine.run(routine);
    machine.frame.columns[..2].copy_from_slice(&lend_accesses(&mut machine.log, true));
}

/// A unit's place in one [`Linked`].
#[derive(Clone, Copy)]
pub struct Entry(u32);

/// What a run did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    /// How many instructions retired.
    pub retired: usize,
    /// The tag of the last, unless it was a jump.
    pub last_tag: Option<u32>,
}

/// The units that one thread runs, in executable memory of its own.
pub struct Linked {
    chunks: Vec<Mmap>,
    /// How much of the last chunk is in use.
    used: usize,
    enter: usize,
    leave: usize,
    /// Each unit with the address of its code, and their indices by id.
    units: Vec<(Arc<Unit>, usize)>,
    by_id: BTreeMap<u32, u32>,
    /// How far each unit lies from `leave`, so that a table of zeros links nothing.
    links: Box<[usize]>,
    /// That of all its units.
    appetite: Appetite,
    /// Whether a chunk could not be made executable again.
    broken: bool,
}

impl Linked {
    /// None if the system allows no generated code.
    pub fn new(compiler: &Compiler) -> Option<Self> {
        let mut linked = Self {
            chunks: Vec::new(),
            used: 0,
            enter: 0,
            leave: 0,
            units: Vec::new(),
            by_id: BTreeMap::new(),
            links: vec![0; LINKS].into(),
            appetite: Appetite::default(),
            broken: false,
        };
        (linked.enter, linked.leave) =
            (linked.copy(&compiler.enter)?, linked.copy(&compiler.leave)?);
        Some(linked)
    }

    /// The bytes of executable memory.
    pub fn size(&self) -> usize {
        self.chunks.len() * CHUNK
    }

    /// Copies a unit in. All units must come from the same compiler.
    pub fn add(&mut self, unit: Arc<Unit>) -> Option<Entry> {
        if let Some(&index) = self.by_id.get(&unit.id) {
            assert!(Arc::ptr_eq(&unit, &self.units[index as usize].0), "two compilers were mixed");
            return Some(Entry(index));
        }
        let address = self.copy(&unit.code)?;
        let index = self.units.len() as u32;
        self.appetite.logs_accesses |= unit.appetite.logs_accesses;
        self.appetite.probed_words = self.appetite.probed_words.max(unit.appetite.probed_words);
        self.by_id.insert(unit.id, index);
        self.units.push((unit, address));
        Some(Entry(index))
    }

    /// Makes units return before they go on to another, until that is run again.
    pub fn unlink(&mut self) {
        self.units.iter().for_each(|(unit, _)| self.links[link_slot(unit.ip)] = 0);
    }

    /// Runs a unit and those that it leads to, for at most `most` instructions. It may end at any
    /// instruction before that, the first too. The machine's watch must be empty.
    #[inline]
    pub fn run(&mut self, entry: Entry, machine: &mut Machine, most: usize) -> Progress {
        let (unit, address) = &self.units[entry.0 as usize];
        if self.broken || unit.least_budget as usize > most {
            return Progress { retired: 0, last_tag: None };
        }
        self.links[link_slot(unit.ip)] = address.wrapping_sub(self.leave);
        let budget = most.min(BUDGET) as i64;
        let log = &mut machine.log;
        let [accesses, wide] = lend_accesses(log, self.appetite.logs_accesses);
        let operands = Column::lend(&mut log.operands, self.appetite.probed_words);
        let blocks = Column::lend(&mut log.blocks, 1);
        let block_ends = Column::lend(&mut log.block_ends, 1);
        let transfers = Column::lend(&mut log.transfers, 1);
        let granules = machine.mirror.granules();
        let links = self.links.as_ptr().expose_provenance();
        let leave = self.leave;
        let columns = [accesses, wide, operands, blocks, block_ends, transfers];
        machine.frame = Frame { budget, granules, links, leave, columns };

        type Enter = extern "C" fn(*mut Machine, u64, usize) -> u64;
        let code = std::ptr::with_exposed_provenance::<()>(self.enter);
        let ip = machine.ip;
        // SAFETY: `enter` was compiled with this signature, and every link leads to `leave` or to a
        // unit in a chunk that is still mapped. Units touch only the machine's registers and frame,
        // the links, checked places in the mirror, and the room that was just reserved in the log.
        let name = unsafe { std::mem::transmute::<*const (), Enter>(code)(machine, ip, *address) };

        let stop = (name != 0).then(|| {
            let unit = &self.units[self.by_id[&((name >> 32) as u32)] as usize].0;
            unit.stops[name as u32 as usize]
        });
        let log = &mut machine.log;
        let mut columns = machine.frame.columns;
        for (column, more) in columns.iter_mut().zip(stop.iter().flat_map(|stop| stop.logged)) {
            column.length += more as usize;
        }
        // SAFETY: They were lent above, and a stop counts only rows that were written before it.
        unsafe {
            columns[ACCESSES].take_back(&mut log.accesses);
            columns[WIDE].take_back(&mut log.wide);
            columns[OPERANDS].take_back(&mut log.operands);
            columns[BLOCKS].take_back(&mut log.blocks);
            columns[BLOCK_ENDS].take_back(&mut log.block_ends);
            columns[TRANSFERS].take_back(&mut log.transfers);
        }
        let mut progress =
            Progress { retired: (budget - machine.frame.budget) as usize, last_tag: None };
        if let Some(stop) = stop {
            machine.ip = stop.ip;
            progress.retired += stop.retired as usize;
            progress.last_tag = stop.block.map(|begun| begun.last_tag);
            log.blocks.extend(stop.block.filter(|begun| begun.is_logged).map(|begun| begun.block));
        }
        log.block_ends.resize(log.blocks.len(), log.accesses.len() as u32);
        progress
    }

    /// Memory is never writable and executable at once.
    fn copy(&mut self, code: &[u8]) -> Option<usize> {
        if self.broken || code.len() > CHUNK {
            return None;
        }
        let mut chunk = match self.chunks.pop_if(|_| self.used + code.len() <= CHUNK) {
            Some(last) => {
                self.broken = true;
                last.make_mut().ok()?
            }
            None => {
                self.used = CHUNK;
                MmapMut::map_anon(CHUNK).ok()?
            }
        };
        let start = if self.broken { self.used } else { 0 };
        chunk[start..][..code.len()].copy_from_slice(code);
        let chunk = chunk.make_exec().ok()?;
        let address = chunk[start..].as_ptr().expose_provenance();
        self.chunks.push(chunk);
        self.used = (start + code.len()).next_multiple_of(ALIGNMENT);
        self.broken = false;
        Some(address)
    }
}
