//! The trace's modules: one for each file, however many processes load it.

use std::{fs::File, os::unix::fs::MetadataExt, path::Path, time::SystemTime};

use rewake_formats::{
    allocators::Libraries,
    trace::{Metadata, Module, ModuleId, MoreSymbols, Symbol, SymbolKind},
};
use rewake_names::FunctionSearch;
use rustc_hash::FxHashMap;

use super::{Output, perf_map};
use crate::{
    symbols::{LoadSegments, ModuleFile},
    translate::Hook,
};

/// Device, inode, size and modification time.
type FileIdentity = (u64, u64, u64, i64, i64);

pub struct Modules {
    output: Output,
    count: u32,
    files: FxHashMap<FileIdentity, Option<(ModuleId, LoadSegments)>>,
    vdso: Option<(ModuleId, LoadSegments)>,
    /// The names of each IFUNC resolver whose choice has not been seen yet.
    resolvers: FxHashMap<(ModuleId, u64), Vec<String>>,
    /// The functions that windows depend on.
    hooks: FxHashMap<(ModuleId, u64), Hook>,
    libraries: FxHashMap<ModuleId, Libraries>,
    function: Option<FunctionSearch>,
    started: SystemTime,
}

impl Modules {
    pub fn new(output: Output, function: Option<&str>) -> Self {
        let function = function.map(FunctionSearch::new);
        Self {
            output,
            hooks: FxHashMap::default(),
            libraries: FxHashMap::default(),
            function,
            count: 0,
            files: FxHashMap::default(),
            vdso: None,
            resolvers: FxHashMap::default(),
            started: SystemTime::now(),
        }
    }

    fn next_id(&mut self) -> ModuleId {
        self.count += 1;
        ModuleId(self.count - 1)
    }

    fn add(&mut self, file: ModuleFile) -> (ModuleId, LoadSegments) {
        let id = self.next_id();
        let segments = file.segments();
        self.libraries.insert(id, Libraries::of(file.symbols()));
        self.watch_allocators(id, file.symbols());
        for symbol in file.symbols() {
            match symbol.kind {
                SymbolKind::Function => self.watch(id, symbol),
                SymbolKind::Resolver => {
                    self.function.iter_mut().for_each(|search| _ = search.matches(&symbol.name));
                    self.resolvers
                        .entry((id, symbol.address))
                        .or_default()
                        .push(symbol.name.clone());
                }
                _ => {}
            }
        }
        if let Some(search) = self.function.as_mut().filter(|search| !search.is_found()) {
            for start in file.hidden_starts(search) {
                self.hooks.entry((id, start)).or_default().opens_window = true;
            }
        }
        self.output.module(id, file);
        (id, segments)
    }

    fn watch(&mut self, module: ModuleId, function: &Symbol) {
        if self.function.as_mut().is_some_and(|search| search.matches(&function.name)) {
            self.hooks.entry((module, function.address)).or_default().opens_window = true;
        }
    }

    fn watch_allocators(&mut self, module: ModuleId, symbols: &[Symbol]) {
        let Some(libraries) = self.libraries.get(&module) else { return };
        for (address, allocator) in libraries.allocators(symbols) {
            self.hooks.entry((module, address)).or_default().allocator.get_or_insert(allocator);
        }
    }

    /// What must happen at an address of a module, if a watched function starts there.
    pub fn hook(&self, module: ModuleId, address: u64) -> Option<Hook> {
        self.hooks.get(&(module, address)).copied()
    }

    /// What to tell the user if no module so far has the function that opens windows.
    pub fn missing_function(&self) -> Option<String> {
        self.function.as_ref()?.complaint()
    }

    /// The module and load bias for an executable mapping of `file` at `start`, if it is ELF.
    pub fn of_file(
        &mut self,
        file: &File,
        path: &Path,
        start: u64,
        offset: u64,
    ) -> Option<(ModuleId, u64)> {
        let status = file.metadata().ok()?;
        let identity =
            (status.dev(), status.ino(), status.size(), status.mtime(), status.mtime_nsec());
        if !self.files.contains_key(&identity) {
            let module = ModuleFile::open(file, path).map(|file| self.add(file));
            self.files.insert(identity, module);
        }
        let (id, segments) = self.files.get(&identity)?.as_ref()?;
        Some((*id, segments.load_bias(start, offset)?))
    }

    /// The same for the vDSO, whose bytes `read` gives.
    pub fn of_vdso(
        &mut self,
        start: u64,
        read: impl FnOnce() -> Option<Vec<u8>>,
    ) -> Option<(ModuleId, u64)> {
        if self.vdso.is_none() {
            self.vdso = Some(self.add(ModuleFile::from_bytes(read()?, "[vdso]")?));
        }
        let (id, segments) = self.vdso.as_ref()?;
        Some((*id, segments.load_bias(start, 0)?))
    }

    /// A module for the code that one program generates. Its addresses are those in memory.
    pub fn for_generated_code(&mut self) -> ModuleId {
        self.output.metadata(Metadata::Module(Module {
            path: rewake_formats::trace::GENERATED.into(),
            ..Module::default()
        }));
        self.next_id()
    }

    /// Names generated code from the perf map that the process `pid` wrote, if it did.
    pub fn name_generated_code(&self, module: ModuleId, pid: i32) {
        let symbols = perf_map::read(&perf_map::path(pid as u32), self.started);
        for symbols in symbols.chunks(1 << 16) {
            self.output
                .metadata(Metadata::Symbols(MoreSymbols { module, symbols: symbols.to_vec() }));
        }
    }

    /// Whether this is an IFUNC resolver whose choice is still unknown.
    pub fn awaits_resolver(&self, module: ModuleId, address: u64) -> bool {
        self.resolvers.contains_key(&(module, address))
    }

    /// Gives the resolver's names to the code that it chose, if that lies in the same module.
    pub fn resolved(&mut self, module: ModuleId, resolver: u64, target: Option<u64>) {
        let names = self.resolvers.remove(&(module, resolver));
        if let Some((names, address)) = names.zip(target) {
            let symbol = |name| Symbol { kind: SymbolKind::Resolved, address, size: 0, name };
            let symbols: Vec<_> = names.into_iter().map(symbol).collect();
            symbols.iter().for_each(|symbol| self.watch(module, symbol));
            self.watch_allocators(module, &symbols);
            self.output.metadata(Metadata::Symbols(MoreSymbols { module, symbols }));
        }
    }
}
