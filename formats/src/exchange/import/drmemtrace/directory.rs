//! Finds the files of a trace in the directories that DynamoRIO makes.

use std::path::{Path, PathBuf};

use crate::exchange::import::{Result, refuse, unopened};

/// What DynamoRIO keeps beside the files of threads and cores.
const OTHER_FILES: [&str; 9] = [
    ".",
    "cpu_schedule.bin",
    "encodings.bin",
    "funclist.log",
    "kallsyms",
    "kcore",
    "modules.log",
    "serial_schedule.bin",
    "v2p.textproto",
];

/// The files in a directory, or in its `trace` directory.
pub struct Files {
    /// Its own, and then those of each window's directory.
    pub groups: Vec<Vec<PathBuf>>,
    /// How many windows have raw files only. DynamoRIO converts just the first unless told otherwise.
    pub unconverted_windows: u64,
}

/// What is in a directory, with numbers in names in their order.
fn entries(directory: &Path) -> Result<Vec<PathBuf>> {
    let entries = directory.read_dir().map_err(unopened)?;
    let paths = entries.map(|entry| entry.map(|entry| entry.path()).map_err(unopened));
    let mut paths = paths.collect::<Result<Vec<_>>>()?;
    paths.sort_by(|a, b| (a.as_os_str().len(), a).cmp(&(b.as_os_str().len(), b)));
    Ok(paths)
}

fn name_starts(path: &Path, start: &str) -> bool {
    path.file_name().unwrap_or_default().as_encoded_bytes().starts_with(start.as_bytes())
}

fn windows(directory: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = entries(directory)?;
    paths.retain(|path| path.is_dir() && name_starts(path, "window."));
    Ok(paths)
}

pub fn files(directory: &Path) -> Result<Files> {
    let inner = directory.join("trace");
    let top = if inner.is_dir() { &inner } else { directory };
    let mut groups = Vec::new();
    for place in [top.to_owned()].into_iter().chain(windows(top)?) {
        let mut paths = entries(&place)?;
        paths.retain(|path| {
            path.is_file() && !OTHER_FILES.iter().any(|other| name_starts(path, other))
        });
        groups.extend(Some(paths).filter(|paths| !paths.is_empty()));
    }
    if groups.is_empty() {
        return refuse(
            "it has no drmemtrace files; convert raw ones with `drrun -t drmemtrace -indir DIR`",
        );
    }
    let raw = windows(&directory.join("raw")).unwrap_or_default();
    let unconverted_windows = raw.len().saturating_sub(groups.len()) as u64;
    Ok(Files { groups, unconverted_windows })
}
