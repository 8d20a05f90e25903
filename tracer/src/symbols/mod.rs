//! Reads names and source lines from the program's ELF files, for the trace to carry.
//!
//! [`ModuleFile`] is the quick part, read while the program waits. [`DebugInfo`] is the slow part.
//! Damage in a file costs names, never the recording.

mod debug_file;
mod debuginfod;
mod dwarf;
mod elf;
mod hidden;
mod kept_code;
mod line_table;
mod plt;
mod range_index;
mod scopes;
mod sections;
mod source_files;
mod split;
mod table;
#[cfg(test)]
mod tests;
mod units;

use std::{
    fs::File,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use object::{
    LittleEndian as LE, Object, ReadRef,
    elf::{PF_X, PT_LOAD},
    read::elf::ProgramHeader,
};
use rewake_formats::trace::{Module, Symbol};

use debug_file::DebugSource;
pub use debuginfod::trouble as debuginfod_trouble;
pub use dwarf::DebugInfo;
use elf::{Elf, ElfOnDisk};
pub use range_index::RangeIndex;
pub use source_files::SourceFiles;

const PAGE: u64 = 4096;

/// An executable or library that the program has mapped.
pub struct ModuleFile {
    module: Module,
    segments: LoadSegments,
    debug: DebugSource,
}

/// Which parts of a module's file are loaded where.
#[derive(Clone)]
pub struct LoadSegments(Vec<LoadSegment>);

#[derive(Clone)]
struct LoadSegment {
    offset: u64,
    size: u64,
    address: u64,
    executable: bool,
}

impl ModuleFile {
    /// Reads `file`, which the program knows as `path`. None if it is no 64-bit ELF file.
    pub fn open(file: &File, path: &Path) -> Option<Self> {
        let on_disk = ElfOnDisk::new(file.try_clone().ok()?)?;
        let bytes = on_disk.bytes();
        let elf = Elf::parse(&bytes).ok()?;
        // Only a file with DWARF stays open: a program may load more libraries than there are
        // descriptors.
        let own = elf::has_dwarf(&elf).then(|| on_disk.try_clone()).flatten();
        let mut file = Self::new(&elf, path.to_owned(), own);
        file.module.symbols.extend(file.fortran_program());
        Some(file)
    }

    /// A symbol for a Fortran `program`, spelled as for a procedure. Only DWARF has its name.
    fn fortran_program(&self) -> Option<Symbol> {
        let named = |name: &str| self.symbols().iter().find(|symbol| symbol.name == name);
        // The compiler may have inlined it into a `main` of its own making.
        let starter = ["_gfortran_set_args", "_gfortran_set_args@plt"].into_iter().find_map(named);
        let code = named("MAIN__").or(named("_QQmain")).or(starter.and(named("main")))?;
        let name = DebugInfo::load(self)?.main_program(code.address)?;
        Some(Symbol { name: format!("{}_", name.to_ascii_lowercase()), ..code.clone() })
    }

    /// Reads a module that exists only in memory, such as the vDSO.
    pub fn from_bytes(bytes: Vec<u8>, name: &str) -> Option<Self> {
        Some(Self::new(&Elf::parse(&bytes[..]).ok()?, name.into(), None))
    }

    fn new<'d, R: ReadRef<'d>>(elf: &Elf<'d, R>, path: PathBuf, own: Option<ElfOnDisk>) -> Self {
        let functions = elf::function_bounds(elf);
        let mut symbols = table::symbols(elf, &functions);
        symbols.extend(plt::stubs(elf, &symbols));
        let module = Module {
            path: path.as_os_str().as_bytes().to_vec(),
            build_id: elf.build_id().ok().flatten().unwrap_or_default().to_vec(),
            symbols,
            functions,
            sections: elf::loaded_sections(elf),
        };
        let segments = (elf.elf_program_headers().iter())
            .filter(|header| header.p_type(LE) == PT_LOAD)
            .map(|header| LoadSegment {
                offset: header.p_offset(LE),
                size: header.p_filesz(LE),
                address: header.p_vaddr(LE),
                executable: header.p_flags(LE).contains(PF_X),
            })
            .collect();
        Self { module, segments: LoadSegments(segments), debug: DebugSource::new(elf, path, own) }
    }

    /// What the trace holds of the module, source lines aside.
    pub fn describe(&self) -> Module {
        self.module.clone()
    }

    pub fn symbols(&self) -> &[Symbol] {
        &self.module.symbols
    }

    pub fn segments(&self) -> LoadSegments {
        self.segments.clone()
    }
}

impl LoadSegments {
    /// What loading added to the module's addresses, given an executable mapping of the file.
    pub fn load_bias(&self, start: u64, file_offset: u64) -> Option<u64> {
        // Gold and lld put the end of one segment and the start of the next in one page of the
        // file, at different addresses. The mapping is of the segment that holds code.
        let first_page = |segment: &LoadSegment| segment.offset & !(PAGE - 1);
        let segment = (self.0.iter())
            .filter(|s| (first_page(s)..s.offset.saturating_add(s.size)).contains(&file_offset))
            .max_by_key(|s| (s.executable, first_page(s) == file_offset))?;
        let address = segment.address.wrapping_sub(segment.offset).wrapping_add(file_offset);
        Some(start.wrapping_sub(address))
    }
}
