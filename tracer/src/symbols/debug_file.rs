//! Finds the file that holds a module's DWARF, in the places where GDB looks.

use std::{
    ffi::OsStr,
    io::Read,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use object::{Bytes, Object, ObjectSection, ReadRef};

use super::{
    debuginfod,
    elf::{Elf, ElfOnDisk},
};

const DEBUG_ROOT: &str = "/usr/lib/debug";

/// What a module says about where its DWARF is.
pub(super) struct DebugSource {
    pub path: PathBuf,
    /// The module itself, if it has DWARF.
    own: Option<ElfOnDisk>,
    /// The name and checksum in `.gnu_debuglink`.
    link: Option<(PathBuf, u32)>,
}

impl DebugSource {
    pub fn new<'d, R: ReadRef<'d>>(
        elf: &Elf<'d, R>,
        path: PathBuf,
        own: Option<ElfOnDisk>,
    ) -> Self {
        let link = elf.gnu_debuglink().ok().flatten();
        Self { path, own, link: link.map(|(name, sum)| (OsStr::from_bytes(name).into(), sum)) }
    }

    /// The file with the module's DWARF, and its path.
    pub fn find(&self, build_id: &[u8]) -> Option<(ElfOnDisk, PathBuf)> {
        if let Some(own) = &self.own {
            return Some((own.try_clone()?, self.path.clone()));
        }
        let mut candidates = Vec::from_iter(by_build_id(build_id));
        if let (Some((name, _)), Some(folder)) = (&self.link, self.path.parent()) {
            let mirrored = Path::new(DEBUG_ROOT).join(folder.strip_prefix("/").unwrap_or(folder));
            candidates.extend([folder, &folder.join(".debug"), &mirrored].map(|f| f.join(name)));
        }
        let local = candidates.into_iter().filter(|path| *path != self.path).find_map(|path| {
            let file = ElfOnDisk::open(&path)?;
            let matches = match build_id {
                [] => checksum(&file)? == self.link.as_ref()?.1,
                _ => has_build_id(&file, build_id),
            };
            matches.then_some((file, path))
        });
        local.or_else(|| Some((from_server(build_id)?, self.path.clone())))
    }
}

/// The file into which `dwz` moved what the debug file `elf` at `path` shares with others.
pub(super) fn supplement<'d, R: ReadRef<'d>>(elf: &Elf<'d, R>, path: &Path) -> Option<ElfOnDisk> {
    let (name, id) = elf.gnu_debugaltlink().ok().flatten().or_else(|| debug_sup(elf))?;
    // A relative name starts from the real file, and paths under `.build-id` are often links.
    let named = path.canonicalize().ok().map(|real| real.with_file_name(OsStr::from_bytes(name)));
    let matches = |file: &ElfOnDisk| {
        has_build_id(file, id)
            || Elf::parse(&file.bytes()).is_ok_and(|elf| debug_sup(&elf).is_some_and(|s| s.1 == id))
    };
    let mut candidates = named.into_iter().chain(by_build_id(id));
    candidates.find_map(|path| ElfOnDisk::open(&path).filter(matches)).or_else(|| from_server(id))
}

fn from_server(build_id: &[u8]) -> Option<ElfOnDisk> {
    ElfOnDisk::new(debuginfod::find(build_id)?).filter(|file| has_build_id(file, build_id))
}

/// The supplement's name and checksum, from the section that DWARF 5 has for them.
fn debug_sup<'d, R: ReadRef<'d>>(elf: &Elf<'d, R>) -> Option<(&'d [u8], &'d [u8])> {
    let mut bytes = Bytes(elf.section_by_name(".debug_sup")?.data().ok()?);
    // A version and a flag come first.
    bytes.skip(3).ok()?;
    let name = bytes.read_string().ok()?;
    let length = bytes.read_uleb128().ok()?;
    Some((name, bytes.0.get(..length as usize)?))
}

fn by_build_id(build_id: &[u8]) -> Option<PathBuf> {
    let (first, rest) = build_id.split_first()?;
    let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
    Some(format!("{DEBUG_ROOT}/.build-id/{first:02x}/{rest}.debug").into())
}

fn has_build_id(file: &ElfOnDisk, build_id: &[u8]) -> bool {
    Elf::parse(&file.bytes()).is_ok_and(|elf| elf.build_id() == Ok(Some(build_id)))
}

fn checksum(file: &ElfOnDisk) -> Option<u32> {
    let mut cursor = file.cursor();
    let mut buffer = vec![0; 1 << 16];
    let mut hasher = crc32fast::Hasher::new();
    loop {
        match cursor.read(&mut buffer).ok()? {
            0 => return Some(hasher.finalize()),
            count => hasher.update(&buffer[..count]),
        }
    }
}
