//! The executable or library that holds the tuned file.

use std::{
    collections::HashMap,
    fs::File,
    path::{Path, PathBuf},
};

use object::{Object as _, ObjectSymbol, ReadCache, SymbolKind, elf, read::elf::ProgramHeader};

use super::object::{Elf, Object, Role, Scope, Symbol};

/// A symbol of a module.
pub struct Definition {
    /// Before the module's bias is added; for a thread's variable, within the module's block.
    pub address: u64,
    pub size: u64,
    /// Whether the dynamic linker may prefer another module's.
    pub is_exported: bool,
}

pub struct Module {
    pub path: PathBuf,
    /// Where its last segment ends.
    pub end: u64,
    /// With those that the linker has hidden.
    globals: HashMap<String, Definition>,
    /// The statics of files with the tuned file's name.
    locals: HashMap<String, Vec<Definition>>,
    /// Where each symbol starts, sorted.
    starts: Vec<u64>,
}

impl Module {
    /// The module at `path`, if it has symbols and `object`'s file was linked into it.
    pub fn holding(object: &Object, path: &Path) -> Option<Self> {
        let file = ReadCache::new(File::open(path).ok()?);
        let elf = Elf::parse(&file).ok()?;
        let mut module = Self {
            path: path.into(),
            end: 0,
            globals: HashMap::new(),
            locals: HashMap::new(),
            starts: Vec::new(),
        };
        for segment in elf.elf_program_headers() {
            let start = segment.p_vaddr(elf.endian());
            let size = segment.p_memsz(elf.endian());
            module.end = module.end.max(start.saturating_add(size));
        }
        let mut current = "";
        let mut has_file = false;
        for symbol in elf.symbols() {
            let name = symbol.name().unwrap_or_default();
            if symbol.kind() == SymbolKind::File {
                current = name;
                has_file |= name == object.file;
            } else if symbol.section_index().is_some()
                && symbol.elf_symbol().st_type() != elf::STT_GNU_IFUNC
            {
                let is_hidden = symbol.elf_symbol().st_visibility() == elf::STV_HIDDEN;
                let address = symbol.address();
                let size = symbol.size();
                let definition =
                    Definition { address, size, is_exported: symbol.is_global() && !is_hidden };
                // GNU ld lists what it has hidden after a file without a name.
                if symbol.is_global() || is_hidden || current.is_empty() {
                    module.globals.insert(name.into(), definition);
                } else if current == object.file {
                    module.locals.entry(name.into()).or_default().push(definition);
                }
                module.starts.push(address);
            }
        }
        module.starts.sort_unstable();
        let mut shared = (object.symbols.iter())
            .filter(|own| own.is_function && own.scope != Scope::Local)
            .filter(|own| module.globals.contains_key(&own.name));
        let is_telling =
            |own: &Symbol| has_file || own.scope == Scope::Global && own.name != "main";
        shared.any(is_telling).then_some(module)
    }

    /// The module's own copy of an object's symbol.
    pub fn find(&self, symbol: &Symbol) -> Option<&Definition> {
        if symbol.scope != Scope::Local {
            return self.global(&symbol.name);
        }
        // Files in different directories can share a name.
        match &self.locals.get(&symbol.name)?[..] {
            [only] => Some(only),
            several => several.iter().find(|definition| definition.size == symbol.size),
        }
    }

    pub fn global(&self, name: &str) -> Option<&Definition> {
        self.globals.get(name)
    }

    /// How many bytes a function has with its padding.
    pub fn room(&self, function: &Definition) -> u64 {
        let next = self.starts.get(self.starts.partition_point(|&start| start <= function.address));
        next.map_or(0, |next| next - function.address).max(function.size)
    }

    /// Whether `object` counts on a global variable being more aligned than it is here.
    pub fn misaligns(&self, object: &Object) -> bool {
        object.sections.iter().enumerate().any(|(index, section)| {
            let owner = object.owner(index).filter(|owner| owner.scope != Scope::Local);
            let address = owner.and_then(|owner| self.find(owner)).map_or(0, |own| own.address);
            section.role != Role::Other && !address.is_multiple_of(section.alignment)
        })
    }
}
