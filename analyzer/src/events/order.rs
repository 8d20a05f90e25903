//! The events of all threads in one order.
//!
//! The order comes at two grains. *Intervals*, the stretches of a thread between two stamps, open
//! and close at times that were measured. *Runs* interleave single accesses, at estimated times.

use std::{ops::Range, sync::Arc};

use rewake_formats::trace::{Mapping, SpaceId, ThreadId};

use super::{Access, Batch, Life, Mark, PointKey, Role};

/// The next part of the merged order.
#[derive(Default)]
pub struct Slice {
    /// What happens, in order.
    pub steps: Vec<Step>,
    /// What [`Step::Runs`] indexes. Empty unless [`Wants::runs`](super::Wants::runs) is set.
    pub runs: Vec<Run>,
    /// What [`Run::batch`] indexes.
    pub batches: Vec<Arc<Batch>>,
    /// The batch that joins the order with this slice. All its thread's earlier intervals have
    /// closed. A batch without accesses or events is seen nowhere else.
    pub joined: Option<Arc<Batch>>,
    /// Whether it comes before a shard's own part. Nothing that closes or runs in it may be counted.
    /// Its intervals may lack their accesses, unless they are still open when that part begins.
    pub lead_in: bool,
}

/// One step of the merged order.
pub enum Step {
    /// Recording of an address space starts, or starts again.
    Window(Box<Window>),
    /// An interval begins. Its events are known already.
    Open(Interval),
    /// Accesses of open intervals happen: a range of [`Slice::runs`].
    Runs(Range<usize>),
    /// An interval ends.
    Close(Interval),
    /// A thread has no more events.
    ThreadEnd(ThreadId),
    /// An address space has no more events.
    SpaceEnd(SpaceId),
}

/// The start of a recording window.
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
    /// An index into [`Slice::batches`].
    pub batch: u32,
    /// The index of the first in [`Batch::accesses`].
    pub start: u32,
    /// The index after the last.
    pub end: u32,
}

impl Slice {
    /// Whether the batch that joins lacks its accesses, since only an estimate is wanted.
    pub fn is_skimmed(&self) -> bool {
        self.joined.as_ref().is_some_and(|batch| batch.role == Role::Skimmed)
    }

    /// A run's batch and accesses.
    #[inline]
    pub fn accesses(&self, run: Run) -> (&Batch, &[Access]) {
        let batch = &*self.batches[run.batch as usize];
        (batch, &batch.accesses[run.start as usize..run.end as usize])
    }

    /// Some runs, joined into longer ones that keep only the order within each thread.
    pub fn by_thread(&self, runs: Range<usize>) -> Vec<Run> {
        let (mut joined, mut last) = (Vec::<Run>::new(), vec![usize::MAX; self.batches.len()]);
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
