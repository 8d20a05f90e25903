//! Finds the allocators among a trace's symbols, and asks for the registers that tell what they do.

use std::ops::Range;

use iced_x86::{Code, FlowControl, Instruction, Mnemonic, Register};
use rewake_formats::{
    allocators::{self, Allocator, Delivery, Language, Libraries},
    trace::{Module, SiteId, SymbolKind},
};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::{
    events::{Probe, Wants},
    subject::Subject,
};

pub const RESULT: usize = 0;
/// The registers of the first arguments.
pub const ARGUMENTS: [usize; allocators::ARGUMENTS] = [7, 6, 2, 1];

/// How a program asked for a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Family {
    Malloc,
    New,
    Rust,
    Mmap,
    /// Before the window, where the trace does not say.
    Unknown,
}

impl Family {
    /// How an object's name starts.
    pub fn name(self) -> &'static str {
        match self {
            Self::Malloc => "malloc",
            Self::New => "new",
            Self::Rust => "alloc",
            Self::Mmap => "mmap",
            Self::Unknown => "heap",
        }
    }
}

impl From<Language> for Family {
    fn from(language: Language) -> Self {
        match language {
            Language::C => Self::Malloc,
            Language::Cxx => Self::New,
            Language::Rust => Self::Rust,
        }
    }
}

/// An instruction that may tell a part of an allocator's result that no register holds at its return.
/// Memory would tell it too, but a skim has no accesses.
#[derive(Clone, Copy)]
pub enum Clue {
    /// `mov [address], value`, with the numbers of those registers.
    Store([usize; 2]),
    /// A call, which may be that of `memcpy` for a string.
    Copy,
    /// The store of a zero byte, which ends a string that was copied without one.
    Terminator,
}

impl Clue {
    /// The registers of the destination and the size of a [`Clue::Copy`].
    pub const COPIED: [usize; 2] = [ARGUMENTS[0], ARGUMENTS[2]];

    fn of(instruction: &Instruction, delivery: Delivery) -> Option<Self> {
        match (delivery, instruction.code()) {
            (Delivery::Pointer, Code::Mov_rm64_r64) => {
                let base = instruction.memory_base();
                let is_plain = base.is_gpr64()
                    && instruction.memory_index() == Register::None
                    && instruction.memory_displacement64() == 0;
                is_plain.then(|| Self::Store([base.number(), instruction.op1_register().number()]))
            }
            (Delivery::String, Code::Mov_rm8_imm8) => {
                (instruction.immediate8() == 0).then_some(Self::Terminator)
            }
            (Delivery::String, _) => {
                matches!(instruction.mnemonic(), Mnemonic::Call | Mnemonic::Jmp)
                    .then_some(Self::Copy)
            }
            _ => None,
        }
    }

    fn registers(&self) -> &[usize] {
        match self {
            Self::Store(registers) => registers,
            Self::Copy => &Self::COPIED,
            // Any will do. Only blocks with a probe are looked at.
            Self::Terminator => &[RESULT],
        }
    }
}

/// The allocators' code in a trace.
#[derive(Default)]
pub struct Allocators {
    /// Whether any has a symbol. In a window, it need not run.
    pub(super) are_known: bool,
    /// By first instruction.
    pub(super) entries: FxHashMap<SiteId, Allocator>,
    pub(super) clues: FxHashMap<SiteId, Clue>,
    /// An allocator may return from any function that it has jumped to.
    returns: Vec<SiteId>,
}

impl Allocators {
    pub fn new(subject: &Subject) -> Self {
        let modules = subject.trace.modules();
        let starts = |module: &Module| Libraries::of(&module.symbols).allocators(&module.symbols);
        let starts: Vec<_> = modules.iter().map(starts).collect();
        let mut found =
            Self { are_known: starts.iter().any(|own| !own.is_empty()), ..Self::default() };
        let mut code = vec![Vec::new(); modules.len()];
        for (id, instruction) in subject.program.instructions().filter(|_| subject.has_values) {
            let site = &subject.trace.code().sites()[id.index()];
            let module = site.module.map(|module| module.index());
            let Some(module) = module.filter(|&module| !starts[module].is_empty()) else {
                continue;
            };
            found.entries.extend(starts[module].get(&site.address).map(|&found| (id, found)));
            if instruction.mnemonic() == Mnemonic::Ret {
                found.returns.push(id);
            }
            code[module].push(Located { id, address: site.address, instruction });
        }
        for ((module, starts), code) in modules.iter().zip(&starts).zip(&mut code) {
            code.sort_by_key(|located| located.address);
            for (&start, allocator) in starts {
                if let Some(delivery @ (Delivery::Pointer | Delivery::String)) =
                    allocator.delivery()
                {
                    found.find_clues(module, code, start, delivery);
                }
            }
        }
        found
    }

    /// Looks in the function at `start`, and in those that it jumps to. `code` is by address.
    fn find_clues(&mut self, module: &Module, code: &[Located], start: u64, delivery: Delivery) {
        let mut functions = Vec::from_iter(function_at(module, start));
        let mut done = 0;
        while let Some(function) = functions.get(done).cloned() {
            done += 1;
            let first = code.partition_point(|located| located.address < function.start);
            for located in code[first..].iter().take_while(|own| own.address < function.end) {
                self.clues
                    .extend(Clue::of(located.instruction, delivery).map(|clue| (located.id, clue)));
                if let Some(target) = located.jump_target()
                    && !functions.iter().any(|known| known.contains(&target))
                {
                    functions.extend(function_at(module, target));
                }
            }
        }
    }

    /// Asks for what the scanner reads. That does not include accesses.
    pub fn want(&self, wants: &mut Wants) {
        wants.contexts = true;
        wants.calls = true;
        let mut probe = |site, registers: &[usize]| {
            let general = registers.iter().fold(0, |mask, register| mask | 1 << register);
            wants.add_scouted_probe(site, Probe { general, ..Probe::default() });
        };
        self.entries.keys().for_each(|&site| probe(site, &ARGUMENTS));
        self.clues.iter().for_each(|(&site, clue)| probe(site, clue.registers()));
        self.returns.iter().for_each(|&site| probe(site, &[RESULT]));
        let givers = self.entries.iter().filter(|(_, allocator)| allocator.delivery().is_some());
        givers.for_each(|(&site, _)| wants.add_scouted_context(site));
    }
}

/// An instruction, with its address in its module.
#[derive(Clone)]
struct Located<'a> {
    id: SiteId,
    address: u64,
    instruction: &'a Instruction,
}

impl Located<'_> {
    fn jump_target(&self) -> Option<u64> {
        let jumps = [FlowControl::UnconditionalBranch, FlowControl::ConditionalBranch];
        let distance = self.instruction.near_branch_target().wrapping_sub(self.instruction.ip());
        jumps
            .contains(&self.instruction.flow_control())
            .then(|| self.address.wrapping_add(distance))
    }
}

/// The bounds of the function that holds an address.
fn function_at(module: &Module, address: u64) -> Option<Range<u64>> {
    let symbols = module.symbols.iter().filter(|symbol| symbol.kind == SymbolKind::Function);
    let named = symbols.map(|symbol| (symbol.address, symbol.size));
    let bounds = module.functions.iter().copied().chain(named);
    bounds.map(|(start, size)| start..start.saturating_add(size)).find(|all| all.contains(&address))
}
