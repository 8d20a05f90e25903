//! One-line messages on standard error.

use std::{
    fmt::Display,
    io::{self, Write},
};

use rewake_report::text::escape;

/// Prints a line. Paths and names in it may be anything, so it is escaped.
pub fn note(message: impl Display) {
    print(&line(message));
}

/// What [`note`] would print.
pub fn line(message: impl Display) -> String {
    format!("rewake: {}\n", escape(&message.to_string()))
}

pub fn print(line: &str) {
    // One write, since the ranks of a parallel job share the stream. If it fails, nobody is left
    // to tell.
    let _ = io::stderr().write_all(line.as_bytes());
}

/// Whether the reader of our output has left, as `head` does. That is no failure.
pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
    causes.any(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}
