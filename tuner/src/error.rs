//! Why a search fails, and why it drops a candidate. Each message gives the cause and the fix.

use std::io;

use rewake_formats::tables::TableError;

/// A failure of the whole search.
#[derive(Debug, thiserror::Error)]
pub enum TuneError {
    /// The request cannot be met as it is.
    #[error("{0}")]
    Refused(String),
    /// The user or the system asked the search to end.
    #[error("interrupted; no results were written")]
    Interrupted,
    /// The results cannot be written or read.
    #[error(transparent)]
    Table(#[from] TableError),
    /// A temporary file cannot be written or read.
    #[error("a temporary file failed ({0}); check TMPDIR and its free space")]
    Scratch(io::Error),
}

impl From<io::Error> for TuneError {
    fn from(error: io::Error) -> Self {
        Self::Scratch(error)
    }
}

/// Returns a [`TuneError::Refused`] with a formatted message.
macro_rules! refuse {
    ($($message:tt)*) => {
        return Err($crate::TuneError::Refused(format!($($message)*)).into())
    };
}

pub(crate) use refuse;

/// What is wrong with a candidate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    ChangesMath,
    CompileError,
    Unusable,
    Crashed,
    Hung,
    WrongOutput,
}

impl Fault {
    /// Its `status` in the table.
    pub fn name(self) -> &'static str {
        match self {
            Self::ChangesMath => "changes_math",
            Self::CompileError => "compile_error",
            Self::Unusable => "unusable",
            Self::Crashed => "crashed",
            Self::Hung => "hung",
            Self::WrongOutput => "wrong_output",
        }
    }

    pub fn because(self, reason: impl Into<String>) -> Failure {
        Failure::Version(self, reason.into())
    }
}

/// A failure to build or run one version.
#[derive(Debug)]
pub enum Failure {
    /// The search can go on without it.
    Version(Fault, String),
    Search(TuneError),
}

impl Failure {
    /// For a version that the search cannot do without.
    pub fn fatal(self, explain: impl FnOnce(&str) -> String) -> TuneError {
        match self {
            Self::Version(_, reason) => TuneError::Refused(explain(&reason)),
            Self::Search(error) => error,
        }
    }
}

impl<T: Into<TuneError>> From<T> for Failure {
    fn from(error: T) -> Self {
        Self::Search(error.into())
    }
}
