//! Finds the fastest way to compile a hot function, by trying many versions of it in one run.
//!
//! - `candidates` holds the flags to try, their order, and its training;
//! - `compile` makes an object file for each;
//! - `link` puts those into a running program, through the preloaded `runtime`;
//! - `live` compares them call by call, and `plain` run by run;
//! - `standings` keeps the score, and `run` starts programs and checks their output.

// Elsewhere only training works, which leaves parts of the shared modules unused.
#![cfg_attr(not(unix), allow(dead_code))]

mod candidates;
#[cfg(unix)]
mod compile;
mod error;
#[cfg(unix)]
mod link;
#[cfg(unix)]
mod live;
#[cfg(unix)]
mod plain;
mod request;
#[cfg(unix)]
mod run;
#[cfg(unix)]
mod runtime;
#[cfg(unix)]
mod search;
mod standings;
mod statistics;
mod text;
#[cfg(unix)]
mod versions;

pub use candidates::Candidates;
pub use error::TuneError;
pub use request::{Build, Checks, Compile, Request};

/// Carries out a search and writes its tables. `note` is told of each step and dropped candidate.
///
/// From then on, the process outlives SIGINT, SIGTERM and SIGHUP: they end the search instead.
pub fn tune(request: &Request, note: &dyn Fn(&str)) -> Result<(), TuneError> {
    #[cfg(unix)]
    return search::search(request, note);
    #[cfg(not(unix))]
    {
        let _ = (request, note);
        error::refuse!("tuning needs Linux or another Unix")
    }
}
