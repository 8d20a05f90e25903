//! One address space's translated blocks, and the jumps between them.
//!
//! Threads run the cache while it changes. So code is only ever appended, and a block is put in or
//! taken out of use by single aligned writes to jumps and to the look-up table.

mod image;

use std::{collections::BTreeSet, io, ops::Range, sync::atomic::Ordering};

pub use image::Image;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{
    block::{FaultPoint, translate},
    control,
    flags::FlagNeeds,
    plan::{BlockPlan, MAX_BLOCK_BYTES},
};
use crate::{
    address_map::AddressMap,
    runtime::{
        CACHE_ADDRESS, CACHE_SIZE, Mode, ROUTINES_OFFSET, TABLE_SIZE,
        emitter::{Emitter, Relocations},
        routines::routines,
    },
    sys::shared::SharedMemory,
};

/// Blocks start at multiples of this, which CPUs fetch best.
const ALIGNMENT: u64 = 16;
/// Usual and rare paths each fill pieces of about this size. Apart from the rare ones, the usual
/// paths take a third of the room in the CPU's caches.
const PIECE_SIZE: u64 = 64 << 10;
/// More than any block or entry needs.
const HEADROOM: u64 = 1 << 20;
/// More than is translated in one stop of a thread, with the headroom.
const RESERVE: usize = 4 << 20;
/// The size that a cache starts with where address space is scarce.
pub const SMALL_CACHE: usize = 2 * RESERVE;
const ENCODABLE: &str = "an entry uses only encodable instructions";

/// Why a block was not added.
#[derive(Debug)]
pub enum CacheError {
    Full,
    /// The instruction with this index cannot be rewritten. Plan a block that ends before it.
    Unencodable(usize),
}

/// How threads get to a new block.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// By direct branches.
    Direct,
    /// Through the look-up table too.
    Indirect,
    /// Only by being sent to it. Its own exits all go through the table.
    Once,
}

#[derive(Clone, Copy)]
struct CachedBlock {
    /// The size of the program's code that it stands for.
    size: u32,
    /// Its offset in the cache.
    translation: u32,
    entry_needs: FlagNeeds,
}

/// A way from the look-up table into a block.
#[derive(Clone)]
struct TableEntry {
    ip: u64,
    address: u64,
    /// The end of its jump to the next entry with the same low 16 bits.
    jump_end: u64,
}

impl CachedBlock {
    fn address(self) -> u64 {
        address(self.translation)
    }
}

/// A [`Link`](super::block::Link), as offsets in the cache.
#[derive(Clone, Copy)]
struct Jump {
    end: u32,
    unlinked: u32,
}

/// An address of the program that has a block, or that blocks jump to.
#[derive(Clone, Default)]
struct Target {
    block: Option<CachedBlock>,
    /// Whether the look-up table leads to its block.
    has_entry: bool,
    jumps: SmallVec<[Jump; 2]>,
}

impl Target {
    /// Gives it a block or none, and sends its jumps there.
    fn set_block(&mut self, memory: &SharedMemory, block: Option<CachedBlock>) {
        self.block = block;
        for jump in &self.jumps {
            let unlinked = address(jump.unlinked);
            patch(memory, address(jump.end), block.map_or(unlinked, CachedBlock::address));
        }
    }
}

/// The blocks of one mode.
#[derive(Clone, Default)]
struct Directory {
    /// Whether its look-up table has been filled.
    has_table: bool,
    targets: AddressMap<Target>,
    /// The targets that have a block.
    starts: BTreeSet<u64>,
    /// The entries for each slot of the table. The last is tried first.
    chains: FxHashMap<u16, SmallVec<[TableEntry; 1]>>,
}

impl Directory {
    fn target(&mut self, ip: u64) -> &mut Target {
        self.targets.get_or_insert_with(ip, Target::default)
    }
}

pub struct CodeCache {
    pub memory: SharedMemory,
    /// How much of that memory the program has mapped.
    size: usize,
    /// The end of the last piece.
    top: u64,
    /// What is free of the pieces that are being filled.
    usual: Range<u64>,
    rare: Range<u64>,
    emitter: Emitter,
    modes: [Directory; 2],
    faults: Vec<FaultPoint>,
    /// Those of the image that is being made.
    relocations: Option<Relocations>,
}

impl CodeCache {
    pub fn new(size: usize) -> io::Result<Self> {
        let memory = SharedMemory::new(size)?;
        memory.write(ROUTINES_OFFSET, &routines().code);
        let top = CACHE_ADDRESS + (ROUTINES_OFFSET + routines().code.len()) as u64;
        Ok(Self {
            memory,
            size,
            top,
            usual: top..top,
            rare: top..top,
            emitter: Emitter::new(top),
            modes: Default::default(),
            faults: Vec::new(),
            relocations: None,
        })
    }

    /// A cache with the same blocks, for a forked child.
    pub fn copy(&self) -> io::Result<Self> {
        Ok(Self {
            memory: self.copy_memory(self.size)?,
            size: self.size,
            top: self.top,
            usual: self.usual.clone(),
            rare: self.rare.clone(),
            emitter: Emitter::new(self.top),
            modes: self.modes.clone(),
            faults: self.faults.clone(),
            relocations: None,
        })
    }

    /// A new segment of `size` bytes with the same code.
    pub fn copy_memory(&self, size: usize) -> io::Result<SharedMemory> {
        let memory = SharedMemory::new(size)?;
        let modes = [Mode::Recording, Mode::Skipping].into_iter();
        for mode in modes.filter(|&mode| self.modes[mode as usize].has_table) {
            memory.copy_from(&self.memory, table_range(mode));
        }
        memory.copy_from(&self.memory, ROUTINES_OFFSET..offset(self.top));
        Ok(memory)
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// The least size with which translation can go on.
    pub fn needed_size(&self) -> usize {
        (offset(self.top) + RESERVE).next_multiple_of(SMALL_CACHE).min(CACHE_SIZE)
    }

    /// Notes that the program now has only this much of it.
    pub fn shrink(&mut self, size: usize) {
        self.size = size;
    }

    /// Goes on in a copy of its memory, which the program now has in place of the old.
    pub fn move_to(&mut self, memory: SharedMemory, size: usize) {
        self.memory = memory;
        self.size = size;
    }

    /// To be called before a thread runs in a mode. Most programs never need one of the two tables.
    pub fn prepare_table(&mut self, mode: Mode) {
        if !std::mem::replace(&mut self.modes[mode as usize].has_table, true) {
            let empty_slots = [routines().unknown_target.to_le_bytes(); 512];
            for offset in table_range(mode).step_by(size_of_val(&empty_slots)) {
                self.memory.write(offset, empty_slots.as_flattened());
            }
        }
    }

    pub fn has_block(&self, mode: Mode, ip: u64) -> bool {
        self.modes[mode as usize].targets.get(ip).is_some_and(|target| target.block.is_some())
    }

    pub fn has_blocks_in(&self, mode: Mode, range: Range<u64>) -> bool {
        self.modes[mode as usize].starts.range(range).next().is_some()
    }

    pub fn fault_point(&self, at: u64) -> Option<FaultPoint> {
        self.faults.binary_search_by_key(&at, |point| point.at).ok().map(|index| self.faults[index])
    }

    /// Translates a block, and gives the address where it starts.
    pub fn add(&mut self, plan: &BlockPlan, version: u32, reach: Reach) -> Result<u64, CacheError> {
        let mode = plan.policy.mode;
        let start = self.begin()?;
        let way_in = (reach != Reach::Direct)
            .then(|| self.emit_entry(mode, start, plan.start, plan.entry_needs, None));
        let translation = self.emitter.here().expect(ENCODABLE);
        let translated = translate(&mut self.emitter, plan, version, self.rare.start)
            .map_err(CacheError::Unencodable)?;
        if !self.append(start, Some(translated.usual_size))? {
            return self.add(plan, version, reach);
        }
        self.faults.extend(translated.faults);
        if reach == Reach::Once {
            return Ok(start);
        }
        let directory = &mut self.modes[mode as usize];
        for link in translated.links {
            let target = directory.target(link.target);
            if let Some(block) = target.block {
                patch(&self.memory, link.jump_end, block.address());
            }
            let end = offset(link.jump_end) as u32;
            target.jumps.push(Jump { end, unlinked: offset(link.unlinked) as u32 });
        }
        let block = CachedBlock {
            size: (plan.end - plan.start) as u32,
            translation: offset(translation) as u32,
            entry_needs: plan.entry_needs,
        };
        directory.starts.insert(plan.start);
        directory.target(plan.start).set_block(&self.memory, Some(block));
        if let Some(entry) = way_in {
            self.publish(mode, entry);
        }
        Ok(start)
    }

    /// Lets indirect branches find the block at `ip`, if there is one.
    pub fn add_entry(&mut self, mode: Mode, ip: u64) -> Result<(), CacheError> {
        let target = self.modes[mode as usize].targets.get(ip);
        let Some(&Target { block: Some(block), has_entry: false, .. }) = target else {
            return Ok(());
        };
        let start = self.begin()?;
        let entry = self.emit_entry(mode, start, ip, block.entry_needs, Some(block.address()));
        if !self.append(start, None)? {
            return self.add_entry(mode, ip);
        }
        self.publish(mode, entry);
        Ok(())
    }

    /// Makes the next indirect branch to `ip` stop the thread.
    pub fn remove_entry(&mut self, mode: Mode, ip: u64) {
        let directory = &mut self.modes[mode as usize];
        if let Some(target) = directory.targets.get_mut(ip) {
            target.has_entry = false;
        }
        let Some(chain) = directory.chains.get_mut(&(ip as u16)) else { return };
        let Some(index) = chain.iter().position(|entry| entry.ip == ip) else { return };
        chain.remove(index);
        let next = chain[..index].last().map_or(routines().unknown_target, |entry| entry.address);
        match chain.get(index).map(|before| before.jump_end) {
            Some(jump_end) => patch(&self.memory, jump_end, next),
            None => self.set_table(mode, ip, next),
        }
    }

    /// Takes out of use every block that has code in `range`. A thread that is inside one leaves it
    /// at its next exit, or at its next stamp if the block is a loop.
    pub fn remove(&mut self, range: Range<u64>) {
        for mode in [Mode::Recording, Mode::Skipping] {
            let near = range.start.saturating_sub(MAX_BLOCK_BYTES)..range.end;
            let Directory { targets, starts, .. } = &mut self.modes[mode as usize];
            let reaches = |ip: &u64| {
                let block = targets.get(*ip).and_then(|target| target.block);
                block.is_some_and(|block| ip + u64::from(block.size) > range.start)
            };
            for ip in starts.extract_if(near, reaches).collect::<Vec<_>>() {
                self.remove_entry(mode, ip);
                self.modes[mode as usize].target(ip).set_block(&self.memory, None);
            }
        }
    }

    /// Points the emitter at free space, and gives its address.
    fn begin(&mut self) -> Result<u64, CacheError> {
        let address = self.usual.start.next_multiple_of(ALIGNMENT);
        self.emitter.restart(address);
        if offset(self.top + HEADROOM) < self.size { Ok(address) } else { Err(CacheError::Full) }
    }

    /// Copies in what was emitted for `address`, of which all but `usual_size` bytes are rare paths.
    /// If that does not fit, it starts new pieces and says false: the code must be emitted again.
    fn append(&mut self, address: u64, usual_size: Option<usize>) -> Result<bool, CacheError> {
        let code = self.emitter.finish().map_err(|_| CacheError::Unencodable(0))?;
        let (usual, rare) = code.split_at(usual_size.unwrap_or(code.len()));
        let usual_end = address + usual.len() as u64;
        let rare_end = self.rare.start + rare.len() as u64;
        let mut fits = true;
        for (free, end) in [(&mut self.usual, usual_end), (&mut self.rare, rare_end)] {
            if end > free.end {
                let start = self.top;
                self.top += PIECE_SIZE.max(2 * code.len() as u64);
                *free = start..self.top;
                fits = false;
            }
        }
        if fits {
            self.memory.write(offset(address), usual);
            self.memory.write(offset(self.rare.start), rare);
            self.usual.start = usual_end;
            self.rare.start = rare_end;
            if let Some(all) = &mut self.relocations {
                all.fields.extend(&self.emitter.relocations.fields);
                all.is_pinned |= self.emitter.relocations.is_pinned;
            }
        }
        Ok(fits)
    }

    fn emit_entry(
        &mut self,
        mode: Mode,
        address: u64,
        ip: u64,
        needs: FlagNeeds,
        block: Option<u64>,
    ) -> TableEntry {
        let next = self.first_entry(mode, ip);
        let jump_end = control::entry(&mut self.emitter, ip, needs, next, block).expect(ENCODABLE);
        TableEntry { ip, address, jump_end }
    }

    /// Where the look-up table leads for `ip`.
    fn first_entry(&self, mode: Mode, ip: u64) -> u64 {
        let chain = self.modes[mode as usize].chains.get(&(ip as u16));
        chain
            .and_then(|chain| chain.last())
            .map_or(routines().unknown_target, |entry| entry.address)
    }

    fn publish(&mut self, mode: Mode, entry: TableEntry) {
        self.set_table(mode, entry.ip, entry.address);
        let directory = &mut self.modes[mode as usize];
        directory.target(entry.ip).has_entry = true;
        directory.chains.entry(entry.ip as u16).or_default().push(entry);
    }

    fn set_table(&self, mode: Mode, ip: u64, address: u64) {
        let slot = offset(mode.table()) + 8 * usize::from(ip as u16);
        self.memory.word(slot).store(address, Ordering::Release);
    }
}

/// Redirects a patchable jump.
fn patch(memory: &SharedMemory, jump_end: u64, target: u64) {
    let field = offset(jump_end) - 4;
    let word = memory.word(field & !7);
    let shift = 8 * (field & 7);
    let displacement = u64::from(target.wrapping_sub(jump_end) as u32);
    let others = word.load(Ordering::Relaxed) & !(u64::from(u32::MAX) << shift);
    word.store(others | displacement << shift, Ordering::Release);
}

fn table_range(mode: Mode) -> Range<usize> {
    offset(mode.table())..offset(mode.table()) + TABLE_SIZE
}

fn offset(address: u64) -> usize {
    (address - CACHE_ADDRESS) as usize
}

fn address(offset: u32) -> u64 {
    CACHE_ADDRESS + u64::from(offset)
}
