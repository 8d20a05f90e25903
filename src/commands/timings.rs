//! `--timings`: the tasks of an analysis, as lines of JSON.

use std::{
    io::{BufWriter, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use rewake_analyzer::Timings;
use rewake_formats::files::Unfinished;

#[derive(clap::Args)]
pub struct TimingsFlag {
    /// Write the CPU time of each task, and what it waits for, as lines of JSON
    #[arg(long, value_name = "FILE")]
    timings: Option<PathBuf>,
}

/// Times that are being taken.
pub struct Log<'a> {
    pub timings: Timings,
    /// The file, its name, and whether it may replace another.
    output: Option<(Unfinished, &'a Path, bool)>,
}

impl TimingsFlag {
    /// It fails now, before any long work, if the file cannot be made.
    pub fn open(&self, force: bool) -> Result<Log<'_>> {
        let Some(path) = self.timings.as_deref() else {
            return Ok(Log { timings: Timings::default(), output: None });
        };
        ensure!(
            force || path.symlink_metadata().is_err(),
            "{path:?} already exists; choose another name, or pass --force to replace it"
        );
        let directory = path.parent().unwrap_or(Path::new("."));
        let file = Unfinished::create_in(directory).with_context(|| cannot_write(path))?;
        Ok(Log { timings: Timings::kept(), output: Some((file, path, force)) })
    }
}

impl Log<'_> {
    pub fn save(self) -> Result<()> {
        let Some((file, path, force)) = self.output else { return Ok(()) };
        let write = || -> Result<()> {
            let mut lines = BufWriter::new(file);
            for task in self.timings.into_tasks() {
                serde_json::to_writer(&mut lines, &task)?;
                writeln!(lines)?;
            }
            Ok(lines.into_inner().map_err(|error| error.into_error())?.finish(path, force)?)
        };
        write().with_context(|| cannot_write(path))
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {path:?}; check its directory, the permissions and the free space")
}
