//! Translates an address space's code when a thread first needs it, and drops it when it changes.

mod habits;
mod prepared;
mod requests;

use std::{collections::VecDeque, io, ops::Range};

pub use habits::{Habits, Run};
use iced_x86::Instruction;
use prepared::Recorded;
pub use requests::Listener;
use rewake_formats::trace::{MAX_INSTRUCTION, SpaceId};
use rustc_hash::FxHashMap;

use super::{Handled, StopError, Supervisor, mappings::Mappings, space::Space, thread::Thread};
use crate::{
    log::{self, CodeLog, Modules, Output},
    runtime::{Mode, emitter::Gpr, state::Parked},
    sys::memory::{Memory, PAGE},
    translate::{
        BlockPlan, CacheError, CodeCache, CodeSource, Lookahead, MAX_STEPS, Policy, Reach, Region,
        STEPPED, Successor, plan,
    },
};

/// A stop costs as much as translating several blocks, so one that is at least this likely to run is
/// translated ahead of need.
const WORTH_TRANSLATING: f32 = 0.2;
const MAX_BLOCKS_AHEAD: usize = 64;

pub struct SpaceCode {
    pub cache: CodeCache,
    pub log: CodeLog,
    lookahead: Lookahead,
    /// Pages of trusted code, as last read.
    pages: Pages,
    /// Whether blocks allow for mirrors of less than 4 GiB.
    masks_addresses: bool,
}

type Pages = FxHashMap<u64, Option<Box<[u8]>>>;

impl SpaceCode {
    pub fn new(cache_size: usize) -> io::Result<Self> {
        Ok(Self {
            cache: CodeCache::new(cache_size)?,
            masks_addresses: false,
            log: CodeLog::default(),
            lookahead: Lookahead::default(),
            pages: Pages::default(),
        })
    }

    /// The same code, for a forked child.
    pub fn copy(&self) -> io::Result<Self> {
        Ok(Self {
            cache: self.cache.copy()?,
            masks_addresses: self.masks_addresses,
            log: self.log.clone(),
            lookahead: Lookahead::default(),
            pages: Pages::default(),
        })
    }

    /// The cache's size, and the least that it needs.
    pub fn sizes(&self) -> (usize, usize) {
        (self.cache.size(), self.cache.needed_size())
    }

    /// Whether more can be translated before the cache has to grow.
    fn has_room_to_spare(&self) -> bool {
        self.cache.needed_size() < self.cache.size()
    }

    /// Prepares for a mirror of less than 4 GiB. A thread with a full one can run either kind of block.
    pub fn mask_addresses(&mut self) {
        if !std::mem::replace(&mut self.masks_addresses, true) {
            self.cache.remove(0..u64::MAX);
        }
    }

    /// Puts instructions into the trace, drops the blocks of those that they replace, and gives their
    /// code version.
    fn note<'a>(
        &mut self,
        destination: (SpaceId, &Output),
        instructions: impl Iterator<Item = log::Instruction<'a>>,
    ) -> u32 {
        self.log.note(destination, instructions, |address| self.cache.remove(address..address + 1))
    }

    /// Drops every block that relies on the part of `region` in `range`.
    fn drop_blocks(&mut self, region: Region, range: &Range<u64>) {
        if region.trusted {
            // Blocks look ahead anywhere in such a mapping.
            self.lookahead.clear();
            self.pages.clear();
            self.cache.remove(region.range);
        } else {
            self.cache.remove(region.range.start.max(range.start)..region.range.end.min(range.end));
        }
    }
}

/// Reads the program's code, each page once.
struct Reader<'a> {
    memory: &'a Memory,
    mappings: &'a Mappings,
    pages: Pages,
    /// Whether it has tried a page that may change or appear unnoticed.
    read_untrusted: bool,
}

impl<'a> Reader<'a> {
    fn new(memory: &'a Memory, mappings: &'a Mappings) -> Self {
        Self { memory, mappings, pages: Pages::default(), read_untrusted: false }
    }
}

impl CodeSource for Reader<'_> {
    fn bytes_at(&mut self, address: u64) -> &[u8] {
        let page = self.pages.entry(address / PAGE).or_insert_with(|| {
            let region = self.mappings.region_at(address);
            self.read_untrusted |= !region.as_ref().is_some_and(|region| region.trusted);
            region?;
            let mut page = vec![0; PAGE as usize].into_boxed_slice();
            self.memory.read(address & !(PAGE - 1), &mut page).ok().map(|()| page)
        });
        page.as_ref().map_or(&[], |page| &page[(address % PAGE) as usize..])
    }
}

impl Space {
    fn region(&self, address: u64) -> Option<Region> {
        self.mappings.borrow().region_at(address)
    }

    fn is_trusted(&self, address: u64) -> bool {
        self.region(address).is_some_and(|region| region.trusted)
    }

    pub fn decode(&self, address: u64) -> Option<Instruction> {
        Some(Reader::new(&self.log.memory, &self.mappings.borrow()).decode(address)?.0)
    }

    /// Puts an instruction that was single-stepped into the trace, and gives its code version.
    pub fn note_stepped(&self, address: u64, output: &Output) -> u32 {
        let mappings = self.mappings.borrow();
        let mut code = self.code.borrow_mut();
        // The length of one that the decoder does not know is not known either.
        let (length, bytes) = (Reader::new(&self.log.memory, &mappings).decode(address))
            .map_or((1, [0xd6; MAX_INSTRUCTION]), |(instruction, bytes)| {
                (instruction.len(), bytes)
            });
        let module = mappings.at(address).and_then(|mapping| mapping.module);
        let stepped = log::Instruction {
            address,
            encoding: &bytes[..length],
            capture: Some(STEPPED),
            module,
        };
        code.note((self.id, output), [stepped].into_iter())
    }

    /// Takes a range out of the mappings, and with it every block that relies on its code.
    pub fn forget(&self, range: &Range<u64>) {
        self.forget_code(range);
        self.mappings.borrow_mut().remove(range);
    }

    /// Drops every block that relies on the code in a range.
    pub fn forget_code(&self, range: &Range<u64>) {
        let mappings = self.mappings.borrow();
        for mapping in mappings.overlapping(range) {
            if let Some(region) = mappings.region(&mapping) {
                self.code.borrow_mut().drop_blocks(region, range);
            }
        }
    }
}

/// The code that may run after an address, and is yet to be translated.
struct Frontier {
    start: u64,
    wanted: VecDeque<Successor>,
    /// How many more blocks it may add.
    budget: usize,
}

impl Frontier {
    fn at(start: u64) -> Self {
        let first = Successor { ip: start, reach: Reach::Indirect, chance: 1.0 };
        Self { start, wanted: VecDeque::from([first]), budget: 1 + MAX_BLOCKS_AHEAD }
    }
}

/// Translates blocks for one thread.
struct BlockMaker<'a> {
    space: &'a Space,
    reader: Reader<'a>,
    code: &'a mut SpaceCode,
    policy: Policy,
    modules: &'a Modules,
    output: &'a Output,
    /// The instructions of the blocks that are being prepared.
    recorded: Option<Vec<Recorded>>,
}

impl BlockMaker<'_> {
    /// Makes sure that an indirect branch to `start` finds a block. Says whether that is possible.
    fn translate_from(&mut self, start: u64) -> Result<bool, CacheError> {
        let mut frontier = Frontier::at(start);
        while self.advance(&mut frontier)? {}
        Ok(self.has_block(start))
    }

    /// Deals with the next address of a frontier, and says whether it had one.
    fn advance(&mut self, frontier: &mut Frontier) -> Result<bool, CacheError> {
        let Some(Successor { ip, reach, chance }) = frontier.wanted.pop_front() else {
            return Ok(false);
        };
        if self.has_block(ip) {
            if reach == Reach::Indirect {
                self.code.cache.add_entry(self.policy.mode, ip)?;
            }
        } else if frontier.budget > 0
            && chance >= WORTH_TRANSLATING
            && (ip == frontier.start || self.space.is_trusted(ip))
        {
            frontier.budget -= 1;
            if let Some((_, block)) = self.translate(ip, MAX_STEPS, reach)? {
                block.add_successors(chance, &mut frontier.wanted);
            }
        }
        Ok(true)
    }

    fn has_block(&self, ip: u64) -> bool {
        self.code.cache.has_block(self.policy.mode, ip)
    }

    /// Adds one block of at most `limit` instructions, and gives its address and its plan.
    fn translate(
        &mut self,
        ip: u64,
        mut limit: usize,
        reach: Reach,
    ) -> Result<Option<(u64, BlockPlan)>, CacheError> {
        let mapping = self.reader.mappings.at(ip);
        let Some((mapping, region)) = mapping.zip(self.reader.mappings.region_at(ip)) else {
            return Ok(None);
        };
        loop {
            let lookahead = &mut self.code.lookahead;
            let mut block = plan(&mut self.reader, lookahead, self.policy, (&region, ip), limit);
            if block.steps.is_empty() {
                return Ok(None);
            }
            let watched = mapping.module.filter(|_| self.policy.follows_calls);
            block.hook =
                watched.and_then(|(module, bias)| self.modules.hook(module, ip.wrapping_sub(bias)));
            let recorded = block.steps.iter().filter(|_| self.policy.mode == Mode::Recording);
            let instructions = recorded.map(|step| log::Instruction {
                address: step.instruction.ip(),
                encoding: step.encoding(),
                capture: step.capture,
                module: mapping.module,
            });
            let version = self.code.note((self.space.id, self.output), instructions);
            self.recorded.iter_mut().for_each(|all| all.extend(Recorded::all_of(&block)));
            match self.code.cache.add(&block, version, reach) {
                Err(CacheError::Unencodable(index)) => limit = index,
                result => return result.map(|address| Some((address, block))),
            }
        }
    }
}

impl Supervisor<'_> {
    /// `ip` is where the thread last stopped for code.
    fn with_maker<T>(
        &self,
        thread: &Thread,
        ip: u64,
        work: impl FnOnce(&mut BlockMaker) -> T,
    ) -> T {
        let space = &*thread.space;
        let mode = thread.window.mode;
        let follows_calls = thread.follows_calls(self.windows);
        let mappings = space.mappings.borrow();
        let mut code = space.code.borrow_mut();
        let is_trusted = space.is_trusted(ip);
        let pages = if is_trusted { std::mem::take(&mut code.pages) } else { Pages::default() };
        let reader =
            Reader { memory: &space.log.memory, mappings: &mappings, pages, read_untrusted: false };
        let policy =
            Policy { mode, follows_calls, masks_addresses: code.masks_addresses, ..self.policy };
        let modules = &self.modules;
        let output = &self.output;
        let mut maker =
            BlockMaker { space, reader, code: &mut code, policy, modules, output, recorded: None };
        let result = work(&mut maker);
        let Reader { pages, read_untrusted, .. } = maker.reader;
        if is_trusted && !read_untrusted {
            code.pages = pages;
        }
        result
    }

    /// A block for the parked thread alone, which ends after at most `steps` instructions.
    pub(super) fn translate_once(&self, thread: &Thread, steps: usize) -> Option<u64> {
        Some(
            self.with_maker(thread, thread.ip(), |maker| {
                maker.translate(thread.ip(), steps, Reach::Once)
            })
            .ok()??
            .0,
        )
    }

    /// Answers a thread that found no block for its next instruction, or a stale one.
    pub(super) fn on_unknown_code(&mut self, thread: &mut Thread, reason: Parked) -> Handled {
        let ip = thread.ip();
        if reason == Parked::Stale {
            thread.space.code.borrow_mut().cache.remove(ip..ip + 1);
        }
        if thread.space.region(ip).is_none() && !self.find_executable(thread, ip) {
            return self.step(thread);
        }
        let mut habits = std::mem::take(&mut self.habits);
        let translated = self.with_maker(thread, ip, |maker| {
            habits.on_new_code(maker, ip);
            maker.translate_from(ip)
        });
        self.habits = habits;
        if !translated
            .map_err(|_| StopError::Untraceable("its translated code passed 1 GiB".into()))?
        {
            return self.step(thread);
        }
        self.follow_resolver(thread);
        self.listener.invite(thread);
        self.go_on(thread)
    }

    /// Learns which code an IFUNC resolver chooses, without changing how it is translated. Its first
    /// call is indirect, so the thread stops there. With the return address taken out of the look-up
    /// table, it stops again when the choice is in rax.
    fn follow_resolver(&mut self, thread: &mut Thread) {
        let ip = thread.ip();
        let stack_pointer = thread.register(Gpr::RSP);
        let space = thread.space.clone();
        let in_module = |address: u64| {
            let (module, bias) = space.mappings.borrow().at(address)?.module?;
            Some((module, address.wrapping_sub(bias)))
        };
        let returned =
            thread.resolving.take_if(|(_, entered)| entered.wrapping_add(8) == stack_pointer);
        if let Some((module, resolver)) = returned.and_then(|(resolver, _)| in_module(resolver)) {
            let target = in_module(thread.register(Gpr::RAX)).filter(|(other, _)| *other == module);
            self.modules.resolved(module, resolver, target.map(|(_, address)| address));
        }
        if in_module(ip)
            .is_some_and(|(module, address)| self.modules.awaits_resolver(module, address))
            && let Ok(return_address) = space.log.memory.read_word(stack_pointer)
        {
            thread.resolving = Some((ip, stack_pointer));
            space.code.borrow_mut().cache.remove_entry(thread.window.mode, return_address);
        }
    }
}
