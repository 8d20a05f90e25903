//! Simple shapes of a computation that needs nothing beyond a slice.

use std::sync::Arc;

use rewake_formats::trace::ThreadId;
use rustc_hash::FxHashMap;

use super::{Counts, Lookout, Outbox, Start, Worker};
use crate::events::{Batch, Carried, Step, Steps};

/// Consumes steps, and sends no edges.
pub trait Observer<C: Default>: Send {
    /// Takes the next steps.
    fn feed(&mut self, steps: &Steps);

    /// Ends its input.
    fn finish(self: Box<Self>) -> C;
}

/// The lookout of a computation that gives each worker's slices to a new observer.
pub fn within_slices<'a, C: Default, O: Observer<C> + 'a>(
    observer: impl Fn(&Start) -> O + Send + 'a,
) -> Box<dyn Lookout<'a, C, ()> + 'a> {
    Box::new(move |start: &Start| Box::new(Local(observer(start))) as Box<dyn Worker<C, ()> + 'a>)
}

struct Local<O>(O);

impl<C: Default, O: Observer<C>> Worker<C, ()> for Local<O> {
    fn feed(&mut self, steps: &Arc<Steps>, _: &mut Outbox<()>) {
        self.0.feed(steps);
    }

    fn finish(self: Box<Self>, _: &mut Outbox<()>) -> C {
        Box::new(self.0).finish()
    }
}

/// Consumes the batches that one segment has in one slice.
pub trait SegmentObserver<C>: Send {
    /// Takes the batches that came just before its first, to learn from them and count nothing.
    fn lead_in(&mut self, _earlier: &[Arc<Batch>]) {}

    /// Takes the next batch.
    fn feed(&mut self, batch: &Batch);

    /// Ends its input, at the end of the segment or at a cut.
    fn finish(self, ends_segment: bool) -> C;
}

/// Gives each segment's batches in each slice to an observer of its own.
pub struct BySegment<C, O, F> {
    /// Makes an observer, given its first batch.
    start: F,
    carried: Arc<[Carried]>,
    open: FxHashMap<ThreadId, O>,
    found: C,
}

impl<C: Default, O, F: Fn(&Batch) -> O> BySegment<C, O, F> {
    /// `carried` are the threads that are under way.
    pub fn new(carried: &Arc<[Carried]>, start: F) -> Self {
        Self { start, carried: carried.clone(), open: FxHashMap::default(), found: C::default() }
    }
}

impl<C: Counts, O: SegmentObserver<C>, F: Fn(&Batch) -> O + Send> Observer<C>
    for BySegment<C, O, F>
{
    fn feed(&mut self, steps: &Steps) {
        if let [Step::Cut(carried)] = &steps.steps[..] {
            self.open.drain().for_each(|(_, observer)| self.found.merge(observer.finish(false)));
            self.carried = carried.clone();
        }
        let Some(batch) = steps.joined.as_deref().filter(|_| !steps.is_skimmed()) else { return };
        let observer = self.open.entry(batch.thread).or_insert_with(|| {
            let mut observer = (self.start)(batch);
            let carried = self.carried.iter().find(|carried| carried.thread == batch.thread);
            let goes_on = |carried: &&Carried| !batch.starts_segment && !carried.batch().is_skimmed;
            if let Some(carried) = carried.filter(goes_on) {
                observer.lead_in(&carried.recent);
            }
            observer
        });
        observer.feed(batch);
        if batch.ends_segment
            && let Some(observer) = self.open.remove(&batch.thread)
        {
            self.found.merge(observer.finish(true));
        }
    }

    fn finish(mut self: Box<Self>) -> C {
        for observer in self.open.into_values() {
            self.found.merge(observer.finish(false));
        }
        self.found
    }
}
