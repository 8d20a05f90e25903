//! A compiled file, with only what loading it needs.

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
};

use object::{
    Architecture, Object as _, ObjectKind, ObjectSection, ObjectSymbol, RelocationFlags,
    RelocationTarget, SymbolKind, elf,
    read::elf::{ElfFile64, SectionHeader},
};

use super::declarations;

pub type Elf<'a, R = &'a [u8]> = ElfFile64<'a, object::LittleEndian, R>;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Role {
    /// Not loaded, or per thread.
    #[default]
    Other,
    Code,
    Constant,
    Variable,
    /// How to unwind the stack.
    Frames,
    /// The addresses of constructors or destructors.
    Hooks,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Scope {
    #[default]
    Local,
    Weak,
    Global,
}

#[derive(Default)]
pub struct Section {
    pub name: String,
    pub role: Role,
    pub alignment: u64,
    pub size: u64,
    /// Empty if they are all zero.
    pub bytes: Vec<u8>,
    pub relocations: Vec<Relocation>,
    /// Whether it is an inline function's or a template's, of which any copy will do.
    pub is_shared: bool,
    /// The symbol of the variable or constant that fills it.
    pub owner: Option<usize>,
    /// The line and column where that is declared, if it is a function's static.
    pub declared: Option<(u64, u64)>,
}

pub struct Relocation {
    pub offset: usize,
    pub kind: elf::RelocationType,
    pub symbol: usize,
    pub addend: i64,
}

#[derive(Default)]
pub struct Symbol {
    pub name: String,
    /// None if it is defined elsewhere.
    pub section: Option<usize>,
    pub offset: u64,
    pub size: u64,
    pub scope: Scope,
    pub is_function: bool,
    pub is_per_thread: bool,
}

pub struct Object {
    /// The source's name, as the linked program has it too.
    pub file: String,
    pub sections: Vec<Section>,
    pub symbols: Vec<Symbol>,
}

impl Object {
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let is_usable = |elf: &Elf| {
            elf.architecture() == Architecture::X86_64 && elf.kind() == ObjectKind::Relocatable
        };
        let elf = Elf::parse(bytes).ok().filter(is_usable);
        let elf =
            elf.ok_or("the compiler wrote no x86-64 object file; use --build for such flags")?;
        if elf.symbols().any(|symbol| symbol.elf_symbol().st_type() == elf::STT_GNU_IFUNC) {
            return Err("a function is picked at load time (ifunc); use --build".into());
        }
        Self::of(&elf).map_err(|error| format!("the object file is damaged ({error})"))
    }

    fn of(elf: &Elf) -> object::Result<Self> {
        // Both tables start with an empty entry, which the iterators skip.
        let mut sections = vec![Section::default()];
        for section in elf.sections() {
            let header = section.elf_section_header();
            let name = section.name()?;
            let flags = header.sh_flags(elf.endian());
            let has = |flag| flags.contains(flag);
            let role = match header.sh_type(elf.endian()) {
                _ if !has(elf::SHF_ALLOC) || has(elf::SHF_TLS) => Role::Other,
                elf::SHT_INIT_ARRAY | elf::SHT_FINI_ARRAY => Role::Hooks,
                _ if name == ".eh_frame" => Role::Frames,
                _ if has(elf::SHF_EXECINSTR) => Role::Code,
                _ if has(elf::SHF_WRITE) && !name.starts_with(".data.rel.ro") => Role::Variable,
                _ => Role::Constant,
            };
            let relocation = |(offset, relocation): (u64, object::Relocation)| {
                let RelocationTarget::Symbol(symbol) = relocation.target() else { return None };
                let RelocationFlags::Elf { r_type: kind } = relocation.flags() else { return None };
                let addend = relocation.addend();
                Some(Relocation { offset: offset as usize, kind, symbol: symbol.0, addend })
            };
            sections.push(match role {
                Role::Other => Section::default(),
                _ => Section {
                    name: name.into(),
                    role,
                    alignment: section.align().max(1),
                    size: section.size(),
                    bytes: section.data()?.into(),
                    relocations: section.relocations().filter_map(relocation).collect(),
                    is_shared: has(elf::SHF_GROUP),
                    ..Section::default()
                },
            });
        }
        let mut file = String::new();
        let mut symbols = vec![Symbol::default()];
        for symbol in elf.symbols() {
            let name = symbol.name()?;
            let kind = symbol.kind();
            let section =
                symbol.section_index().map(|index| index.0).filter(|&i| i < sections.len());
            if let Some(home) = section.map(|index| &mut sections[index])
                && kind == SymbolKind::Data
                && (symbol.address(), symbol.size()) == (0, home.size)
                && (home.owner.is_none() || symbol.is_global())
            {
                home.owner = Some(symbols.len());
            }
            if kind == SymbolKind::File {
                file = name.into();
            }
            symbols.push(Symbol {
                name: name.into(),
                section,
                offset: symbol.address(),
                size: symbol.size(),
                scope: match (symbol.is_local(), symbol.is_weak()) {
                    (true, _) => Scope::Local,
                    (_, true) => Scope::Weak,
                    _ => Scope::Global,
                },
                is_function: kind == SymbolKind::Text && section.is_some(),
                is_per_thread: kind == SymbolKind::Tls,
            });
        }
        for (symbol, place) in declarations::of_statics(elf) {
            if let Some(section) = symbols.get(symbol).and_then(|symbol| symbol.section) {
                sections[section].declared = Some(place);
            }
        }
        Ok(Self { file, sections, symbols })
    }

    /// A nested function, such as an internal one of Fortran, has a number that depends on the flags.
    pub fn function(&self, name: &str) -> Option<&Symbol> {
        let functions = || self.symbols.iter().filter(|symbol| symbol.is_function);
        let is_numbered = |own: &&Symbol| {
            own.name
                .split_once('.')
                .is_some_and(|(own, number)| own == name && number.parse::<u64>().is_ok())
        };
        let numbered: Vec<_> = functions().filter(is_numbered).collect();
        functions()
            .find(|own| own.name == name)
            .or_else(|| (numbered.len() == 1).then(|| numbered[0]))
    }

    pub fn owner(&self, section: usize) -> Option<&Symbol> {
        self.sections[section].owner.map(|symbol| &self.symbols[symbol])
    }

    /// The constructors and destructors, in a fixed order.
    pub fn hooks(&self) -> Vec<&Symbol> {
        let mut lists: Vec<_> =
            self.sections.iter().filter(|list| list.role == Role::Hooks).collect();
        lists.sort_by_key(|list| &list.name);
        let function = |entry: &Relocation| {
            let Symbol { section, offset, .. } = self.symbols[entry.symbol];
            let place = (section, offset.wrapping_add_signed(entry.addend));
            self.symbols.iter().find(|own| own.is_function && (own.section, own.offset) == place)
        };
        lists.iter().flat_map(|list| &list.relocations).filter_map(function).collect()
    }

    /// A hash of the code and constants that `function` can reach, or else of all.
    pub fn fingerprint(&self, function: Option<&Symbol>) -> u64 {
        let loaded = (0..self.sections.len()).filter(|&i| self.sections[i].role != Role::Other);
        let mut queue: Vec<_> = match function {
            Some(function) => function.section.into_iter().collect(),
            None => loaded.collect(),
        };
        let mut places: HashMap<_, _> = queue.iter().copied().zip(0..).collect();
        let mut hasher = DefaultHasher::new();
        let mut done = 0;
        while let Some(section) = queue.get(done).map(|&index| &self.sections[index]) {
            done += 1;
            (&section.bytes, section.size, section.alignment).hash(&mut hasher);
            for Relocation { offset, kind, symbol, addend } in &section.relocations {
                let symbol = &self.symbols[*symbol];
                (offset, kind, addend, symbol.offset).hash(&mut hasher);
                match symbol.section {
                    None => symbol.name.hash(&mut hasher),
                    Some(index) if self.sections[index].role == Role::Variable => {
                        self.variable_key(index).hash(&mut hasher);
                    }
                    Some(index) => {
                        let place = places.entry(index).or_insert_with(|| {
                            queue.push(index);
                            queue.len() - 1
                        });
                        place.hash(&mut hasher);
                    }
                }
            }
        }
        hasher.finish()
    }
}
