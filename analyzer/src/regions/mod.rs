//! Regions: the stretches of a parallel program between forks, joins and barriers.
//!
//! [`Runtimes`] says which code belongs to libgomp, libomp or the C library's threads. A [`Follower`]
//! reads one thread's batches in order, and notes where the thread starts or stops to wait.

mod follower;
mod runtimes;

pub use follower::{Follower, Habits};
use rewake_formats::trace::Trace;
pub use runtimes::{OPENMP_LIBRARIES, OPENMP_PREFIXES, Runtimes};

use crate::{events::Region, names::Names};

/// A region's name in tables. Copies of one barrier have the same, and so have two builds of one source.
pub fn name(region: Region, trace: &Trace, names: &Names) -> String {
    let (site, relation) = match region {
        Region::Whole => return "all".into(),
        Region::Serial => return "serial".into(),
        Region::Waiting => return Region::WAITING.into(),
        Region::Body(site) => (site, "at"),
        Region::After(site) => (site, "after"),
    };
    let name = names.of(site);
    let owner = name.outer_function.or(name.module).unwrap_or("code");
    match name.file.and_then(|path| path.rsplit('/').next()).zip(name.line) {
        Some((file, line)) => format!("{owner} {relation} {file}:{line}"),
        None => format!("{owner} {relation} {:#x}", trace.code().sites()[site.index()].address),
    }
}
