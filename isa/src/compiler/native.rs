//! Executable memory, and the call into it: the only place where compiled code's pointers meet Rust's.

#![allow(unsafe_code)]

use memmap2::{Mmap, MmapMut};

use super::{
    flags,
    frame::{ACCESSES, BLOCK_ENDS, BLOCKS, Frame, OPERANDS, TRANSFERS, WIDE},
    gate::Gate,
    halts::{Halt, Logged},
};
use crate::{Machine, float::Mode};

/// The most instructions in one run. The log has room for them, so that units need not check.
pub const BUDGET: usize = 4096;
/// Each unit is added by making its chunk writable for a moment, which costs more for a large one.
const CHUNK: usize = 1 << 17;
const ALIGNMENT: usize = 32;
/// MXCSR with the default modes, and all exceptions masked.
const MASKED: u32 = 0x1f80;

/// The most that one instruction of some units writes to the widest columns of the log.
#[derive(Clone, Copy, Default)]
pub struct Appetite {
    pub logs_accesses: bool,
    pub probed_words: usize,
}

/// What compiled code looks up.
pub struct Tables<'a> {
    pub cells: &'a [usize],
    pub links: &'a [usize],
    pub halts: &'a [Halt],
    pub appetite: Appetite,
}

/// The gate and some units.
pub struct Executable {
    chunks: Vec<Mmap>,
    /// How much of the last chunk is in use.
    used: usize,
    /// Whether a chunk could not be made executable again.
    is_broken: bool,
    enter: usize,
    pub leave: usize,
    exit: usize,
}

impl Executable {
    /// None if the system allows no generated code.
    pub fn new(gate: &Gate) -> Option<Self> {
        let mut memory =
            Self { chunks: Vec::new(), used: 0, is_broken: false, enter: 0, leave: 0, exit: 0 };
        let enter = memory.add(&gate.code)?;
        Some(Self { enter, leave: enter + gate.leave, exit: enter + gate.exit, ..memory })
    }

    pub fn size(&self) -> usize {
        self.chunks.len() * CHUNK
    }

    /// Copies code in, and returns its address. Memory is never writable and executable at once.
    pub fn add(&mut self, code: &[u8]) -> Option<usize> {
        if self.is_broken || code.len() > CHUNK {
            return None;
        }
        let (mut chunk, start) = match self.chunks.pop_if(|_| self.used + code.len() <= CHUNK) {
            Some(last) => {
                self.is_broken = true;
                (last.make_mut().ok()?, self.used)
            }
            None => (MmapMut::map_anon(CHUNK).ok()?, 0),
        };
        chunk[start..][..code.len()].copy_from_slice(code);
        let chunk = chunk.make_exec().ok()?;
        let address = chunk[start..].as_ptr().expose_provenance();
        self.chunks.push(chunk);
        self.used = (start + code.len()).next_multiple_of(ALIGNMENT);
        self.is_broken = false;
        Some(address)
    }

    /// Runs the code at an address, which must be a unit's start or where a detour goes on. It takes
    /// what it runs from `budget`, and returns the halt that it came to, if not the end of a unit.
    #[inline]
    pub fn run<'a>(
        &self,
        address: usize,
        machine: &mut Machine,
        budget: &mut i64,
        tables: &Tables<'a>,
    ) -> Option<&'a Halt> {
        if self.is_broken {
            return None;
        }
        let special = machine.mxcsr & Mode::SPECIAL;
        let mut frame = Frame {
            budget: (*budget).min(BUDGET as i64),
            flags: flags::pack(machine.rflags()),
            granules: machine.mirror.granules(),
            cells: tables.cells.as_ptr().expose_provenance(),
            links: tables.links.as_ptr().expose_provenance(),
            leave: self.leave,
            exit: self.exit,
            fs_base: *machine.fs_base(),
            modes: if special == 0 { 0 } else { (MASKED | special).into() },
            ..Frame::default()
        };
        let log = &mut machine.log;
        let accesses = usize::from(tables.appetite.logs_accesses);
        // At most, a compiled instruction makes two narrow accesses or stores 32 bytes.
        frame.lend(ACCESSES, &mut log.accesses, 2 * accesses);
        frame.lend(WIDE, &mut log.wide, 64 * accesses);
        frame.lend(OPERANDS, &mut log.operands, tables.appetite.probed_words);
        frame.lend(BLOCKS, &mut log.blocks, 1);
        frame.lend(BLOCK_ENDS, &mut log.block_ends, 1);
        frame.lend(TRANSFERS, &mut log.transfers, 1);
        frame.machine = std::ptr::from_mut(machine).expose_provenance();

        type Enter = extern "C" fn(&mut Frame, usize) -> usize;
        let gate = std::ptr::with_exposed_provenance::<()>(self.enter);
        // SAFETY: The gate has this signature, and every cell and link leads to `leave` or to a unit in a
        // chunk that is still mapped. Units touch only the machine's registers, their locals, the tables,
        // checked places in the mirror, and the room that was just reserved in the log.
        let name = unsafe { std::mem::transmute::<*const (), Enter>(gate)(&mut frame, address) };

        let halt = name.checked_sub(1).map(|index| &tables.halts[index]);
        let more = if let Some(Halt::Stop(stop)) = halt { stop.logged } else { Logged::default() };
        let log = &mut machine.log;
        // SAFETY: They were lent above, and a stop counts only rows that were written before it.
        unsafe {
            frame.take_back(ACCESSES, &mut log.accesses, more);
            frame.take_back(WIDE, &mut log.wide, more);
            frame.take_back(OPERANDS, &mut log.operands, more);
            frame.take_back(BLOCKS, &mut log.blocks, more);
            frame.take_back(BLOCK_ENDS, &mut log.block_ends, more);
            frame.take_back(TRANSFERS, &mut log.transfers, more);
        }
        machine.set_status_flags(flags::unpack(frame.flags));
        *budget = frame.budget;
        halt
    }
}

impl Frame {
    #[inline(always)]
    fn lend<T>(&mut self, column: usize, vector: &mut Vec<T>, rows_per_instruction: usize) {
        // A probe writes up to a word more than it counts.
        vector.reserve((BUDGET + 1) * rows_per_instruction);
        let start = vector.as_mut_ptr().expose_provenance();
        self.negated_starts[column] = start.wrapping_neg();
        self.ends[column] = start + vector.len() * size_of::<T>();
    }

    /// # Safety
    ///
    /// The column was lent from this vector, and only compiled code has changed it since.
    #[inline(always)]
    unsafe fn take_back<T>(&self, column: usize, vector: &mut Vec<T>, more: Logged) {
        let size = self.ends[column].wrapping_add(self.negated_starts[column]);
        let length = (size + more[column] as usize) / size_of::<T>();
        debug_assert!(length <= vector.capacity());
        // SAFETY: Units write whole rows before they count them, within the room that was reserved.
        unsafe { vector.set_len(length) }
    }
}
