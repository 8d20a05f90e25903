//! Calling contexts: the call path that each event happens under.
//!
//! ```text
//! call stacks ─▶ tracker ─▶ provisional keys ─▶ analyses ─▶ numbering ─▶ ids in the tables
//! ```
//!
//! The [`Tracker`] gets a key for each frame from one [`tree`]. [`numbering`] folds
//! recursion, and gives ids that depend on the trace alone.

mod numbering;
mod point_sites;
mod points;
mod regions;
mod saved;
mod tracker;
mod tree;
mod windows;

use std::sync::Arc;

pub use numbering::{Caller, Numbering};
use parking_lot::Mutex;
pub use point_sites::PointSites;
use points::Points;
pub use regions::{Openings, Regions};
use rewake_formats::{
    tables::{ResultWriter, TableError},
    trace::{Segment, SiteId, TraceError},
};
pub use saved::Paths;
use tracker::Memos;
pub use tracker::Tracker;
use tree::{CallStep, Tree};
use windows::ReturnAddresses;

use crate::{events::ContextKey, names::Names, regions::Runtimes, subject::Subject};

/// The contexts of a run, and all that is needed to find them.
pub struct Contexts<'a> {
    subject: &'a Subject<'a>,
    regions: Regions,
    return_addresses: ReturnAddresses<'a>,
    tree: Mutex<Tree>,
    points: Points,
    /// Those of trackers that have ended, so that the next need not ask the tree all over again.
    spare_memos: Mutex<Vec<Memos>>,
}

impl<'a> Contexts<'a> {
    /// OpenMP workers go on from `regions`.
    pub fn new(subject: &'a Subject, regions: Regions) -> Self {
        let tree = Mutex::new(Tree::new(Runtimes::new(subject).in_openmp()));
        let return_addresses = ReturnAddresses::new(subject);
        let points = Points::new(subject.program);
        Self { subject, regions, return_addresses, tree, points, spare_memos: Mutex::default() }
    }

    /// The context at the end of each path of return addresses, which a window has opened with. Without
    /// contexts, that is the root, and the last call comes with it.
    pub fn of_return_addresses(
        &self,
        segment: &Segment,
        paths: &[Vec<u64>],
    ) -> Result<Vec<(ContextKey, Option<SiteId>)>, TraceError> {
        let steps = self.return_addresses.steps(segment, paths.iter().flatten().copied())?;
        let mut rest = &steps[..];
        let context = |path: &Vec<u64>| match rest.split_off(..path.len()).unwrap_or_default() {
            path if self.subject.options.contexts => (self.tree.lock().follow(path), None),
            &[.., CallStep::Call(site)] => (ContextKey::ROOT, Some(site)),
            _ => (ContextKey::ROOT, None),
        };
        Ok(paths.iter().map(context).collect())
    }

    pub fn point_sites(&self) -> &Arc<PointSites> {
        &self.points.sites
    }

    /// Gives the contexts their ids, once all segments are done, and writes the `contexts` table.
    pub fn finish(
        &self,
        names: &Names,
        tables: &mut ResultWriter,
    ) -> Result<Numbering, TableError> {
        Numbering::new(&self.tree.lock(), self.points.list(), self.subject.trace, names, tables)
    }

    fn are_too_many(&self) -> bool {
        self.tree.lock().is_too_large() || self.points.are_too_many()
    }
}
