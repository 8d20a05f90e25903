//! Reads a module's symbol tables.

use object::{
    LittleEndian as LE, ReadRef, StringTable, SymbolIndex,
    elf::{FileHeader64, SHF_ALLOC, SHF_EXECINSTR, Sym64},
    elf::{STT_FUNC, STT_GNU_IFUNC, STT_NOTYPE, STT_OBJECT, STT_TLS},
    read::elf::{SectionHeader, Sym, SymbolTable},
};
use rewake_formats::trace::{Symbol, SymbolKind};

use super::elf::Elf;

/// The names of a symbol table, read in one piece.
pub(super) struct SymbolNames<'d>(StringTable<'d>);

impl<'d> SymbolNames<'d> {
    pub fn new<R: ReadRef<'d>>(
        elf: &Elf<'d, R>,
        table: &SymbolTable<'d, FileHeader64<LE>, R>,
    ) -> Self {
        let section = elf.elf_section_table().section(table.string_section());
        let bytes = section.and_then(|section| section.data(LE, elf.data())).unwrap_or_default();
        Self(StringTable::new(bytes))
    }

    /// A symbol's name, without the version that `.symtab` may append.
    pub fn of(&self, symbol: &Sym64<LE>) -> Option<String> {
        let name = symbol.name(LE, self.0).ok()?.split(|&byte| byte == b'@').next()?;
        (!name.is_empty()).then(|| String::from_utf8_lossy(name).into_owned())
    }
}

/// What orders symbols, and tells them apart.
pub(super) fn identity(symbol: &Symbol) -> (u64, u8, &str) {
    (symbol.address, symbol.kind as u8, &symbol.name)
}

/// The symbols of `.symtab` and `.dynsym`, each once, by address.
///
/// `functions` are the module's function bounds, ascending.
pub(super) fn symbols<'d, R: ReadRef<'d>>(
    elf: &Elf<'d, R>,
    functions: &[(u64, u64)],
) -> Vec<Symbol> {
    let mut symbols = Vec::new();
    let mut labels = Vec::new();
    for (table, full) in [(elf.elf_symbol_table(), true), (elf.elf_dynamic_symbol_table(), false)] {
        let names = SymbolNames::new(elf, table);
        for (index, entry) in table.symbols().iter().enumerate() {
            let section = table.symbol_section(LE, entry, SymbolIndex(index)).ok().flatten();
            let section = section.and_then(|index| elf.elf_section_table().section(index).ok());
            let Some(section) = section.filter(|s| s.sh_flags(LE).contains(SHF_ALLOC)) else {
                continue;
            };
            let kind = match entry.st_type() {
                STT_FUNC => SymbolKind::Function,
                STT_NOTYPE if section.sh_flags(LE).contains(SHF_EXECINSTR) => SymbolKind::Function,
                STT_GNU_IFUNC => SymbolKind::Resolver,
                STT_OBJECT => SymbolKind::Data,
                STT_TLS => SymbolKind::ThreadLocal,
                _ => continue,
            };
            let Some(name) = names.of(entry) else { continue };
            let symbol =
                Symbol { kind, address: entry.st_value(LE), size: entry.st_size(LE), name };
            if full && kind == SymbolKind::Function && symbol.size == 0 {
                labels.push((symbol, section.sh_addr(LE).saturating_add(section.sh_size(LE))));
            } else {
                symbols.push(symbol);
            }
        }
    }
    symbols.extend(size_labels(labels, &symbols, functions));
    symbols.sort_unstable_by(|a, b| identity(a).cmp(&identity(b)).then(b.size.cmp(&a.size)));
    symbols.dedup_by(|a, b| identity(a) == identity(b));
    symbols
}

/// Gives sizes to the labels of assembly code, each of which comes with the end of its section.
///
/// A label reaches to whatever starts next. That holds only in `.symtab`, which lists every
/// function. A label inside a known function names nothing.
fn size_labels(
    labels: Vec<(Symbol, u64)>,
    symbols: &[Symbol],
    functions: &[(u64, u64)],
) -> Vec<Symbol> {
    let code = symbols.iter().filter(|s| s.kind != SymbolKind::ThreadLocal && s.size > 0);
    let mut known: Vec<_> = code.map(|s| (s.address, s.size)).chain(functions.to_vec()).collect();
    known.sort_unstable();
    let mut starts: Vec<_> = labels.iter().map(|(label, _)| label.address).collect();
    starts.sort_unstable();
    let sized = labels.into_iter().filter_map(|(label, section_end)| {
        let address = label.address;
        let (before, after) = known.split_at(known.partition_point(|k| k.0 <= address));
        let size = match before.last() {
            Some(&(start, size)) if start == address => size,
            Some(&(start, size)) if address - start < size => return None,
            _ => {
                let next_label = starts.get(starts.partition_point(|&start| start <= address));
                let ends = next_label.copied().into_iter().chain(after.first().map(|k| k.0));
                ends.fold(section_end, u64::min).checked_sub(address).filter(|&size| size > 0)?
            }
        };
        Some(Symbol { size, ..label })
    });
    sized.collect()
}
