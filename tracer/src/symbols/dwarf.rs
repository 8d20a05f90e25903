//! Turns DWARF into the trace's source lines and inline frames.

use std::{convert::Infallible, ops::Range, rc::Rc, time::SystemTime};

use addr2line::Context;
use gimli::{AbbreviationsCacheStrategy, Dwarf, EndianRcSlice, LittleEndian, SectionId};
use object::{Object, ObjectSection};
use rewake_formats::trace::{InlineFrame, LineRow, Lines, ModuleId, Symbol};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    ModuleFile, debug_file,
    elf::{Elf, ElfOnDisk},
    table,
};

type Reader = EndianRcSlice<LittleEndian>;

/// The sections that lines and inline frames need. The others, which describe variables and
/// macros, are large and stay packed on disk.
const NEEDED: [SectionId; 10] = [
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugAranges,
    SectionId::DebugInfo,
    SectionId::DebugLine,
    SectionId::DebugLineStr,
    SectionId::DebugRanges,
    SectionId::DebugRngLists,
    SectionId::DebugStr,
    SectionId::DebugStrOffsets,
];

/// A module's debugging information.
pub struct DebugInfo {
    /// None if the DWARF is damaged; the symbols may be good all the same.
    context: Option<Context<Reader>>,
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

        let mut dwarf = read_dwarf(&file);
        if let Some(supplement) = debug_file::supplement(&elf, &path) {
            dwarf.set_sup(read_dwarf(&supplement));
        }
        dwarf.populate_abbreviations_cache(AbbreviationsCacheStrategy::Duplicates);
        file.unchanged().then(|| Self {
            context: Context::from_dwarf(dwarf).ok(),
            symbols,
            built: file.modified(),
        })
    }

    /// The symbols that the module itself lacks.
    pub fn symbols(&self) -> Vec<Symbol> {
        self.symbols.clone()
    }

    /// Source lines for ranges of the module's addresses. Rows ascend and do not overlap.
    pub fn lines(&self, module: ModuleId, ranges: &[Range<u64>]) -> Lines {
        let lines = Lines { module, ..Lines::default() };
        let Some(context) = &self.context else { return lines };
        let mut builder = LinesBuilder { context, lines, name_ids: FxHashMap::default() };
        let mut ranges = ranges.to_vec();
        ranges.sort_unstable_by_key(|range| range.start);
        let mut done = 0;
        for range in ranges {
            let Ok(rows) = context.find_location_range(range.start, range.end) else { continue };
            let mut rows: Vec<_> = rows.map(|(start, size, _)| (start, size)).collect();
            rows.sort_unstable();
            for (start, size) in rows {
                let row =
                    start.max(range.start).max(done)..start.saturating_add(size).min(range.end);
                done = done.max(row.end);
                builder.add(row);
            }
        }
        builder.lines
    }
}

fn read_dwarf(file: &ElfOnDisk) -> Dwarf<Reader> {
    // A cache per section, so that only one section at a time is in memory twice.
    let section = |id: SectionId| -> Option<Rc<[u8]>> {
        let bytes = NEEDED.contains(&id).then(|| file.bytes())?;
        let elf = Elf::parse(&bytes).ok()?;
        Some(Rc::from(&*elf.section_by_name(id.name())?.uncompressed_data().ok()?))
    };
    let reader = |id| Reader::new(section(id).unwrap_or_default(), LittleEndian);
    let Ok(dwarf) = Dwarf::load(|id| Ok::<_, Infallible>(reader(id)));
    dwarf
}

struct LinesBuilder<'c> {
    context: &'c Context<Reader>,
    lines: Lines,
    name_ids: FxHashMap<String, u32>,
}

impl LinesBuilder<'_> {
    /// Adds one row of the line table. It is split where an inlined call starts or ends inside it.
    fn add(&mut self, Range { mut start, end }: Range<u64>) {
        while start < end {
            let frames = self.frames(start);
            let (mut same, mut other) = (start, end);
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
        let Ok(mut found) = self.context.find_frames(address).skip_all_loads() else {
            return frames;
        };
        while let Ok(Some(frame)) = found.next() {
            let function = frame.function.as_ref().and_then(|function| function.raw_name().ok());
            let (file, line) = frame.location.map_or((None, None), |at| (at.file, at.line));
            frames.push(InlineFrame {
                function: self.name_id(&function.unwrap_or_default()),
                file: self.name_id(file.unwrap_or_default()),
                line: line.unwrap_or(0),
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
