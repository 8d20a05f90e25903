//! The events of all threads in one order.
//!
//! The order comes at two grains. *Intervals*, the stretches of a thread between two stamps, open
//! and close at times that were measured. *Runs* interleave single accesses, at estimated times.

use std::{ops::Range, sync::Arc};

use rewake_formats::trace::{Mapping, SpaceId, ThreadId};

use super::{Access, Batch, Life, Mark, PointKey};

/// The next part of the merged order.
#[derive(Clone, Default)]
pub struct Steps {
    /// What happens, in order.
    pub steps: Vec<Step>,
    /// What [`Step::Runs`] indexes. Empty unless [`Wants::runs`](super::Wants::runs) is set.
    pub runs: Vec<Run>,
    /// What [`Run::batch`] indexes.
    pub batches: Vec<Arc<Batch>>,
    /// The batch that joins the order with these steps. All its thread's earlier intervals have
    /// closed. A batch without accesses or events is seen nowhere else.
    pub joined: Option<Arc<Batch>>,
    /// What its slice is for.
    pub role: Role,
}

/// What a slice is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    /// It counts once, as all do unless the user asks for an estimate.
    #[default]
    Exact,
    /// It does not count, and most of its batches lack their accesses.
    Skimmed,
    /// It brings state up to date, and does not count.
    WarmUp,
    /// It counts so many times.
    StandsFor(u64),
}

impl Role {
    /// How many times it counts.
    pub fn weight(self) -> u64 {
        match self {
            Self::Exact => 1,
            Self::Skimmed | Self::WarmUp => 0,
            Self::StandsFor(weight) => weight,
        }
    }
}

/// A thread that is under way at a cut.
#[derive(Clone)]
pub struct Carried {
    /// Its id.
    pub thread: ThreadId,
    /// Its last batches, oldest first, with all their columns. They reach back some thousand
    /// instructions, or to the start of its segment, or to the block of a system call in which it
    /// slept through a cut. They have all joined the order already.
    pub recent: Vec<Arc<Batch>>,
    /// How many of the last one's accesses the order has passed.
    pub ordered: usize,
    /// Its interval that has opened before the cut and closes after it.
    pub open: Option<Interval>,
}

impl Carried {
    /// The batch that joined last.
    pub fn batch(&self) -> &Arc<Batch> {
        self.recent.last().expect("a thread is under way from its first batch on")
    }

    /// The first of that batch's accesses whose interval has not closed.
    pub fn unclosed(&self) -> usize {
        self.open.as_ref().map_or(self.ordered, |open| open.accesses.start)
    }
}

/// One step of the merged order.
#[derive(Clone)]
pub enum Step {
    /// Recording of an address space starts, or starts again.
    Window(Box<Window>),
    /// An interval begins. Its events are known already.
    Open(Interval),
    /// Accesses of open intervals happen: a range of [`Steps::runs`].
    Runs(Range<usize>),
    /// An interval ends.
    Close(Interval),
    /// A thread has no more events.
    ThreadEnd(ThreadId),
    /// An address space has no more events.
    SpaceEnd(SpaceId),
    /// A slice ends, and another follows. These threads are under way, by rising id.
    Cut(Arc<[Carried]>),
}

/// The start of a recording window.
#[derive(Clone)]
pub struct Window {
    /// The address space.
    pub space: SpaceId,
    /// Whether the program ran unrecorded before it.
    pub after_gap: bool,
    /// What is mapped.
    pub mappings: Vec<Mapping>,
}

/// What a thread did between two stamps. One without accesses or events is left out.
#[derive(Clone)]
pub struct Interval {
    /// The batch that holds it.
    pub batch: Arc<Batch>,
    /// Its part of [`Batch::accesses`].
    pub accesses: Range<usize>,
    /// Its part of [`Batch::marks`], without the stamps.
    pub marks: Range<usize>,
    /// Whether the batch was full before the next stamp came, so that the thread's next interval is
    /// more of this one. Such a piece closes at the time at which it opens.
    pub continues: bool,
    /// The blocks that are born and die in it, in order, if objects were wanted.
    pub lives: Arc<[Life]>,
}

impl Interval {
    /// Its accesses.
    pub fn accesses(&self) -> &[Access] {
        &self.batch.accesses[self.accesses.clone()]
    }

    /// The points of its accesses, if they were wanted.
    pub fn points(&self) -> &[PointKey] {
        &self.batch.points[self.accesses.clone()]
    }

    /// Its rarer events.
    pub fn marks(&self) -> &[Mark] {
        &self.batch.marks[self.marks.clone()]
    }

    /// Its accesses in stretches, each with the mark that follows it.
    pub fn stretches(&self) -> impl Iterator<Item = (&[Access], Option<&Mark>)> {
        let mut start = self.accesses.start;
        self.marks().iter().map(Some).chain([None]).map(move |mark| {
            let end = mark.map_or(self.accesses.end, |mark| mark.access as usize);
            (&self.batch.accesses[std::mem::replace(&mut start, end)..end], mark)
        })
    }
}

/// Accesses of one thread with none of another between them.
#[derive(Clone, Copy)]
pub struct Run {
    /// An index into [`Steps::batches`].
    pub batch: u32,
    /// The index of the first in [`Batch::accesses`].
    pub start: u32,
    /// The index after the last.
    pub end: u32,
}

impl Steps {
    /// Whether batches may lack their accesses, since only an estimate is wanted.
    pub fn is_skimmed(&self) -> bool {
        self.role == Role::Skimmed
    }

    /// A run's batch and accesses.
    #[inline]
    pub fn accesses(&self, run: Run) -> (&Batch, &[Access]) {
        let batch = &*self.batches[run.batch as usize];
        (batch, &batch.accesses[run.start as usize..run.end as usize])
    }

    /// Some runs, joined into longer ones that keep only the order within each thread.
    pub fn by_thread(&self, runs: Range<usize>) -> Vec<Run> {
        let mut joined = Vec::<Run>::new();
        let mut last = vec![usize::MAX; self.batches.len()];
        for &run in &self.runs[runs] {
            let last = &mut last[run.batch as usize];
            match joined.get_mut(*last) {
                Some(earlier) if earlier.end == run.start => earlier.end = run.end,
                _ => {
                    *last = joined.len();
                    joined.push(run);
                }
            }
        }
        joined
    }
}
