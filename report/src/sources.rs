//! Reads source files from disk, if they are the ones that were recorded and the user lets us.
//!
//! Paths come from a trace, which may be someone else's, and the text may go into a page that is
//! sent on. So only files under directories that the user chose are read.

use std::{
    collections::HashMap,
    path::{Component, Path, PathBuf},
};

use rewake_formats::{
    sources,
    tables::{self, SourceRow, TableError},
};

use crate::run::Run;

/// Where source files are, and which may be shown.
#[derive(Clone, Debug, Default)]
pub struct SourceOptions {
    /// Only files under these are read.
    pub directories: Vec<PathBuf>,
    /// Starts of recorded paths, each with the directory that stands for it here.
    pub maps: Vec<(PathBuf, PathBuf)>,
}

/// The source files of a run.
pub struct Sources {
    /// Without links, so that a file's real path can be compared with them.
    directories: Vec<PathBuf>,
    maps: Vec<(PathBuf, PathBuf)>,
    recorded: Vec<SourceRow>,
    /// The last line that ran in each file.
    last_lines: HashMap<tables::Text, i64>,
}

/// A file that may be shown.
pub(crate) struct Text {
    pub lines: Vec<String>,
    /// False if the recorder did not have the file, so that there was no digest to compare.
    pub is_checked: bool,
}

/// Why a file is not shown.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Withheld {
    Missing,
    /// The maps lead nowhere, since none is for its path.
    Unmapped,
    MissingInMap,
    Outside,
    Changed,
    NewerThanProgram,
    /// The recorder did not have it, so there is no digest to compare.
    Unchecked,
}

impl Withheld {
    /// The cause and the fix, to follow the file's name.
    pub fn words(self) -> &'static str {
        match self {
            Self::Missing => "was not found; say where it is with --source-map OLD=NEW",
            Self::Unmapped => "was not found, and its path starts with no OLD of --source-map",
            Self::MissingInMap => "was not found where --source-map leads; check OLD and NEW",
            Self::Outside => {
                "is hidden or outside the current directory; allow it with --source-dir"
            }
            Self::Unchecked => {
                "was not on the recording machine, so it may not be the one compiled"
            }
            Self::Changed => "has changed since the recording, so its lines may have moved",
            Self::NewerThanProgram => "was changed after the build; rebuild and record again",
        }
    }
}

impl Sources {
    /// The targets of maps are allowed too. A directory that does not exist allows nothing.
    pub fn new(run: &Run, options: SourceOptions) -> Result<Self, TableError> {
        let named = options.directories.iter().chain(options.maps.iter().map(|map| &map.1));
        let mut last_lines = HashMap::<_, i64>::new();
        for site in run.sites().map(|row| &row.site) {
            let Some((file, line)) = site.file.as_ref().zip(site.line) else { continue };
            let last = last_lines.entry(file.clone()).or_default();
            *last = line.max(*last);
        }
        Ok(Self {
            directories: named.filter_map(|path| path.canonicalize().ok()).collect(),
            maps: options.maps,
            recorded: run.results.read()?.unwrap_or_default(),
            last_lines,
        })
    }

    /// The text of a file, by its recorded path.
    pub(crate) fn read(&self, file: &str) -> Result<Text, Withheld> {
        let (path, missing) = match self.mapped(file) {
            Some(path) => (path, Withheld::MissingInMap),
            None if self.maps.is_empty() => (file.into(), Withheld::Missing),
            None => (file.into(), Withheld::Unmapped),
        };
        // A build directory that a path leaves through `..` need not exist here.
        let path = path.canonicalize().or_else(|_| normalized(&path).canonicalize());
        let path = path.map_err(|_| missing)?;
        if !self.directories.iter().any(|directory| is_plainly_under(&path, directory)) {
            return Err(Withheld::Outside);
        }
        let bytes = sources::read(&path).map_err(|_| missing)?;
        let lines: Vec<String> = String::from_utf8_lossy(&bytes).lines().map(Into::into).collect();
        let digest = sources::digest_text(sources::digest(&bytes));
        let recorded: Vec<_> = self.recorded.iter().filter(|row| row.file == file).collect();
        let is_short = self.last_lines.get(file).is_some_and(|&last| last > lines.len() as i64);
        if recorded.iter().any(|row| row.digest != digest) || (recorded.is_empty() && is_short) {
            return Err(Withheld::Changed);
        }
        if recorded.iter().any(|row| row.newer_than_module) {
            return Err(Withheld::NewerThanProgram);
        }
        Ok(Text { lines, is_checked: !recorded.is_empty() })
    }

    /// Whether the user has said where the file is.
    pub(crate) fn is_mapped(&self, file: &str) -> bool {
        self.mapped(file).is_some()
    }

    /// Where the map with the longest start leads.
    fn mapped(&self, file: &str) -> Option<PathBuf> {
        let file = Path::new(file);
        let mapped = self.maps.iter().filter_map(|(old, new)| {
            let plain = normalized(file);
            let rest = plain.strip_prefix(normalized(old)).or(file.strip_prefix(old)).ok();
            let rest = rest.filter(|rest| rest.is_relative())?;
            Some((old.components().count(), new.join(rest)))
        });
        mapped.max_by_key(|map| map.0).map(|map| map.1)
    }
}

/// The path without `.`, and without the directories that `..` leaves.
fn normalized(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components().filter(|&part| part != Component::CurDir) {
        if part == Component::ParentDir && plain.file_name().is_some() {
            plain.pop();
        } else {
            plain.push(part);
        }
    }
    plain
}

/// Hidden files and folders are where secrets are kept, as in a home directory.
fn is_plainly_under(path: &Path, directory: &Path) -> bool {
    let is_hidden = |part: &std::ffi::OsStr| part.as_encoded_bytes().starts_with(b".");
    path.strip_prefix(directory).is_ok_and(|rest| !rest.iter().any(is_hidden))
}
