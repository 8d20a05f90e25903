//! The recorder's picture of what an address space has mapped.

use std::{collections::BTreeMap, fs, io, ops::Range, os::unix::fs::MetadataExt};

use rewake_formats::trace::Mapping;
use rustc_hash::FxHashSet;

use crate::{sys::ptrace::Tid, translate::Region};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct FileId {
    device: u64,
    inode: u64,
}

impl FileId {
    pub fn of(status: &fs::Metadata) -> Self {
        Self { device: status.dev(), inode: status.ino() }
    }

    pub fn mapped_by(mapping: &Mapping) -> Self {
        Self { device: mapping.device, inode: mapping.inode }
    }
}

#[derive(Clone, Default)]
pub struct Mappings {
    /// Neighbours are never merged, so a mapping keeps the bounds that its code was translated with.
    by_start: BTreeMap<u64, Mapping>,
    /// The end of the heap, once `brk` has told it.
    pub program_break: Option<u64>,
    /// The mapped files that a process can write. Such writes show in private mappings too.
    pub writable_files: FxHashSet<FileId>,
}

pub fn is_executable(mapping: &Mapping) -> bool {
    i32::from(mapping.protection) & libc::PROT_EXEC != 0
}

/// The part of a mapping in `range`, which may also lie beyond it.
pub fn part(mapping: &Mapping, range: Range<u64>) -> Mapping {
    let moved = if mapping.inode == 0 { 0 } else { range.start.wrapping_sub(mapping.start) };
    Mapping {
        start: range.start,
        end: range.end,
        offset: mapping.offset.wrapping_add(moved),
        ..mapping.clone()
    }
}

impl Mappings {
    pub fn iter(&self) -> impl Iterator<Item = &Mapping> {
        self.by_start.values()
    }

    pub fn at(&self, address: u64) -> Option<&Mapping> {
        let (_, mapping) = self.by_start.range(..=address).next_back()?;
        (address < mapping.end).then_some(mapping)
    }

    /// How the translator may treat a mapping's code, if it is executable.
    pub fn region(&self, mapping: &Mapping) -> Option<Region> {
        let allows = |access| i32::from(mapping.protection) & access != 0;
        let volatile = mapping.shared
            || allows(libc::PROT_WRITE)
            || allows(libc::PROT_READ) && self.writable_files.contains(&FileId::mapped_by(mapping));
        let trusted = !volatile && (mapping.inode != 0 || mapping.name == b"[vdso]");
        let range = mapping.start..mapping.end;
        is_executable(mapping).then_some(Region { range, trusted, volatile })
    }

    pub fn region_at(&self, address: u64) -> Option<Region> {
        self.region(self.at(address)?)
    }

    /// The mappings that have a part in `range`, ascending.
    pub fn overlapping(&self, range: &Range<u64>) -> Vec<Mapping> {
        let below_end = self.by_start.range(..range.end).rev().map(|(_, mapping)| mapping);
        let mut found: Vec<_> = below_end
            .take_while(|mapping| mapping.end > range.start && !range.is_empty())
            .cloned()
            .collect();
        found.reverse();
        found
    }

    /// Empties `range`, and gives the mappings that had a part in it, as they were.
    pub fn remove(&mut self, range: &Range<u64>) -> Vec<Mapping> {
        let removed = self.overlapping(range);
        for mapping in &removed {
            self.by_start.remove(&mapping.start);
            for rest in [mapping.start..range.start, range.end..mapping.end] {
                if !rest.is_empty() {
                    self.by_start.insert(rest.start, part(mapping, rest));
                }
            }
        }
        removed
    }

    /// Adds a mapping where there is none.
    pub fn insert(&mut self, mapping: Mapping) {
        self.by_start.insert(mapping.start, mapping);
    }
}

/// The mappings as the kernel lists them.
pub fn from_kernel(thread: Tid) -> io::Result<Vec<Mapping>> {
    let text = fs::read(format!("/proc/{}/maps", thread.0))?;
    Ok(text.split(|&byte| byte == b'\n').filter_map(parse_line).collect())
}

fn parse_line(line: &[u8]) -> Option<Mapping> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut field = || str::from_utf8(fields.next()?).ok();
    let hex = |text: &str| u64::from_str_radix(text, 16).ok();
    let (start, end) = field()?.split_once('-')?;
    let modes = field()?;
    let offset = hex(field()?)?;
    let (major, minor) = field()?.split_once(':')?;
    let inode = field()?.parse().ok()?;
    let allows = |mode, bit| if modes.contains(mode) { bit as u8 } else { 0 };
    Some(Mapping {
        start: hex(start)?,
        end: hex(end)?,
        protection: allows('r', libc::PROT_READ)
            | allows('w', libc::PROT_WRITE)
            | allows('x', libc::PROT_EXEC),
        shared: modes.contains('s'),
        name: fields.next().unwrap_or_default().trim_ascii_start().to_vec(),
        device: libc::makedev(hex(major)? as u32, hex(minor)? as u32),
        inode,
        offset,
        module: None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_keeps_its_spaces_and_bytes() {
        let mapping = parse_line(b"7f00-7f40 r-xs 00002000 fe:01 77      /a b/\xff.so").unwrap();
        assert_eq!(
            (mapping.start, mapping.end, mapping.offset, mapping.inode),
            (0x7f00, 0x7f40, 0x2000, 77)
        );
        assert_eq!((mapping.protection, mapping.shared, mapping.device), (5, true, 0xfe01));
        assert_eq!(mapping.name, b"/a b/\xff.so");
    }

    #[test]
    fn removing_the_middle_leaves_both_ends_at_their_offsets() {
        let mut mappings = Mappings::default();
        mappings.insert(Mapping {
            start: 100,
            end: 200,
            inode: 1,
            offset: 1000,
            ..Mapping::default()
        });
        assert_eq!(mappings.remove(&(120..150)).len(), 1);
        let left: Vec<_> =
            mappings.iter().map(|part| (part.start, part.end, part.offset)).collect();
        assert_eq!(left, [(100, 120, 1000), (150, 200, 1050)]);
        assert!(mappings.at(120).is_none() && mappings.remove(&(120..150)).is_empty());
    }
}
