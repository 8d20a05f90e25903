//! Why results cannot be written or read. Each message gives the path, the cause and the fix.

use std::{io, path::PathBuf};

/// A failure to write or read result tables.
#[derive(Debug, thiserror::Error)]
pub enum TableError {
    /// The file system refused.
    #[error("{0:?}: {1}; check the path, its permissions and the free space")]
    Io(PathBuf, io::Error),
    /// Writing would replace a file.
    #[error(
        "{0:?} already exists; choose another directory, or pass --force to replace the results"
    )]
    Exists(PathBuf),
    /// The directory holds no finished results.
    #[error("{0:?} holds no results; make them with `rewake analyze FILE -o DIR`")]
    NoResults(PathBuf),
    /// Two results to be stacked are of the same trace.
    #[error("{0:?} and {1:?} hold results of the same trace; leave one out")]
    Repeated(PathBuf, PathBuf),
    /// A table has a layout that this release does not know.
    #[error("{0:?} needs a newer rewake; upgrade rewake to read it")]
    TooNew(PathBuf),
    /// A file is not the table that its name says.
    #[error("{0:?} is not a sound result table ({1:?}); analyze the trace again")]
    Damaged(PathBuf, String),
}
