//! Takes a digest of each source file that the trace names, so that a report can tell a changed one.

use std::{fs, path::Path, time::SystemTime};

use rewake_formats::{
    sources,
    trace::{Lines, SourceFile},
};
use rustc_hash::FxHashSet;

/// The source files of one module.
pub struct SourceFiles {
    /// When its debugging information was written.
    built: Option<SystemTime>,
    seen: FxHashSet<String>,
}

impl SourceFiles {
    pub fn new(built: Option<SystemTime>) -> Self {
        Self { built, seen: FxHashSet::default() }
    }

    /// The files that `lines` is the first to name, as far as they are on this machine.
    pub fn describe(&mut self, lines: &Lines) -> Vec<SourceFile> {
        let frames = lines.rows.iter().flat_map(|row| &row.frames);
        let mut files = Vec::new();
        for path in frames.map(|frame| &lines.names[frame.file as usize]) {
            if !self.seen.contains(path) {
                self.seen.insert(path.clone());
                files.extend(self.read(path));
            }
        }
        files
    }

    fn read(&self, path: &str) -> Option<SourceFile> {
        let digest = sources::digest(&sources::read(Path::new(path)).ok()?);
        let edited = fs::metadata(path).ok()?.modified().ok();
        let newer_than_module =
            edited.zip(self.built).is_some_and(|(edited, built)| edited > built);
        Some(SourceFile { path: path.into(), digest, newer_than_module })
    }
}
