//! Translates an address space's code when a thread first needs it, and drops it when it changes.

use std::{collections::VecDeque, io, ops::Range};

use iced_x86::Instruction;
use rewake_formats::trace::MAX_INSTRUCTION;
use rustc_hash::FxHashMap;

use super::{
    Handled, Supervisor, Trouble,
    mappings::{self, Mappings},
    space::Space,
    thread::Thread,
};
use crate::{
    log::{self, CodeLog, Output},
    runtime::{emitter::Gpr, state::Parked},
    sys::memory::{Memory, PAGE},
    translate::{
        CacheError, CodeCache, CodeSource, Lookahead, MAX_STEPS, Policy, Region, STEPPED, plan,
    },
};

/// How many blocks one stop may translate ahead of need. A stop costs as much as several blocks.
const BLOCKS_AHEAD: usize = 16;

pub struct SpaceCode {
    pub cache: CodeCache,
    pub log: CodeLog,
    lookahead: Lookahead,
}

impl SpaceCode {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            cache: CodeCache::new()?,
            log: CodeLog::default(),
            lookahead: Lookahead::default(),
        })
    }

    /// The same code, for a forked child.
    pub fn copy(&self) -> io::Result<Self> {
        Ok(Self {
            cache: self.cache.copy()?,
            log: self.log.clone(),
            lookahead: Lookahead::default(),
        })
    }
}

/// Reads the program's code, each page once.
struct Reader<'a> {
    memory: &'a Memory,
    mappings: &'a Mappings,
    pages: FxHashMap<u64, Option<Box<[u8]>>>,
}

impl<'a> Reader<'a> {
    fn new(memory: &'a Memory, mappings: &'a Mappings) -> Self {
        Self { memory, mappings, pages: FxHashMap::default() }
    }
}

impl CodeSource for Reader<'_> {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> usize {
        let mut done = 0;
        while done < bytes.len() {
            let at = address.wrapping_add(done as u64);
            let page = self.pages.entry(at / PAGE).or_insert_with(|| {
                self.mappings.at(at).filter(|mapping| mappings::is_executable(mapping))?;
                let mut page = vec![0; PAGE as usize].into_boxed_slice();
                self.memory.read(at & !(PAGE - 1), &mut page).ok().map(|()| page)
            });
            let Some(rest) = page.as_ref().map(|page| &page[(at % PAGE) as usize..]) else { break };
            let size = rest.len().min(bytes.len() - done);
            bytes[done..done + size].copy_from_slice(&rest[..size]);
            done += size;
        }
        done
    }
}

impl Space {
    fn region(&self, address: u64) -> Option<Region> {
        self.mappings.borrow().at(address).and_then(mappings::region)
    }

    pub fn decode(&self, address: u64) -> Option<Instruction> {
        Some(Reader::new(&self.log.memory, &self.mappings.borrow()).decode(address)?.0)
    }

    /// Makes sure that an indirect branch to `start` finds a block. Says whether that is possible.
    fn translate(&self, start: u64, policy: Policy, output: &Output) -> Result<bool, CacheError> {
        let (mappings, mut code) = (self.mappings.borrow(), self.code.borrow_mut());
        let mut reader = Reader::new(&self.log.memory, &mappings);
        let mut wanted = VecDeque::from([(start, true)]);
        let mut budget = 1 + BLOCKS_AHEAD;
        while let Some((ip, is_indirect_target)) = wanted.pop_front() {
            let Some(mapping) = mappings.at(ip) else { continue };
            let Some(region) =
                mappings::region(mapping).filter(|region| region.trusted || ip == start)
            else {
                continue;
            };
            if code.cache.has_block(ip) {
                if is_indirect_target {
                    code.cache.add_entry(ip)?;
                }
                continue;
            }
            if budget == 0 {
                continue;
            }
            budget -= 1;
            let mut limit = MAX_STEPS;
            loop {
                let SpaceCode { cache, log, lookahead } = &mut *code;
                let block = plan(&mut reader, lookahead, policy, (&region, ip), limit);
                if block.steps.is_empty() {
                    break;
                }
                let instructions = block.steps.iter().map(|step| log::Instruction {
                    address: step.instruction.ip(),
                    bytes: step.bytes(),
                    capture: step.capture,
                    module: mapping.module,
                });
                let version = log.note(instructions, |address| cache.remove(address..address + 1));
                // Other threads can run the block as soon as it is linked.
                log.send(self.id, output);
                match cache.add(&block, version, is_indirect_target) {
                    Err(CacheError::Unencodable(index)) => limit = index,
                    result => {
                        wanted.extend(block.successors());
                        break result?;
                    }
                }
            }
        }
        Ok(code.cache.has_block(start))
    }

    /// Puts an instruction that was single-stepped into the trace, and gives its code version.
    pub fn note_stepped(&self, address: u64, output: &Output) -> u32 {
        let (mappings, mut code) = (self.mappings.borrow(), self.code.borrow_mut());
        // The length of one that the decoder does not know is not known either.
        let (length, bytes) = (Reader::new(&self.log.memory, &mappings).decode(address))
            .map_or((1, [0xd6; MAX_INSTRUCTION]), |(instruction, bytes)| {
                (instruction.len(), bytes)
            });
        let module = mappings.at(address).and_then(|mapping| mapping.module);
        let stepped =
            log::Instruction { address, bytes: &bytes[..length], capture: Some(STEPPED), module };
        let SpaceCode { cache, log, .. } = &mut *code;
        let version = log.note([stepped].into_iter(), |address| cache.remove(address..address + 1));
        log.send(self.id, output);
        version
    }

    /// Takes a range out of the mappings, and with it every block that relies on its code.
    pub fn forget(&self, range: &Range<u64>) {
        let mut code = self.code.borrow_mut();
        for region in self.mappings.borrow_mut().remove(range).iter().filter_map(mappings::region) {
            if region.trusted {
                // Blocks look ahead anywhere in such a mapping.
                code.lookahead.clear();
                code.cache.remove(region.range);
            } else {
                code.cache
                    .remove(region.range.start.max(range.start)..region.range.end.min(range.end));
            }
        }
    }
}

impl Supervisor<'_> {
    /// Answers a thread that found no block for its next instruction, or a stale one.
    pub(super) fn on_unknown_code(&mut self, thread: &mut Thread, reason: Parked) -> Handled {
        let ip = thread.ip();
        if reason == Parked::Stale {
            thread.space.code.borrow_mut().cache.remove(ip..ip + 1);
        }
        if thread.space.region(ip).is_none() && !self.find_executable(thread, ip) {
            return self.step(thread);
        }
        let translated = thread.space.translate(ip, self.policy, &self.output);
        if !translated
            .map_err(|_| Trouble::Untraceable("its translated code passed 1 GiB".into()))?
        {
            return self.step(thread);
        }
        self.follow_resolver(thread);
        self.go_on(thread)
    }

    /// Learns which code an IFUNC resolver chooses, without changing how it is translated. Its first
    /// call is indirect, so the thread stops there. With the return address taken out of the look-up
    /// table, it stops again when the choice is in rax.
    fn follow_resolver(&mut self, thread: &mut Thread) {
        let (ip, stack_pointer) = (thread.ip(), thread.register(Gpr::RSP));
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
            space.code.borrow_mut().cache.remove_entry(return_address);
        }
    }
}
