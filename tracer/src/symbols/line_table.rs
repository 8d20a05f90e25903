//! One unit's source files, and the line of each of its addresses.

use gimli::{FileEntry, LineProgramHeader, UnitRef};

use super::{kept_code::KeptCode, range_index::RangeIndex, sections::Reader};

#[derive(Clone, Copy, Default)]
pub(super) struct Position {
    /// Its index in the unit's files.
    pub file: Option<u64>,
    /// 0 if unknown.
    pub line: u32,
}

pub(super) struct LineTable {
    pub rows: RangeIndex<Position>,
    /// Code that the linker discarded claims addresses up to this one.
    pub discarded_end: u64,
    files: Vec<String>,
}

impl LineTable {
    pub fn read(unit: UnitRef<Reader>, code: &KeptCode) -> Self {
        let mut rows = Vec::new();
        let mut files = Vec::new();
        let mut discarded_end = 0;
        if let Some(program) = unit.line_program.clone() {
            let mut machine = program.rows();
            let mut sequence = Vec::<(u64, Position)>::new();
            while let Ok(Some((_, row))) = machine.next_row() {
                let line = row.line().map_or(0, |line| line.get() as u32);
                sequence.push((row.address(), Position { file: Some(row.file_index()), line }));
                if !row.end_sequence() {
                    continue;
                }
                if code.contains(sequence[0].0) {
                    rows.extend(sequence.windows(2).map(|pair| (pair[0].0..pair[1].0, pair[0].1)));
                } else {
                    discarded_end = row.address().max(discarded_end);
                }
                sequence.clear();
            }
            let header = machine.header();
            // Before DWARF 5, files count from 1.
            let indices = 0..=header.file_names().len() as u64;
            let named = |index| path(unit, header, header.file(index)?);
            files = indices.map(|index| named(index).unwrap_or_default()).collect();
        }
        Self { rows: rows.into_iter().collect(), discarded_end, files }
    }

    /// Empty if unknown.
    pub fn file(&self, position: Position) -> &str {
        position.file.and_then(|index| self.files.get(index as usize)).map_or("", String::as_str)
    }
}

fn path(
    unit: UnitRef<Reader>,
    header: &LineProgramHeader<Reader>,
    file: &FileEntry<Reader>,
) -> Option<String> {
    // Directory 0 is the one that the compiler ran in.
    let directory = file.directory(header).filter(|_| file.directory_index() != 0);
    let directory = directory.and_then(|name| unit.attr_string(name).ok());
    let name = unit.attr_string(file.path_name()).ok()?;
    let mut path = std::path::PathBuf::new();
    for part in [unit.comp_dir.clone(), directory, Some(name)].into_iter().flatten() {
        path.push(&*String::from_utf8_lossy(&part));
    }
    path.into_os_string().into_string().ok()
}
