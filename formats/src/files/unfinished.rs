//! Hidden files and directories that are removed unless they are finished, also if a signal ends
//! the process.

use std::{
    fs::{self, File},
    io::{self, Write},
    mem,
    path::{Path, PathBuf},
    time::Duration,
};

use parking_lot::{Mutex, ReentrantMutex};
use tempfile::{Builder, NamedTempFile, TempDir};

use super::audience;

const PREFIX: &str = ".unfinished-";

/// Everything that [`abandon_all`] must remove.
static PATHS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// Held while files are made or named. [`abandon_all`] takes it for good.
static CHANGES: ReentrantMutex<()> = ReentrantMutex::new(());

/// How long [`abandon_all`] waits for another thread, which may itself be stuck without memory.
const PATIENCE: Duration = Duration::from_secs(5);

/// A file that has a hidden name, and only its owner as a reader, until it is whole.
pub struct Unfinished {
    file: NamedTempFile,
    _listed: Listed,
}

impl Unfinished {
    /// An empty file in `directory`.
    pub fn create_in(directory: &Path) -> io::Result<Self> {
        without_interruption(|| {
            let file =
                Builder::new().prefix(PREFIX).make_in(directory, audience::create_private)?;
            Ok(Self { _listed: Listed::new(file.path()), file })
        })
    }

    /// The open file.
    pub fn file(&self) -> &File {
        self.file.as_file()
    }

    /// Gives it the name `path`, which must be in its directory. Without `replace`, it fails with
    /// [`AlreadyExists`](io::ErrorKind::AlreadyExists) if that name is taken.
    pub fn finish(self, path: &Path, replace: bool) -> io::Result<()> {
        without_interruption(|| {
            let directory = self.file.path().parent().expect("a file is in a directory");
            // Only a new file shows what the umask and the directory make of one.
            let create = |path: &Path| File::create_new(path);
            let usual = Builder::new().prefix(PREFIX).make_in(directory, create)?;
            audience::admit(self.file(), usual.as_file())?;
            match replace {
                true => self.file.persist(path)?,
                false => self.file.persist_noclobber(path)?,
            };
            Ok(())
        })
    }
}

impl Write for Unfinished {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file().flush()
    }
}

/// A hidden directory for intermediate files. It is removed when this is dropped.
pub struct Scratch {
    directory: TempDir,
    _listed: Listed,
}

impl Scratch {
    /// An empty directory in `parent`.
    pub fn create_in(parent: &Path) -> io::Result<Self> {
        without_interruption(|| {
            let directory = Builder::new().prefix(PREFIX).tempdir_in(parent)?;
            Ok(Self { _listed: Listed::new(directory.path()), directory })
        })
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        self.directory.path()
    }
}

/// An entry of [`PATHS`].
struct Listed(PathBuf);

impl Listed {
    fn new(path: &Path) -> Self {
        let copy = path.to_owned();
        PATHS.lock().push(copy);
        Self(path.into())
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        PATHS.lock().retain(|path| *path != self.0);
    }
}

/// Makes changes that [`abandon_all`] must not leave half done.
pub fn without_interruption<T>(change: impl FnOnce() -> T) -> T {
    let _changing = CHANGES.lock();
    change()
}

/// Removes all that is unfinished, for a process that is about to end. From then on, a thread that
/// makes or finishes a file waits for ever.
pub fn abandon_all() {
    mem::forget(CHANGES.try_lock_for(PATIENCE));
    for path in PATHS.try_lock_for(PATIENCE).iter().flat_map(|paths| paths.iter()) {
        let _ = fs::remove_file(path).or_else(|_| fs::remove_dir_all(path));
    }
}
