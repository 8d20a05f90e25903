//! Turns DWARF into the trace's source lines and inline frames.

use std::{ops::Range, time::SystemTime};

use gimli::AbbreviationsCacheStrategy;
use rewake_formats::trace::{InlineFrame, LineRow, Lines, ModuleId, Symbol};
use rewake_names::FunctionSearch;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    ModuleFile, debug_file, elf::Elf, kept_code::KeptCode, sections, split::SplitFiles, table,
    units::Units,
};

/// A module's debugging information.
pub struct DebugInfo {
    units: Units,
    symbols: Vec<Symbol>,
    /// When its file was written.
    pub built: Option<SystemTime>,
}

impl DebugInfo {
    /// Finds and reads it. None if there is none, or if the module was rewritten since it was opened.
    pub fn load(module: &ModuleFile) -> Option<Self> {
        let (file, path) = module.debug.find(&module.module.build_id)?;
        let bytes = file.bytes();
        let elf = Elf::parse(&bytes).ok()?;
        let known: FxHashSet<_> = module.module.symbols.iter().map(table::identity).collect();
        let mut symbols = table::symbols(&elf, &module.module.functions);
        symbols.retain(|symbol| !known.contains(&table::identity(symbol)));

        let all = module.symbols().iter().chain(&symbols).map(|s| (s.address, s.size));
        let code = KeptCode::new(&elf, all.chain(module.module.functions.iter().copied()));

        let mut dwarf = sections::dwarf(&file);
        if let Some(supplement) = debug_file::supplement(&elf, &path) {
            dwarf.set_sup(sections::dwarf(&supplement));
        }
        dwarf.populate_abbreviations_cache(AbbreviationsCacheStrategy::Duplicates);
        let split_files = SplitFiles::new([module.debug.path.clone(), path]);
        file.unchanged().then(|| Self {
            units: Units::new(dwarf, code, split_files),
            symbols,
            built: file.modified(),
        })
    }

    /// The name of the Fortran `program` that starts at this address, or was inlined there.
    pub fn main_program(&self, address: u64) -> Option<String> {
        // With link-time optimisation, the unit that marks it has no code.
        let own = || self.units.frames(address).pop()?.function.filter(|name| &**name != b"main");
        let name = self.units.main_program(address).or_else(own)?;
        Some(String::from_utf8_lossy(&name).into())
    }

    /// Where the pieces of each function start that the wanted one was inlined into.
    pub fn hosts(&self, search: &mut FunctionSearch) -> Vec<u64> {
        let mut judged = FxHashMap::<Vec<u8>, bool>::default();
        self.units.hosts(|name| {
            let judge = || search.matches_inlined(&String::from_utf8_lossy(name));
            *judged.entry(name.into()).or_insert_with(judge)
        })
    }

    /// The symbols that the module itself lacks.
    pub fn symbols(&self) -> Vec<Symbol> {
        self.symbols.clone()
    }

    /// Source lines for ranges of the module's addresses. Rows ascend and do not overlap.
    pub fn lines(&self, module: ModuleId, ranges: &[Range<u64>]) -> Lines {
        let lines = Lines { module, ..Lines::default() };
        let mut builder =
            LinesBuilder { units: &self.units, lines, name_ids: FxHashMap::default() };
        let mut ranges = ranges.to_vec();
        ranges.sort_unstable_by_key(|range| range.start);
        let mut done = 0;
        for range in ranges {
            let mut rows = self.units.rows(&range);
            rows.sort_unstable_by_key(|row| (row.start, row.end));
            for row in rows {
                let row = row.start.max(range.start).max(done)..row.end.min(range.end);
                done = done.max(row.end);
                builder.add(row);
            }
        }
        builder.lines
    }
}

struct LinesBuilder<'c> {
    units: &'c Units,
    lines: Lines,
    name_ids: FxHashMap<String, u32>,
}

impl LinesBuilder<'_> {
    /// Adds one row of the line table. It is split where an inlined call starts or ends inside it.
    fn add(&mut self, Range { mut start, end }: Range<u64>) {
        while start < end {
            let frames = self.frames(start);
            let mut same = start;
            let mut other = end;
            let mut probe = end - 1;
            while probe > same {
                if self.frames(probe) == frames {
                    same = probe;
                } else {
                    other = probe;
                }
                probe = same.midpoint(other);
            }
            self.push(start..other, frames);
            start = other;
        }
    }

    fn push(&mut self, range: Range<u64>, frames: Vec<InlineFrame>) {
        let Ok(size) = u32::try_from(range.end - range.start) else { return };
        if let Some(last) = self.lines.rows.last_mut()
            && last.address + u64::from(last.size) == range.start
            && last.frames == frames
            && let Some(joined) = last.size.checked_add(size)
        {
            last.size = joined;
        } else if !frames.is_empty() {
            self.lines.rows.push(LineRow { address: range.start, size, frames });
        }
    }

    fn frames(&mut self, address: u64) -> Vec<InlineFrame> {
        let mut frames = Vec::new();
        for frame in self.units.frames(address) {
            let function = String::from_utf8_lossy(frame.function.as_deref().unwrap_or_default());
            frames.push(InlineFrame {
                function: self.name_id(&function),
                file: self.name_id(frame.file),
                line: frame.line,
            });
        }
        frames
    }

    fn name_id(&mut self, name: &str) -> u32 {
        if let Some(&id) = self.name_ids.get(name) {
            return id;
        }
        let id = self.lines.names.len() as u32;
        self.lines.names.push(name.to_owned());
        self.name_ids.insert(name.to_owned(), id);
        id
    }
}
