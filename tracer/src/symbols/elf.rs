//! Opens ELF files, and reads their sections and function bounds.

use std::{
    fs::{File, Metadata},
    io::{self, Read, Seek, SeekFrom},
    os::unix::fs::FileExt,
    path::Path,
    time::SystemTime,
};

use gimli::{BaseAddresses, CieOrFde, EhFrame, UnwindSection};
use object::{
    LittleEndian as LE, Object, ObjectSection, ReadCache, ReadRef,
    elf::{PT_TLS, SHF_ALLOC},
    read::elf::{ElfFile64, ProgramHeader, SectionHeader},
};
use rewake_formats::trace::TLS_ALIGNMENT;

pub(super) type Elf<'d, R> = ElfFile64<'d, LE, R>;

/// An open file. It is read, not mapped: a mapping would fault if the file shrank.
pub(super) struct ElfOnDisk {
    file: File,
    opened: Metadata,
}

impl ElfOnDisk {
    pub fn new(file: File) -> Option<Self> {
        let opened = file.metadata().ok().filter(Metadata::is_file)?;
        Some(Self { file, opened })
    }

    pub fn open(path: &Path) -> Option<Self> {
        // Checked before opening, which would block on a named pipe.
        Self::new(path.is_file().then(|| File::open(path).ok())??)
    }

    pub fn try_clone(&self) -> Option<Self> {
        Some(Self { file: self.file.try_clone().ok()?, opened: self.opened.clone() })
    }

    /// Whether nobody has written to the file since it was opened.
    pub fn unchanged(&self) -> bool {
        let version = |metadata: &Metadata| (metadata.len(), metadata.modified().ok());
        self.file.metadata().is_ok_and(|now| version(&now) == version(&self.opened))
    }

    pub fn modified(&self) -> Option<SystemTime> {
        self.opened.modified().ok()
    }

    /// The file's bytes, read when asked for.
    pub fn bytes(&self) -> ReadCache<Cursor<'_>> {
        ReadCache::new(self.cursor())
    }

    pub fn cursor(&self) -> Cursor<'_> {
        Cursor { file: &self.file, size: self.opened.len(), position: 0 }
    }
}

/// A position of our own in a file, since copies of a descriptor share theirs.
pub(super) struct Cursor<'f> {
    file: &'f File,
    size: u64,
    position: u64,
}

impl Read for Cursor<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read_at(buffer, self.position)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Cursor<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.position = match to {
            SeekFrom::Start(position) => position,
            SeekFrom::End(by) => self.size.saturating_add_signed(by),
            SeekFrom::Current(by) => self.position.saturating_add_signed(by),
        };
        Ok(self.position)
    }
}

pub(super) fn has_dwarf<'d, R: ReadRef<'d>>(elf: &Elf<'d, R>) -> bool {
    elf.section_by_name(".debug_info").is_some_and(|section| section.file_range().is_some())
}

/// Name, start and size of each section that is loaded, and the alignment of the thread-local ones.
pub(super) fn loaded_sections<'d, R: ReadRef<'d>>(elf: &Elf<'d, R>) -> Vec<(String, u64, u64)> {
    let thread_local = elf.elf_program_headers().iter().find(|header| header.p_type(LE) == PT_TLS);
    elf.sections()
        .filter(|section| section.elf_section_header().sh_flags(LE).contains(SHF_ALLOC))
        .filter_map(|s| Some((s.name().ok()?.to_owned(), s.address(), s.size())))
        .chain(thread_local.map(|header| (TLS_ALIGNMENT.to_owned(), header.p_align(LE), 0)))
        .collect()
}

/// Start and size of each function in `.eh_frame`, ascending.
pub(super) fn function_bounds<'d, R: ReadRef<'d>>(elf: &Elf<'d, R>) -> Vec<(u64, u64)> {
    let Some(section) = elf.section_by_name(".eh_frame") else { return Vec::new() };
    let mut frames = EhFrame::new(section.data().unwrap_or_default(), gimli::LittleEndian);
    frames.set_address_size(8);
    let bases = BaseAddresses::default().set_eh_frame(section.address());
    let mut entries = frames.entries(&bases);
    let mut bounds = Vec::new();
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry
            && let Ok(function) = partial.parse(EhFrame::cie_from_offset)
            && function.len() > 0
        {
            bounds.push((function.initial_address(), function.len()));
        }
    }
    bounds.sort_unstable();
    bounds
}
