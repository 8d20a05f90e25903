//! Puts an address space's instructions into the trace, each once, with their code versions.

use std::hash::BuildHasher;

use rewake_formats::trace::{Capture, CodeRun, MAX_INSTRUCTION, ModuleId, SpaceId};
use rustc_hash::FxBuildHasher;

use super::Output;
use crate::address_map::AddressMap;

/// An instruction that is about to become executable.
#[derive(Clone, Copy)]
pub struct Instruction {
    pub address: u64,
    pub length: u8,
    /// Its encoding, and then anything.
    pub bytes: [u8; MAX_INSTRUCTION],
    pub capture: Option<Capture>,
    /// Its module, and what loading added to the module's addresses.
    pub module: Option<(ModuleId, u64)>,
}

impl Instruction {
    fn encoding(&self) -> &[u8] {
        &self.bytes[..self.length.into()]
    }

    /// Its module, and its address there.
    pub fn in_module(&self) -> Option<(ModuleId, u64)> {
        self.module.map(|(module, bias)| (module, self.address.wrapping_sub(bias)))
    }
}

/// An instruction on its way to the trace.
pub struct Versioned {
    pub space: SpaceId,
    pub version: u32,
    pub instruction: Instruction,
}

/// Joins one space's instructions into runs. In address order, neighbours get neighbouring site ids.
pub fn into_runs(mut code: Vec<Versioned>) -> Vec<CodeRun> {
    code.sort_unstable_by_key(|code| (code.version, code.instruction.address));
    let mut runs: Vec<CodeRun> = Vec::new();
    for Versioned { version, instruction, .. } in code {
        let address = instruction.address;
        let module = instruction.in_module();
        if !runs.last().is_some_and(|run| continues(run, address, version, module)) {
            runs.push(CodeRun { address, version, module, ..CodeRun::default() });
        }
        if let Some(run) = runs.last_mut() {
            run.push(instruction.encoding(), instruction.capture);
        }
    }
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
    fingerprint: u64,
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
    pub fn note(
        &mut self,
        (space, output): (SpaceId, &Output),
        instructions: impl Iterator<Item = Instruction>,
        mut replaced: impl FnMut(u64),
    ) -> u32 {
        let next_version = self.version + 1;
        let mut needed = 0;
        let mut unsent = output.code();
        for instruction in instructions {
            let fingerprint = FxBuildHasher.hash_one((
                instruction.encoding(),
                instruction.capture,
                instruction.module,
            ));
            let mut is_new = false;
            let known = self.known.entry(instruction.address).or_insert_with(|| {
                is_new = true;
                LoggedVersion { fingerprint, version: 0 }
            });
            if known.fingerprint != fingerprint {
                replaced(instruction.address);
                *known = LoggedVersion { fingerprint, version: next_version };
                self.version = next_version;
                is_new = true;
            }
            if is_new {
                unsent.push(Versioned { space, version: known.version, instruction });
            }
            needed = needed.max(known.version);
        }
        needed
    }
}
