//! Writes an output file so that it appears whole or not at all, and replaces none unasked.

use std::{
    fs::File,
    io::{self, BufWriter, ErrorKind, Write},
    path::{Path, PathBuf},
};

use anyhow::{Error, Result, anyhow, bail};
use tempfile::TempPath;

/// A file that is being written. Unless it is finished, nothing is left of it.
pub struct Output {
    path: PathBuf,
    writer: BufWriter<File>,
    /// Its hidden name until it is whole. A device or a pipe is written to directly.
    hidden: Option<TempPath>,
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

    /// Lets no more users read it than can read `original`, whose data it holds.
    pub fn restrict_like(&self, original: &Path) -> Result<()> {
        #[cfg(unix)]
        if self.hidden.is_some() {
            use std::os::unix::fs::PermissionsExt;
            let file = self.writer.get_ref();
            let allowed = original.metadata()?.permissions().mode() | 0o600;
            let mode = file.metadata()?.permissions().mode() & allowed;
            file.set_permissions(PermissionsExt::from_mode(mode)).map_err(|e| self.explain(&e))?;
        }
        Ok(())
    }

    fn open(path: &Path, force: bool) -> io::Result<Self> {
        if path.exists() && !path.is_file() {
            let writer = BufWriter::new(File::options().write(true).open(path)?);
            return Ok(Self { path: path.into(), writer, hidden: None, force });
        }
        // A link keeps pointing to the file.
        let path = if path.exists() { path.canonicalize()? } else { path.into() };
        let directory = path.parent().unwrap_or(Path::new("."));
        let (file, hidden) = (tempfile::Builder::new().prefix(".unfinished-"))
            .make_in(directory, |path| File::create_new(path))?
            .into_parts();
        Ok(Self { path, writer: BufWriter::new(file), hidden: Some(hidden), force })
    }

    /// Gives the file its name.
    pub fn finish(mut self) -> Result<()> {
        self.flush()?;
        let named = match self.hidden {
            None => Ok(()),
            Some(hidden) if self.force => hidden.persist(&self.path),
            Some(hidden) => hidden.persist_noclobber(&self.path),
        };
        named.map_err(|refusal| failure(&self.path, &refusal.error))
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
