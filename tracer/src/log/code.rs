//! Puts an address space's instructions into the trace, each once, with their code versions.

use std::hash::BuildHasher;

use rewake_formats::trace::{Capture, CodeRun, ModuleId, SpaceId};
use rustc_hash::FxBuildHasher;

use super::Output;
use crate::address_map::AddressMap;

/// An instruction that is about to become executable.
#[derive(Clone, Copy, Hash)]
pub struct Instruction<'a> {
    pub address: u64,
    pub encoding: &'a [u8],
    pub capture: Option<Capture>,
    /// Its module, and what loading added to the module's addresses.
    pub module: Option<(ModuleId, u64)>,
}

impl Instruction<'_> {
    /// Its module, and its address there.
    fn in_module(&self) -> Option<(ModuleId, u64)> {
        self.module.map(|(module, bias)| (module, self.address.wrapping_sub(bias)))
    }
}

/// Instructions on their way to the trace.
pub struct NewCode {
    pub space: SpaceId,
    pub run: CodeRun,
}

impl NewCode {
    /// The module of each instruction, its address there and its encoding.
    pub fn in_module(&self) -> impl Iterator<Item = (ModuleId, u64, &[u8])> {
        let mut offset = 0;
        self.run.lengths.iter().filter_map(move |&length| {
            let (module, start) = self.run.module?;
            let address = start.wrapping_add(offset as u64);
            let encoding = &self.run.bytes[offset..][..length.into()];
            offset += encoding.len();
            Some((module, address, encoding))
        })
    }
}

/// Joins one space's runs. In address order, neighbours get neighbouring site ids.
pub fn joined(mut runs: Vec<CodeRun>) -> Vec<CodeRun> {
    runs.sort_unstable_by_key(|run| (run.version, run.address));
    runs.dedup_by(|next, run| {
        let joins = continues(run, next.address, next.version, next.module);
        if joins {
            let before = run.lengths.len() as u32;
            run.captures.extend(next.captures.iter().map(|&(index, how)| (before + index, how)));
            run.lengths.extend(&next.lengths);
            run.bytes.extend(&next.bytes);
        }
        joins
    });
    runs
}

fn continues(run: &CodeRun, address: u64, version: u32, module: Option<(ModuleId, u64)>) -> bool {
    let size = run.bytes.len() as u64;
    let own = run.module.map(|(module, start)| (module, start.wrapping_add(size)));
    (run.address.wrapping_add(size), run.version, own) == (address, version, module)
}

/// What the trace has for an address.
#[derive(Clone, Copy)]
struct LoggedVersion {
    /// In bytes, so that an entry of the map needs no padding for it.
    fingerprint: [u8; 8],
    version: u32,
}

#[derive(Clone, Default)]
pub struct CodeLog {
    known: AddressMap<LoggedVersion>,
    /// The latest code version. It rises when an address gets a different instruction.
    pub version: u32,
}

impl CodeLog {
    /// Notes the instructions of one block, and gives the version from which all of them are valid.
    /// `replaced` is told each address that held another instruction before.
    pub fn note<'a>(
        &mut self,
        (space, output): (SpaceId, &Output),
        instructions: impl Iterator<Item = Instruction<'a>>,
        mut replaced: impl FnMut(u64),
    ) -> u32 {
        let next_version = self.version + 1;
        let mut needed = 0;
        let mut run: Option<CodeRun> = None;
        let send = |run: Option<CodeRun>| run.map(|run| output.code(NewCode { space, run }));
        for instruction in instructions {
            let address = instruction.address;
            let fingerprint = FxBuildHasher.hash_one(instruction).to_le_bytes();
            let mut is_new = false;
            let known = self.known.get_or_insert_with(address, || {
                is_new = true;
                LoggedVersion { fingerprint, version: 0 }
            });
            if known.fingerprint != fingerprint {
                replaced(address);
                *known = LoggedVersion { fingerprint, version: next_version };
                self.version = next_version;
                is_new = true;
            }
            let version = known.version;
            needed = needed.max(version);
            if is_new {
                let module = instruction.in_module();
                send(run.take_if(|run| !continues(run, address, version, module)));
                let run = run.get_or_insert_with(|| empty_run(address, version, module));
                run.push(instruction.encoding, instruction.capture);
            }
        }
        send(run);
        needed
    }
}

/// A run with room for the instructions of most blocks.
fn empty_run(address: u64, version: u32, module: Option<(ModuleId, u64)>) -> CodeRun {
    let lengths = Vec::with_capacity(24);
    let bytes = Vec::with_capacity(56);
    CodeRun { address, version, module, lengths, bytes, captures: Vec::new() }
}
