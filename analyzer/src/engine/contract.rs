//! What the engine asks of a computation, and what that can count on.

use std::{io, sync::Arc};

use rewake_formats::trace::ThreadId;
use serde::{Serialize, de::DeserializeOwned};

use super::Sheet;
use crate::{
    contexts::PointSites,
    events::{Carried, ContextKey, ObjectKey, PointKey, Role, Steps, Wants},
    subject::Subject,
};

/// A computation over a run, in three parts. Each part is used by one thread at a time and gets its
/// input in order, so it needs no locks.
///
/// - Its [`Lookout`] travels with the scout, and makes a worker at each cut.
/// - A [`Worker`] sees one slice, or several in a row. It counts what it can settle there, and sends
///   the rest to owners as [`Edges`].
/// - Each [`Owner`] gets the edges that were sent to it, in the order of the run.
///
/// The result must not depend on how slices are grouped into workers, nor on the order in which
/// [`Counts`] are merged. What is defined by slice heeds [`Step::Cut`](crate::events::Step::Cut).
pub trait Sliced: Sync {
    /// Whether it follows [`Options::interleave`](crate::Options::interleave). If not, it always gets
    /// the recorded order. In uniform order, runs leave out the accesses that are made while waiting,
    /// and intervals overlap as they would if each thread had a core.
    const INTERLEAVED: bool = false;
    /// Whether the order of different threads' events matters to it at all.
    const ORDERED: bool = true;
    /// What workers and owners find.
    type Counts: Counts;
    /// What workers send to owners.
    type Edges: Edges;

    /// Asks for the columns that it reads.
    fn want(&self, wants: &mut Wants);

    /// Its lookout, at the start of the run. `wants` is what all computations together asked for.
    fn lookout<'a>(
        &'a self,
        subject: &'a Subject,
        wants: &'a Wants,
    ) -> Box<dyn Lookout<'a, Self::Counts, Self::Edges> + 'a>;

    /// Its owners. Together they should keep at most `room` bytes in memory, if that is given.
    fn owners<'a>(
        &'a self,
        _subject: &'a Subject,
        _room: Option<u64>,
    ) -> Owners<'a, Self::Counts, Self::Edges> {
        Vec::new()
    }

    /// In an estimate, sums up what a worker or a harvest has found, for the intervals of its figures.
    fn measure(&self, _counts: &Self::Counts, _subject: &Subject, _sheet: &mut Sheet) {}
}

/// Follows what a worker must know of the time before its slice. It holds up every slice, so it
/// should do little.
pub trait Lookout<'a, C, E>: Send {
    /// Takes the next steps. Their batches are [skimmed](crate::events::Batch::is_skimmed), except
    /// for those that a [`Start`] will hold, and they may have no runs.
    fn feed(&mut self, _steps: &Steps) {}

    /// A worker that goes on from here.
    fn worker(&mut self, start: &Start) -> Box<dyn Worker<C, E> + 'a>;
}

/// A computation that needs nothing from the scout has a function as its lookout.
impl<'a, C, E, F: Fn(&Start) -> Box<dyn Worker<C, E> + 'a> + Send> Lookout<'a, C, E> for F {
    fn worker(&mut self, start: &Start) -> Box<dyn Worker<C, E> + 'a> {
        self(start)
    }
}

/// Where a worker starts.
#[derive(Clone)]
pub struct Start {
    /// The index of its first slice, and how many the run has.
    pub slice: usize,
    pub slices: usize,
    /// What its slices are for. Counts of any role but [`Role::Exact`] are scaled or dropped.
    pub role: Role,
    /// The threads that are under way, as in the [`Step::Cut`](crate::events::Step::Cut) before it.
    pub carried: Arc<[Carried]>,
    /// The only thread that is alive during its slices, if there is only one.
    pub lone_thread: Option<ThreadId>,
    /// About how many bytes all workers of this task may keep for addresses.
    pub room: u64,
    pub point_sites: Arc<PointSites>,
}

/// Analyzes a stretch of time.
pub trait Worker<C, E>: Send {
    /// Takes the next steps. Edges should go out every few megabytes, so that memory stays bounded.
    fn feed(&mut self, steps: &Arc<Steps>, outbox: &mut Outbox<E>);

    /// Sends its last edges, and gives up its counts.
    fn finish(self: Box<Self>, outbox: &mut Outbox<E>) -> C;
}

/// Edges, each with the index of the owner that it is for.
pub type Outbox<E> = Vec<(usize, E)>;

/// Keeps what is known of a part of memory across slices.
pub trait Owner<C, E>: Send {
    /// Takes the next edges. It fails only if what does not fit in memory cannot be put on disk.
    fn join(&mut self, edges: E) -> io::Result<()>;

    /// Whether it gets its edges from other owners, and none from workers. It gets all that stem from
    /// one worker before the next one's. Those of each sender are in order, but senders take turns in
    /// any way.
    fn is_downstream(&self) -> bool {
        false
    }

    /// Gives up the edges that its joins have made for downstream owners, if it is not one itself.
    fn forward(&mut self, _outbox: &mut Outbox<E>) {}

    /// Gives up what it has counted, and keeps what it knows. That is asked after each worker's last
    /// edges.
    fn harvest(&mut self) -> C;

    /// Ends the run. An estimate does not scale these counts.
    fn finish(self: Box<Self>) -> io::Result<C>;
}

/// All owners of a computation.
pub type Owners<'a, C, E> = Vec<Box<dyn Owner<C, E> + 'a>>;

/// Findings so far, keyed by site, or by the provisional keys of contexts, points and objects.
pub trait Counts: Default + Send + Serialize + DeserializeOwned + 'static {
    /// Adds what another part found.
    fn merge(&mut self, other: Self);

    /// Multiplies its counts.
    fn scale(&mut self, _factor: u64) {}

    /// Replaces the keys that a shard gave. Several may become one.
    fn translate(&mut self, _keys: &Keys) {}
}

impl Counts for () {
    fn merge(&mut self, (): Self) {}
}

/// What a worker leaves to an owner.
pub trait Edges: Send + Serialize + DeserializeOwned + 'static {
    /// About how many bytes they take.
    fn size(&self) -> usize;

    /// Replaces the keys that a shard gave.
    fn translate(&mut self, _keys: &Keys) {}
}

impl Edges for () {
    fn size(&self) -> usize {
        0
    }
}

/// The keys in the merged run for those of one shard.
pub struct Keys {
    pub(crate) contexts: Vec<ContextKey>,
    pub(crate) points: Vec<PointKey>,
    pub(crate) objects: Vec<ObjectKey>,
}

impl Keys {
    pub fn context(&self, key: ContextKey) -> ContextKey {
        self.contexts[key.index()]
    }

    pub fn point(&self, key: PointKey) -> PointKey {
        self.points[key.0 as usize]
    }

    pub fn object(&self, key: ObjectKey) -> ObjectKey {
        self.objects[key.index()]
    }
}
