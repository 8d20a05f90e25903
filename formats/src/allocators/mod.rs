//! Which functions are allocators, and what a call of one does to the heap.
//!
//! The recorder follows them outside its windows, and the analyzer inside.

mod call;
mod pools;
mod table;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::LazyLock};

pub use call::{Allocation, Call, Outcome, PoolEnd, Returned};
pub use pools::{Pool, Pools};
use rustc_hash::FxHashMap;
use table::ROWS;

use crate::trace::{Symbol, SymbolKind};

/// How many of a function's first arguments can matter.
pub const ARGUMENTS: usize = 4;

/// Each name in the table, with its prefix.
static BY_NAME: LazyLock<FxHashMap<String, Vec<Allocator>>> = LazyLock::new(|| {
    let mut by_name = FxHashMap::<_, Vec<_>>::default();
    for (number, row) in (0..).zip(ROWS) {
        for prefix in row.library.prefixes() {
            for name in row.names.split(' ') {
                by_name.entry(format!("{prefix}{name}")).or_default().push(Allocator(number));
            }
        }
    }
    by_name
});

/// A row of the table: functions that behave alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Allocator(u16);

impl Allocator {
    /// Its number, which holds within one build of Rewake.
    pub fn number(self) -> u16 {
        self.0
    }

    /// The one with a number.
    pub fn from_number(number: u16) -> Option<Self> {
        (usize::from(number) < ROWS.len()).then_some(Self(number))
    }

    /// Whose way to ask for memory it is.
    pub fn language(self) -> Language {
        self.signature().language
    }

    /// What must be read when a call returns, if anything.
    pub fn delivery(self) -> Option<Delivery> {
        match self.signature().action {
            Action::Free | Action::ChoosePool | Action::DissolvePool | Action::EmptyPool => None,
            Action::AllocateThrough => Some(Delivery::Pointer),
            Action::Duplicate => Some(Delivery::String),
            _ => Some(Delivery::Register),
        }
    }

    fn signature(self) -> &'static Signature {
        &ROWS[usize::from(self.0)].signature
    }

    fn library(self) -> Library {
        ROWS[usize::from(self.0)].library
    }
}

/// Whose way to ask for memory a function is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    /// `malloc` and its kin.
    C,
    /// `new`.
    Cxx,
    /// The global allocator.
    Rust,
}

/// How a function hands over its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    /// It returns it.
    Register,
    /// It stores it through its first argument, and returns 0.
    Pointer,
    /// It returns a string, whose length gives the block's size.
    String,
}

#[derive(Clone, Copy)]
struct Signature {
    action: Action,
    arguments: &'static [Argument],
    zeroes: bool,
    language: Language,
}

impl Signature {
    const fn new(action: Action, arguments: &'static [Argument]) -> Self {
        assert!(arguments.len() <= ARGUMENTS);
        Self { action, arguments, zeroes: false, language: Language::C }
    }

    const fn zeroing(self) -> Self {
        Self { zeroes: true, ..self }
    }

    const fn of_cxx(self) -> Self {
        Self { language: Language::Cxx, ..self }
    }

    const fn of_rust(self) -> Self {
        Self { language: Language::Rust, ..self }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Action {
    /// Returns a new block, which takes the place of the one that it is given, if any.
    Allocate,
    /// The same, but the old block ends even if there is no new one.
    AllocateOrFree,
    /// Rounds the size up to whole pages.
    AllocatePages,
    /// Stores the new block's address through its first argument.
    AllocateThrough,
    /// Returns a copy of a string.
    Duplicate,
    /// Resizes a block where it is, and returns null if it cannot.
    Expand,
    /// Resizes a block where it is as far as it can, and returns the size that the block then has.
    Stretch,
    Free,
    /// Returns a new pool.
    MakePool,
    /// Makes a pool the thread's default.
    ChoosePool,
    /// Ends a pool, but not its blocks.
    DissolvePool,
    /// Frees all blocks of a pool.
    EmptyPool,
    /// Gives the program no block. What it allocates or maps is the allocator's own.
    Manage,
}

#[derive(Clone, Copy, PartialEq)]
enum Argument {
    /// A factor of the size.
    Size,
    /// How much more than the size would be welcome.
    Extra,
    /// The block to free or resize.
    Block,
    Pool,
    /// jemalloc's.
    Flags,
    Other,
}

/// A set of names, which mean what the table says only in a module that holds the library.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Library {
    Mimalloc,
    Jemalloc,
    Tcmalloc,
    Tbb,
    /// Names that no program may give another meaning.
    Reserved,
    /// Those of ISO C and POSIX.
    Standard,
    /// Those that C libraries have added, and that a program is free to use.
    Traditional,
}

impl Library {
    fn prefixes(self) -> &'static [&'static str] {
        match self {
            Self::Mimalloc => &["mi_"],
            Self::Jemalloc => &["", "je_", "_rjem_"],
            Self::Tcmalloc => &["tc_"],
            Self::Tbb => &["scalable_"],
            Self::Reserved | Self::Standard | Self::Traditional => &[""],
        }
    }

    /// The library that a symbol gives away. Each has an exported name for a stripped shared
    /// library, and an inner one that a static link cannot leave out.
    fn shown_by(name: &str) -> Option<Self> {
        let jemalloc = ["mallctlnametomib", "je_opt_narenas"];
        if name == "mi_heap_get_backing" || name.starts_with("_mi_malloc_generic") {
            Some(Self::Mimalloc)
        } else if jemalloc.iter().any(|end| name.ends_with(end)) {
            Some(Self::Jemalloc)
        } else if name == "tc_set_new_mode" || name.starts_with("_ZN8tcmalloc") {
            Some(Self::Tcmalloc)
        } else if name == "scalable_allocation_mode" || name.starts_with("_ZN3rml8internal") {
            Some(Self::Tbb)
        } else {
            None
        }
    }
}

/// The allocators' libraries that one module holds.
#[derive(Clone, Debug)]
pub struct Libraries(Vec<Library>);

impl Libraries {
    /// Finds them from all of the module's symbols.
    pub fn of(symbols: &[Symbol]) -> Self {
        let mut found = vec![Library::Reserved];
        for library in symbols.iter().filter_map(|symbol| Library::shown_by(&symbol.name)) {
            if !found.contains(&library) {
                found.push(library);
            }
        }
        let has = |name: &str| {
            symbols.iter().any(|symbol| symbol.name == name && symbol.kind != SymbolKind::Data)
        };
        if has("malloc") && ["free", "calloc", "realloc", "__libc_start_main"].into_iter().any(has)
        {
            found.push(Library::Standard);
            // glibc has a reserved name for each, so in a static program any other is the program's.
            if !(has("__libc_start_main") && has("__libc_malloc")) {
                found.push(Library::Traditional);
            }
        }
        Self(found)
    }

    /// The allocators among some of the module's symbols, by their addresses.
    pub fn allocators(&self, symbols: &[Symbol]) -> BTreeMap<u64, Allocator> {
        // A linker puts libraries after the program, which may have a static function of the same name.
        let mut last = BTreeMap::new();
        for symbol in symbols {
            if matches!(symbol.kind, SymbolKind::Function | SymbolKind::Resolved)
                && let Some(allocator) = self.allocator(&symbol.name)
            {
                let known = last.entry(&symbol.name).or_insert((symbol.address, allocator));
                known.0 = known.0.max(symbol.address);
            }
        }
        let mut found = BTreeMap::new();
        for (address, allocator) in last.into_values() {
            let known = found.entry(address).or_insert(allocator);
            *known = allocator.min(*known);
        }
        found
    }

    fn allocator(&self, symbol: &str) -> Option<Allocator> {
        // Newer Rust compilers mangle their allocator's names, as items of the crate `__rustc`.
        let rust = symbol.strip_prefix("_RNvC").and_then(|rest| rest.split_once("7___rustc"));
        let name = rust.and_then(|(_, item)| item.get(item.find('_')? + 1..)).unwrap_or(symbol);
        let rows = BY_NAME.get(name)?.iter();
        rows.copied().find(|allocator| self.0.contains(&allocator.library()))
    }
}
