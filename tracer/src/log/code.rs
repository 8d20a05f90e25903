//! Puts an address space's instructions into the trace, each once, with their code versions.

use std::hash::BuildHasher;

use rewake_formats::trace::{Capture, CodeRun, CodeRuns, ModuleId, SpaceId};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::Output;

/// An instruction that is about to become executable.
#[derive(Hash)]
pub struct Instruction<'a> {
    pub address: u64,
    pub bytes: &'a [u8],
    pub capture: Option<Capture>,
    /// Its module, and what loading added to the module's addresses.
    pub module: Option<(ModuleId, u64)>,
}

/// What the trace has for an address.
#[derive(Clone, Copy)]
struct Known {
    fingerprint: u64,
    version: u32,
}

#[derive(Clone, Default)]
pub struct CodeLog {
    known: FxHashMap<u64, Known>,
    unsent: Vec<CodeRun>,
    /// The latest code version. It rises when an address gets a different instruction.
    pub version: u32,
}

impl CodeLog {
    /// Notes the instructions of one block, and gives the version from which all of them are valid.
    /// `replaced` is told each address that held another instruction before.
    pub fn note<'a>(
        &mut self,
        instructions: impl Iterator<Item = Instruction<'a>>,
        mut replaced: impl FnMut(u64),
    ) -> u32 {
        let (next_version, mut needed) = (self.version + 1, 0);
        for instruction in instructions {
            let fingerprint = FxBuildHasher.hash_one(&instruction);
            let version = match self.known.get(&instruction.address) {
                Some(known) if known.fingerprint == fingerprint => {
                    needed = needed.max(known.version);
                    continue;
                }
                Some(_) => {
                    replaced(instruction.address);
                    (self.version, needed) = (next_version, next_version);
                    next_version
                }
                None => 0,
            };
            let Instruction { address, bytes, capture, module } = instruction;
            self.known.insert(address, Known { fingerprint, version });
            let module = module.map(|(module, bias)| (module, address.wrapping_sub(bias)));
            if !self.unsent.last().is_some_and(|run| run.continues_at(address, version, module)) {
                self.unsent.push(CodeRun { address, version, module, ..CodeRun::default() });
            }
            if let Some(run) = self.unsent.last_mut() {
                run.push(bytes, capture);
            }
        }
        needed
    }

    /// Hands over what was noted. It must come before a thread can run it.
    pub fn send(&mut self, space: SpaceId, output: &Output) {
        if !self.unsent.is_empty() {
            output.code(CodeRuns { space, runs: std::mem::take(&mut self.unsent) });
        }
    }
}
