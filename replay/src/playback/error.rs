//! Why replay stopped. Each message gives the cause and the fix; callers add the path.

use rewake_formats::trace::{ThreadId, TraceError};

/// A failure to replay a trace.
#[derive(Debug, thiserror::Error)]
pub enum ReplayError {
    /// The file cannot be read.
    #[error(transparent)]
    Trace(#[from] TraceError),
    /// Replay does not match the recorded run.
    #[error(transparent)]
    Mismatch(Box<Mismatch>),
    /// The recorder did not finish the file, or its end was lost.
    #[error(
        "the trace is cut after byte {size}; its {instructions} instructions replay correctly; \
         copy or record it again, or analyze the part that is there"
    )]
    Cut {
        /// How many bytes of it are whole frames.
        size: u64,
        /// How many instructions those hold.
        instructions: u64,
    },
    /// A mirror could not grow.
    #[error("there is not enough memory to replay the trace; raise the limit, or lower -j")]
    OutOfMemory,
    /// The worker threads did not start.
    #[error("cannot start threads ({0}); lower -j")]
    Threads(#[from] rayon::ThreadPoolBuildError),
}

/// Where and how replay left the recorded run.
#[derive(Debug, thiserror::Error)]
#[error(
    "replay of thread {} fails at position {position} (address {ip:#x}): {what}; \
     it last agreed with the recorded run at position {last_good}; \
     record again, and report a bug if that fails too",
    thread.0
)]
pub struct Mismatch {
    /// The thread.
    pub thread: ThreadId,
    /// How many instructions it had retired when the difference showed.
    pub position: u64,
    /// The position of the last key frame or stamp that checked good.
    pub last_good: u64,
    /// The address of the instruction that replay was at.
    pub ip: u64,
    /// What differs.
    pub what: String,
}
