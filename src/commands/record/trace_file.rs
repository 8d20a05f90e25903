//! Creates the trace's file so that nothing is lost, and nothing is left if the program never starts.

use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    process,
};

use anyhow::{Result, anyhow, bail};

/// A trace that is being written. Unless it is kept, its file is removed when this is dropped.
pub struct TraceFile {
    written: PathBuf,
    /// The earlier file that this one is to replace.
    replaces: Option<PathBuf>,
    remove: bool,
}

impl TraceFile {
    pub fn create(path: &Path, force: bool) -> Result<(Self, File)> {
        let shown = path.display();
        let opened = match create_private(path) {
            Ok(file) => Ok((Self { written: path.into(), replaces: None, remove: true }, file)),
            Err(_) if path.is_dir() => bail!("{shown} is a directory; name a file to write"),
            Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
            Err(_) if force => Self::replace(path),
            Err(_) => bail!("{shown} already exists; choose another name, or pass --force"),
        };
        opened.map_err(|error| anyhow!("{shown}: {error}; check the directory and its permissions"))
    }

    fn replace(path: &Path) -> io::Result<(Self, File)> {
        if !path.metadata()?.is_file() {
            // A device or a pipe is written to, never replaced.
            let file = File::options().write(true).open(path)?;
            return Ok((Self { written: path.into(), replaces: None, remove: false }, file));
        }
        let real = path.canonicalize()?;
        let written = real.with_added_extension(format!("{}.part", process::id()));
        let file = create_private(&written)?;
        Ok((Self { written, replaces: Some(real), remove: true }, file))
    }

    /// Where the trace is until it is kept.
    pub fn written(&self) -> &Path {
        &self.written
    }

    /// Gives the trace its name for good.
    pub fn keep(mut self) -> Result<()> {
        self.remove = false;
        let Some(old) = &self.replaces else { return Ok(()) };
        fs::rename(&self.written, old).map_err(|error| {
            anyhow!("{}: {error}; the new trace is in {}", old.display(), self.written.display())
        })
    }
}

impl Drop for TraceFile {
    fn drop(&mut self) {
        if self.remove {
            let _ = fs::remove_file(&self.written);
        }
    }
}

/// Only the owner may read a trace, since it holds the program's data.
fn create_private(path: &Path) -> io::Result<File> {
    File::options().write(true).create_new(true).mode(0o600).open(path)
}
