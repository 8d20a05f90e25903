//! Finds the allocators among a trace's symbols, and asks for the registers that tell what they do.

use iced_x86::{Code, Instruction, Mnemonic, Register};
use rewake_formats::trace::{SiteId, SymbolKind};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use crate::{
    analyses::Subject,
    events::{Probe, Wants},
};

pub const RESULT: usize = 0;
pub const STACK_POINTER: usize = 4;
/// The registers of the first four arguments.
pub const ARGUMENTS: [usize; 4] = [7, 6, 2, 1];

/// What glibc, jemalloc, mimalloc, tcmalloc and TBB put before the standard names.
const PREFIXES: [&str; 7] = ["__libc_", "je_", "_rjem_", "mi_", "tc_", "scalable_", ""];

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

/// What a function of an allocator does with its arguments.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Signature {
    pub family: Family,
    /// Whether the first is a block that ends.
    pub frees: bool,
    /// The numbers of those whose product is the new block's size; none if it makes no block.
    pub size: &'static [usize],
    /// Whether it stores the new block's address through the first, and does not return it.
    pub stores_result: bool,
    /// Whether it fills the new block with zeros.
    pub zeroes: bool,
}

impl Signature {
    fn of(symbol: &str) -> Option<Self> {
        let standard = |prefix| Self::standard(symbol.strip_prefix(prefix)?);
        let (family, (frees, size)) = (PREFIXES.iter().find_map(standard))
            .map(|found| (Family::Malloc, found))
            .or_else(|| Some((Family::New, Self::operator(symbol)?)))
            .or_else(|| Some((Family::Rust, Self::rust(symbol)?)))?;
        let zeroes = ["calloc", "zalloc", "zeroed"].iter().any(|end| symbol.ends_with(end));
        Some(Self {
            family,
            frees,
            size,
            stores_result: symbol.ends_with("posix_memalign"),
            zeroes,
        })
    }

    fn standard(name: &str) -> Option<(bool, &'static [usize])> {
        Some(match name {
            "malloc" | "valloc" | "pvalloc" | "zalloc" | "malloc_aligned" => (false, &[0]),
            "calloc" => (false, &[0, 1]),
            "memalign" | "aligned_alloc" => (false, &[1]),
            "posix_memalign" => (false, &[2]),
            "realloc" => (true, &[1]),
            "reallocarray" => (true, &[1, 2]),
            "free" | "free_sized" | "free_aligned_sized" => (true, &[]),
            _ => return None,
        })
    }

    fn operator(symbol: &str) -> Option<(bool, &'static [usize])> {
        let starts = |names: [&str; 2]| names.iter().any(|name| symbol.starts_with(name));
        // Placement `new` and `delete` allocate and free nothing, and `.cold` parts are no entries.
        if symbol.contains(['@', '.']) || symbol.ends_with("mPv") || symbol.ends_with("PvS_") {
            None
        } else if starts(["_Znwm", "_Znam"]) {
            Some((false, &[0]))
        } else {
            starts(["_ZdlPv", "_ZdaPv"]).then_some((true, &[]))
        }
    }

    /// Newer compilers mangle these names, which leaves their ends as they were.
    fn rust(symbol: &str) -> Option<(bool, &'static [usize])> {
        Some(match symbol.rsplit_once("__rust_")?.1 {
            "alloc" | "alloc_zeroed" => (false, &[0]),
            "realloc" => (true, &[3]),
            "dealloc" => (true, &[]),
            _ => return None,
        })
    }
}

/// The allocators' code in a trace.
pub struct Allocators {
    /// Whether any has a symbol. In a window, it need not run.
    pub(super) are_known: bool,
    /// By first instruction.
    pub(super) entries: FxHashMap<SiteId, Signature>,
    /// The stores that may hand over the result of `posix_memalign`, with the registers of their
    /// address and value.
    pub(super) stores: FxHashMap<SiteId, [usize; 2]>,
    /// An allocator may return from any function that it has jumped to.
    returns: Vec<SiteId>,
}

impl Allocators {
    pub fn new(subject: &Subject) -> Self {
        let (mut starts, mut modules, mut storing) =
            (FxHashMap::default(), FxHashSet::default(), FxHashMap::default());
        for (index, module) in subject.trace.modules().iter().enumerate() {
            for symbol in &module.symbols {
                if matches!(symbol.kind, SymbolKind::Function | SymbolKind::Resolved)
                    && let Some(signature) = Signature::of(&symbol.name)
                {
                    starts.entry((index, symbol.address)).or_insert(signature);
                    modules.insert(index);
                    if signature.stores_result {
                        storing.insert(index, (symbol.address, symbol.size));
                    }
                }
            }
        }
        let (entries, stores, returns) = Default::default();
        let mut found = Self { are_known: !starts.is_empty(), entries, stores, returns };
        for (id, instruction) in subject.program.instructions().filter(|_| subject.has_values) {
            let site = &subject.trace.code().sites()[id.index()];
            let Some(module) = site.module.map(|module| module.index()) else { continue };
            if !modules.contains(&module) {
                continue;
            }
            found.entries.extend(starts.get(&(module, site.address)).map(|&found| (id, found)));
            if instruction.mnemonic() == Mnemonic::Ret {
                found.returns.push(id);
            }
            if storing.get(&module).is_some_and(|&(at, size)| site.address.wrapping_sub(at) < size)
            {
                found.stores.extend(stored_registers(instruction).map(|registers| (id, registers)));
            }
        }
        found
    }

    /// Asks for what the scanner reads. That does not include accesses.
    pub fn want(&self, wants: &mut Wants) {
        (wants.contexts, wants.calls) = (true, true);
        let mut probe = |site, registers: &[usize]| {
            let general = registers.iter().fold(0, |mask, register| mask | 1 << register);
            wants.add_probe(site, Probe { general, ..Probe::default() });
        };
        for &site in self.entries.keys() {
            probe(site, &ARGUMENTS);
            probe(site, &[STACK_POINTER]);
        }
        self.stores.iter().for_each(|(&site, registers)| probe(site, registers));
        self.returns.iter().for_each(|&site| probe(site, &[RESULT]));
    }
}

/// The two registers of `mov [address], value`.
fn stored_registers(instruction: &Instruction) -> Option<[usize; 2]> {
    let is_plain = instruction.code() == Code::Mov_rm64_r64
        && instruction.memory_base().is_gpr64()
        && instruction.memory_index() == Register::None
        && instruction.memory_displacement64() == 0;
    is_plain.then(|| [instruction.memory_base().number(), instruction.op1_register().number()])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn allocators_are_known_by_their_symbols() {
        let of = |symbol| Signature::of(symbol).map(|s| (s.family, s.frees, s.size.to_vec()));
        assert_eq!(of("calloc"), Some((Family::Malloc, false, vec![0, 1])));
        assert_eq!(of("je_realloc"), Some((Family::Malloc, true, vec![1])));
        assert_eq!(of("_ZnamSt11align_val_t"), Some((Family::New, false, vec![0])));
        assert_eq!(of("_ZdlPvm"), Some((Family::New, true, vec![])));
        assert_eq!(of("__rust_alloc"), Some((Family::Rust, false, vec![0])));
        let mangled = "_RNvCs1a_7___rustc14___rust_realloc";
        assert_eq!(of(mangled), Some((Family::Rust, true, vec![3])));
        for other in
            ["_ZnwmPv", "_Znwm.cold", "malloc@plt", "xmalloc", "__rust_alloc_error_handler"]
        {
            assert_eq!(of(other), None, "{other}");
        }
    }
}
