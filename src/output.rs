//! Writes an output file so that it appears whole or not at all, and replaces none unasked.

use std::{
    fs::File,
    io::{self, BufWriter, ErrorKind, Write},
    path::{Path, PathBuf},
};

use anyhow::{Error, Result, anyhow, bail};
use rewake_formats::files::Unfinished;

/// A file that is being written. Unless it is finished, nothing is left of it.
pub struct Output {
    path: PathBuf,
    writer: BufWriter<File>,
    /// The same file, hidden until it is whole. A device or a pipe is written to directly.
    hidden: Option<Unfinished>,
    force: bool,
}

impl Output {
    /// Call it before the work starts, so that a wrong path is reported at once.
    pub fn create(path: &Path, force: bool) -> Result<Self> {
        if path.is_dir() {
            bail!("{} is a directory; name a file to write", path.display());
        }
        if path.symlink_metadata().is_ok() && !force {
            return Err(failure(path, &ErrorKind::AlreadyExists.into()));
        }
        Self::open(path, force).map_err(|error| failure(path, &error))
    }

    /// The same for a file that is made from `input`, and so must not replace it.
    pub fn create_from(input: &Path, path: &Path, force: bool) -> Result<Self> {
        if path.is_file() && path.canonicalize().ok() == input.canonicalize().ok() {
            bail!("{} is the input too; choose another name", path.display());
        }
        Self::create(path, force)
    }

    fn open(path: &Path, force: bool) -> io::Result<Self> {
        if path.exists() && !path.is_file() {
            let writer = BufWriter::new(File::options().write(true).open(path)?);
            return Ok(Self { path: path.into(), writer, hidden: None, force });
        }
        // A link keeps pointing to the file.
        let path = if path.exists() { path.canonicalize()? } else { path.into() };
        let directory = path.parent().unwrap_or(Path::new("."));
        let hidden = Unfinished::create_in(directory)?;
        let writer = BufWriter::new(hidden.file().try_clone()?);
        Ok(Self { path, writer, hidden: Some(hidden), force })
    }

    /// Gives the file its name.
    pub fn finish(mut self) -> Result<()> {
        self.flush()?;
        let named = self.hidden.map_or(Ok(()), |hidden| hidden.finish(&self.path, self.force));
        named.map_err(|error| failure(&self.path, &error))
    }

    fn explain(&self, error: &io::Error) -> io::Error {
        io::Error::new(error.kind(), failure(&self.path, error))
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer.write(bytes).map_err(|error| self.explain(&error))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.flush().map_err(|error| self.explain(&error))
    }
}

fn failure(path: &Path, error: &io::Error) -> Error {
    let shown = path.display();
    match error.kind() {
        ErrorKind::AlreadyExists => {
            anyhow!("{shown} already exists; choose another name, or pass --force")
        }
        _ => anyhow!("{shown}: {error}; check the directory, its permissions and the free space"),
    }
}
