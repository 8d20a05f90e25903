//! Finds a function that a finding can name, though the module's own symbols lack it.

use rewake_formats::trace::{Symbol, SymbolKind};
use rewake_names::FunctionSearch;

use super::{DebugInfo, ModuleFile, elf::Elf, table};

/// The program waits during the search, and the system's libraries have much debugging information.
const SYSTEM: [&str; 4] = ["/lib", "/lib64", "/usr/lib", "/usr/lib64"];

impl ModuleFile {
    /// Where it starts, by the debug file's symbols. Or else where the functions start that it was
    /// inlined into.
    pub fn hidden_starts(&self, search: &mut FunctionSearch) -> Vec<u64> {
        if self.imports(search.clone()) {
            return Vec::new();
        }
        let mut symbols = self.debug_symbols().unwrap_or_default();
        symbols.retain(|symbol| symbol.kind == SymbolKind::Function);
        let named = symbols.iter().filter(|symbol| search.matches(&symbol.name));
        let mut starts: Vec<_> = named.map(|symbol| symbol.address).collect();
        if starts.is_empty()
            && !SYSTEM.iter().any(|folder| self.debug.path.starts_with(folder))
            && let Some(debug) = DebugInfo::load(self)
        {
            let cold = symbols.iter().filter(|symbol| symbol.name.contains(".cold"));
            let cold: Vec<_> = cold.map(|symbol| symbol.address).collect();
            starts = debug.hosts(search);
            starts.retain(|start| !cold.contains(start));
        }
        starts
    }

    fn imports(&self, mut search: FunctionSearch) -> bool {
        let mut stubs = self.symbols().iter().filter_map(|symbol| symbol.name.strip_suffix("@plt"));
        stubs.any(|name| search.matches(name))
    }

    fn debug_symbols(&self) -> Option<Vec<Symbol>> {
        let (file, _) = self.debug.find(&self.module.build_id)?;
        let bytes = file.bytes();
        Some(table::symbols(&Elf::parse(&bytes).ok()?, &self.module.functions))
    }
}
