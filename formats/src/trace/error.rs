//! Why a trace cannot be read. Each message gives the cause and the fix; callers add the path.

use std::io;

/// A failure to open or read a trace.
#[derive(Debug, thiserror::Error)]
pub enum TraceError {
    /// The file could not be opened or read.
    #[error("{0}; check the path and its permissions")]
    Io(io::Error),
    /// The file was truncated after it was opened.
    #[error(
        "the trace was truncated while it was being read; wait until nothing writes it, and try again"
    )]
    Shrunk,
    /// The file does not start as a trace does.
    #[error("not a Rewake trace; make one with `rewake record -o FILE -- PROGRAM`")]
    NotATrace,
    /// The file ends inside its first frame.
    #[error("the trace is cut before its header ends; copy or record it again")]
    NoHeader,
    /// The file uses something that this release does not know.
    #[error("the trace needs a newer rewake ({0}); upgrade rewake to read it")]
    TooNew(String),
    /// The file breaks the format.
    #[error("the trace is damaged in the frame at byte {offset}: {what}; copy or record it again")]
    Damaged {
        /// Where the frame starts.
        offset: u64,
        /// What is wrong with it.
        what: String,
    },
}

/// A breach of the format, found by code that does not know which frame it is reading.
pub(super) type Breach = &'static str;

pub(super) fn damaged(offset: u64, what: impl Into<String>) -> TraceError {
    TraceError::Damaged { offset, what: what.into() }
}
