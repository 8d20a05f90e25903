//! What to tune, and how.

use std::{ffi::OsString, num::NonZeroUsize, path::PathBuf, time::Duration};

/// Where the versions of the program come from.
#[derive(Clone, Debug)]
pub enum Build {
    /// One source file is compiled again, and linked into the running program.
    File {
        /// The function to tune, as its source names it.
        function: String,
        /// How its file is compiled.
        compile: Compile,
        /// Its file, for when several define such a function.
        source: Option<PathBuf>,
        /// Whether each candidate gets a run of its own, and not some calls of a shared run.
        plain: bool,
    },
    /// A shell command builds each version, with the flags in `$TUNE_FLAGS`.
    Shell(String),
}

/// How a source file is compiled.
#[derive(Clone, Debug)]
pub enum Compile {
    /// A compiler with its arguments, quoted as for a shell.
    Command(String),
    /// A `compile_commands.json`, or its directory.
    Database(PathBuf),
}

/// What a run must print and write to count as right, besides its standard output.
#[derive(Clone, Debug, Default)]
pub struct Checks {
    /// Files that the program writes.
    pub files: Vec<PathBuf>,
    /// Lines with any of these texts may differ.
    pub ignore: Vec<String>,
    /// Numbers may differ by this share.
    pub tolerance: f64,
}

/// A search.
#[derive(Clone, Debug)]
pub struct Request {
    /// Where the versions come from.
    pub build: Build,
    /// The program and its arguments.
    pub command: Vec<OsString>,
    /// A file of [`Candidates`](crate::Candidates) to use in place of the built-in ones.
    pub candidates: Option<PathBuf>,
    /// Whether to use all built-in candidates, and not only the trained few.
    pub all: bool,
    /// How many candidates to measure at most.
    pub evaluations: Option<NonZeroUsize>,
    /// Whether candidates may change floating-point results.
    pub fast_math: bool,
    /// What makes a run right.
    pub checks: Checks,
    /// A run's time is the number that it prints after this text.
    pub time_from: Option<String>,
    /// A run that takes longer has hung. The default follows from the original's time.
    pub timeout: Option<Duration>,
    /// How many compilers may run at once.
    pub jobs: NonZeroUsize,
    /// The directory for the tables.
    pub output: PathBuf,
    /// Whether to replace tables there.
    pub force: bool,
}

impl Request {
    /// A search with the default options.
    pub fn new(build: Build, command: Vec<OsString>, output: PathBuf) -> Self {
        Self {
            build,
            command,
            candidates: None,
            all: false,
            evaluations: None,
            fast_math: false,
            checks: Checks::default(),
            time_from: None,
            timeout: None,
            jobs: std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN),
            output,
            force: false,
        }
    }
}
