//! A process's addresses: where the module's symbols are, and where there is room for more code.

use std::collections::HashMap;

use super::{
    Module,
    object::{Scope, Symbol},
};
use crate::{
    error::{Failure, Fault},
    runtime::{Loaded, Process},
};

pub const PAGE: u64 = 4096;
/// Room for the versions. Only what is used costs memory.
const VERSIONS: u64 = 128 << 20;
/// How far a 32-bit displacement reaches.
const REACH: u64 = 1 << 31;

pub struct Space<'a> {
    pub module: &'a Module,
    pub loaded: Loaded,
    all: Vec<Loaded>,
    is_executable: bool,
    free: std::ops::Range<u64>,
    looked_up: HashMap<String, Option<u64>>,
}

/// The process died, or would not change its memory.
pub fn lost(error: std::io::Error) -> Failure {
    Fault::Crashed.because(format!("the program did not take new code ({error})"))
}

impl<'a> Space<'a> {
    /// Reserves `size` bytes and room for versions near the module, if the process has that.
    pub fn open(
        module: &'a Module,
        size: u64,
        process: &mut Process,
    ) -> Result<Option<Self>, Failure> {
        // A process that ends this early is none of ours.
        let all = process.modules().unwrap_or_default();
        let Some(index) = all.iter().position(|loaded| loaded.path == module.path) else {
            return Ok(None);
        };
        let loaded = all[index].clone();
        let size = (size + VERSIONS).next_multiple_of(PAGE);
        let start = loaded.bias;
        let end = (loaded.bias + module.end).next_multiple_of(PAGE);
        // Below comes first, and then far above, because the heap grows from the module's end.
        let gaps: Vec<_> =
            (0..=REACH.saturating_sub(size + module.end + VERSIONS)).step_by(32 << 20).collect();
        let below = gaps.iter().filter_map(|gap| start.checked_sub(gap + size));
        for address in below.chain(gaps.iter().rev().map(|gap| end + gap)) {
            if process.reserve(address, size).map_err(lost)? {
                let is_executable = index == 0;
                let free = address..address + size;
                let looked_up = HashMap::new();
                return Ok(Some(Self { module, loaded, all, is_executable, free, looked_up }));
            }
        }
        Err(Fault::Unusable.because("its statics are too large to have a second copy within 2 GiB"))
    }

    /// Whole pages.
    pub fn allocate(&mut self, size: u64, alignment: u64) -> Result<u64, Failure> {
        let start = self.free.start.next_multiple_of(alignment.max(PAGE));
        self.free.start = start + size;
        if self.free.start > self.free.end {
            return Err(Fault::Unusable.because("the versions fill their room; try fewer"));
        }
        Ok(start)
    }

    pub fn look_up(&mut self, name: &str, process: &mut Process) -> Result<Option<u64>, Failure> {
        if !self.looked_up.contains_key(name) {
            self.looked_up.insert(name.into(), process.look_up(name, false).map_err(lost)?);
        }
        Ok(self.looked_up[name])
    }

    /// Where the program has a symbol that is not local, if it does.
    pub fn address(
        &mut self,
        symbol: &Symbol,
        process: &mut Process,
    ) -> Result<Option<u64>, Failure> {
        let own = self.module.global(&symbol.name);
        let may_be_elsewhere = match own {
            // The executable may have taken over a library's variable.
            Some(own) => own.is_exported && !self.is_executable,
            None => symbol.section.is_none() || symbol.scope == Scope::Weak,
        };
        let elsewhere = if may_be_elsewhere { self.look_up(&symbol.name, process)? } else { None };
        Ok(elsewhere.or(own.map(|own| self.loaded.bias + own.address)))
    }

    /// Where a thread's variable is from the thread pointer, and the module that has it.
    pub fn per_thread(
        &self,
        symbol: &Symbol,
        process: &mut Process,
    ) -> Result<(u64, &Loaded), Failure> {
        let own = self.module.find(symbol);
        if let Some(own) = own.filter(|own| !own.is_exported || self.is_executable) {
            return Ok((self.loaded.thread_block.wrapping_add(own.address), &self.loaded));
        }
        let place = process.look_up(&symbol.name, true).map_err(lost)?;
        let blocks = self.all.iter().filter(|loaded| loaded.thread_block != 0);
        let home = blocks.filter(|loaded| Some(loaded.thread_block) <= place);
        place.zip(home.max_by_key(|loaded| loaded.thread_block)).ok_or_else(|| lacks(symbol))
    }
}

pub fn lacks(symbol: &Symbol) -> Failure {
    Fault::Unusable.because(format!("it needs {}, which the program lacks", symbol.name))
}
