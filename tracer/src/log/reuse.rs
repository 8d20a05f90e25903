//! Works out which function each generated instruction belonged to, where a JIT compiler has used
//! an address for several.
//!
//! A perf map has no times, only an order. Most runtimes write a line before its code runs, and
//! then the map's size at an instruction's first run tells which line holds. For those that buffer,
//! the next line for an address is taken to hold from when the code there changes.

use std::{collections::BTreeMap, fs, ops::Range, time::SystemTime};

use rewake_formats::trace::{
    GENERATED, MAX_INSTRUCTION, Metadata, ModuleId, MoreSymbols, SpaceId, Symbol, SymbolKind,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    code::NewCode,
    perf_map::{self, Line},
};
use crate::symbols::RangeIndex;

/// The generated instructions of a recording, in the order in which they came.
pub struct History {
    started: SystemTime,
    /// By module: whether it stands for generated code.
    is_generated: Vec<bool>,
    pids: FxHashMap<SpaceId, u32>,
    sightings: Vec<Sighting>,
}

struct Sighting {
    instruction: Generated,
    pid: u32,
    /// The size that the process's perf map had.
    map_size: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Generated {
    module: ModuleId,
    address: u64,
    length: u8,
    /// Its encoding, and then zeros.
    bytes: [u8; MAX_INSTRUCTION],
}

impl Generated {
    fn range(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.length.into())
    }
}

impl History {
    pub fn new() -> Self {
        Self {
            started: SystemTime::now(),
            is_generated: Vec::new(),
            pids: FxHashMap::default(),
            sightings: Vec::new(),
        }
    }

    pub fn add_file_module(&mut self) {
        self.is_generated.push(false);
    }

    pub fn add_metadata(&mut self, metadata: &Metadata) {
        match metadata {
            Metadata::Module(module) => self.is_generated.push(module.path == GENERATED),
            Metadata::Thread(thread) => _ = self.pids.entry(thread.space).or_insert(thread.pid),
            _ => {}
        }
    }

    /// Notes instructions of one space that are about to run for the first time.
    pub fn add_code(&mut self, code: &NewCode) {
        let is_generated =
            |(module, _): (ModuleId, u64)| self.is_generated.get(module.index()) == Some(&true);
        if code.run.module.is_some_and(is_generated)
            && let Some(&pid) = self.pids.get(&code.space)
        {
            let map_size = fs::symlink_metadata(perf_map::path(pid)).map_or(0, |map| map.len());
            for (module, address, encoding) in code.in_module() {
                let mut bytes = [0; MAX_INSTRUCTION];
                bytes[..encoding.len()].copy_from_slice(encoding);
                let instruction =
                    Generated { module, address, length: encoding.len() as u8, bytes };
                self.sightings.push(Sighting { instruction, pid, map_size });
            }
        }
    }

    /// A symbol for each instruction at an address that had several functions, in the order of the
    /// instructions' sites.
    pub fn names(&self) -> Vec<MoreSymbols> {
        let mut by_process = FxHashMap::<u32, Vec<&Sighting>>::default();
        for sighting in &self.sightings {
            by_process.entry(sighting.pid).or_default().push(sighting);
        }
        let mut owners = FxHashMap::default();
        for (pid, sightings) in by_process {
            let lines = perf_map::lines(&perf_map::path(pid), self.started);
            for (instruction, line) in disputed(&lines, &sightings) {
                owners.entry(instruction).or_insert_with(|| lines[line].symbol.name.clone());
            }
        }
        let mut names = BTreeMap::<_, Vec<_>>::new();
        for instruction in self.sightings.iter().map(|sighting| sighting.instruction) {
            if let Some(name) = owners.remove(&instruction) {
                let address = instruction.address;
                let size = instruction.length.into();
                let symbol = Symbol { kind: SymbolKind::Resolved, address, size, name };
                names.entry(instruction.module).or_default().push(symbol);
            }
        }
        let mut frames = Vec::new();
        for (module, symbols) in names {
            let frame = |symbols: &[_]| MoreSymbols { module, symbols: symbols.to_vec() };
            frames.extend(symbols.chunks(1 << 16).map(frame));
        }
        frames
    }
}

/// The instructions that several lines cover, each with the index of the line that held.
fn disputed(lines: &[Line], sightings: &[&Sighting]) -> Vec<(Generated, usize)> {
    let mut map = Map::new(lines, sightings);
    let mut found = Vec::new();
    for sighting in sightings {
        let candidates = map.covering(sighting.instruction.address);
        if let Some(line) = map.follow(sighting, &candidates).filter(|_| candidates.len() > 1) {
            found.push((sighting.instruction, line));
        }
    }
    found
}

/// A perf map, as the program goes through it.
struct Map<'l> {
    lines: &'l [Line],
    index: RangeIndex<usize>,
    /// Whether most lines were written before their code ran.
    is_prompt: bool,
    /// By line: the instructions that it has had, as their ends by their starts.
    code: Vec<BTreeMap<u64, u64>>,
    /// The lines whose code a later one has overwritten.
    replaced: FxHashSet<usize>,
}

impl<'l> Map<'l> {
    fn new(lines: &'l [Line], sightings: &[&Sighting]) -> Self {
        let index: RangeIndex<_> = lines.iter().map(Line::range).zip(0..).collect();
        let mut listed = 0;
        let mut late = 0;
        for sighting in sightings {
            let covering = index.at(sighting.instruction.address);
            match covering.map(|&line| lines[line].end).min() {
                Some(end) if end <= sighting.map_size => listed += 1,
                Some(_) => late += 1,
                None => {}
            }
        }
        let code = vec![BTreeMap::new(); lines.len()];
        Self { lines, index, is_prompt: listed > late, code, replaced: FxHashSet::default() }
    }

    /// Oldest first.
    fn covering(&self, address: u64) -> Vec<usize> {
        let mut lines: Vec<_> = self.index.at(address).copied().collect();
        lines.sort_unstable();
        lines
    }

    /// Gives an instruction to one of the lines that cover it.
    fn follow(&mut self, sighting: &Sighting, candidates: &[usize]) -> Option<usize> {
        let range = sighting.instruction.range();
        let written = candidates.partition_point(|&line| self.lines[line].end <= sighting.map_size);
        let possible = &candidates[written.saturating_sub(1)..];
        let holds = |&(rank, &line): &(usize, &usize)| {
            let is_entry = |&later: &usize| self.lines[later].symbol.address == range.start;
            !self.replaced.contains(&line)
                && range.end <= self.lines[line].range().end
                && (self.is_prompt
                    || self.fits(line, &range, possible[rank + 1..].iter().any(is_entry)))
        };
        let line =
            *possible.iter().enumerate().find(holds).map(|found| found.1).or(possible.last())?;
        if self.code[line].is_empty() {
            let overlapped = self.index.overlapping(self.lines[line].range());
            self.replaced.extend(overlapped.map(|(_, &other)| other).filter(|&other| other < line));
        }
        self.code[line].insert(range.start, range.end);
        Some(line)
    }

    /// Whether an instruction can be one more of a line's. It cannot lie over another, and a later
    /// function's first instruction is this one's only if this one leads there.
    fn fits(&self, line: usize, range: &Range<u64>, starts_later_line: bool) -> bool {
        let before = self.code[line].range(..range.end).next_back().map(|(_, &end)| end);
        let reached = before.unwrap_or(self.lines[line].symbol.address);
        reached == range.start || reached < range.start && !starts_later_line
    }
}
