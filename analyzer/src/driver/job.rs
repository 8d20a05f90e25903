//! Hides each analysis's types, so that one list and one replay can serve them all.

use std::sync::{Mutex, PoisonError};

use rewake_formats::{tables::TableError, trace::Segment};

use super::sampling::BySegment;
use crate::{
    Options,
    analyses::{Analysis, Keys, Output, State, Subject, Worker, Workers},
    events::{Batch, ContextKey, Slice, Wants},
};

/// An entry in the list of analyses.
pub struct Listing {
    pub(super) name: &'static str,
    pub(super) kinds: &'static [&'static str],
    by_default: &'static [&'static str],
    costly: &'static [&'static str],
    pub(super) estimated: &'static [&'static str],
    is_implied: fn(&Options) -> bool,
    pub(super) obstacle: fn(&Subject, &str) -> Option<&'static str>,
    pub(super) start: fn(&Subject, &[&str]) -> Box<dyn Job>,
}

impl Listing {
    /// The entry for an analysis.
    pub const fn of<A: Analysis>() -> Self {
        let start = |subject: &Subject, kinds: &[&str]| -> Box<dyn Job> {
            Box::new(Running::new(A::new(subject, kinds)))
        };
        let (by_default, costly) = (A::BY_DEFAULT, A::COSTLY);
        Self {
            name: A::NAME,
            kinds: A::KINDS,
            by_default,
            costly,
            estimated: A::ESTIMATED,
            is_implied: A::is_implied,
            obstacle: A::obstacle,
            start,
        }
    }

    /// Whether one of its kinds runs, given the user's choices.
    pub(super) fn is_chosen(&self, kind: &str, options: &Options) -> bool {
        let only = &options.only;
        let by_default = self.by_default.contains(&kind) || (self.is_implied)(options);
        let named = |name: &str| only.iter().any(|chosen| chosen == name);
        let with_analysis = named(self.name) || only.is_empty() && by_default;
        named(super::EVERYTHING) || named(kind) || with_analysis && !self.costly.contains(&kind)
    }
}

/// What a replay feeds.
pub trait Consumer: Sync {
    fn is_interleaved(&self) -> bool {
        false
    }
    fn want(&self, wants: &mut Wants);
    fn for_segment<'a>(
        &'a self,
        subject: &'a Subject,
        wants: &'a Wants,
        segment: &'a Segment,
    ) -> Workers<'a, Batch, ()>;
    fn for_order<'a>(&'a self, subject: &'a Subject) -> Workers<'a, Slice, ()>;
    fn replace_keys(&self, _replacement: &dyn Fn(ContextKey) -> ContextKey) {}
}

/// An [`Analysis`] with its state. Its workers merge into that state as they finish.
pub trait Job: Consumer {
    fn replay_again(&mut self) -> bool;
    fn can_be_cut(&self, subject: &Subject) -> bool;
    fn save(self: Box<Self>) -> Vec<u8>;
    /// Adds the saved state of the next shard.
    fn join(&mut self, subject: &Subject, saved: Vec<u8>, keys: &Keys) -> postcard::Result<()>;
    fn write(&self, output: &mut Output) -> Result<(), TableError>;
}

pub struct Running<A: Analysis> {
    analysis: A,
    state: Mutex<A::State>,
}

impl<A: Analysis> Running<A> {
    pub fn new(analysis: A) -> Self {
        Self { analysis, state: Mutex::default() }
    }

    /// The analysis, with what it has found so far.
    pub fn parts(&mut self) -> (&mut A, &mut A::State) {
        (&mut self.analysis, self.state.get_mut().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn take_state(&mut self) -> A::State {
        std::mem::take(self.parts().1)
    }

    fn merging<'a, I: 'a>(&'a self, workers: Workers<'a, I, A::State>) -> Workers<'a, I, ()> {
        let wrap = |worker| Box::new(Merging { worker, into: &self.state }) as _;
        workers.into_iter().map(wrap).collect()
    }
}

impl<A: Analysis> Consumer for Running<A> {
    fn is_interleaved(&self) -> bool {
        A::INTERLEAVED
    }

    fn want(&self, wants: &mut Wants) {
        self.analysis.want(wants);
    }

    fn for_segment<'a>(
        &'a self,
        subject: &'a Subject,
        wants: &'a Wants,
        segment: &'a Segment,
    ) -> Workers<'a, Batch, ()> {
        let start = move || self.analysis.for_segment(subject, wants, segment);
        self.merging(match subject.sampling {
            Some(_) => vec![Box::new(BySegment::new(start))],
            None => start(),
        })
    }

    fn for_order<'a>(&'a self, subject: &'a Subject) -> Workers<'a, Slice, ()> {
        let workers = self.analysis.for_order(subject);
        self.merging(match subject.sampling {
            Some(sampling) => workers.into_iter().map(|worker| sampling.weigh(worker)).collect(),
            None => workers,
        })
    }

    fn replace_keys(&self, replacement: &dyn Fn(ContextKey) -> ContextKey) {
        self.state.lock().unwrap_or_else(PoisonError::into_inner).replace_keys(replacement);
    }
}

impl<A: Analysis> Job for Running<A> {
    fn can_be_cut(&self, subject: &Subject) -> bool {
        self.analysis.can_be_cut(subject)
    }

    fn save(mut self: Box<Self>) -> Vec<u8> {
        postcard::to_stdvec(&self.take_state()).expect("a state has only plain data")
    }

    fn join(&mut self, subject: &Subject, saved: Vec<u8>, keys: &Keys) -> postcard::Result<()> {
        let mut later: A::State = postcard::from_bytes(&saved)?;
        drop(saved);
        later.translate(keys);
        let (analysis, state) = self.parts();
        analysis.join(subject, state, later);
        Ok(())
    }

    fn replay_again(&mut self) -> bool {
        let (analysis, state) = self.parts();
        analysis.replay_again(state)
    }

    fn write(&self, output: &mut Output) -> Result<(), TableError> {
        let state = std::mem::take(&mut *self.state.lock().unwrap_or_else(PoisonError::into_inner));
        self.analysis.write(state, output)
    }
}

struct Merging<'a, I, S> {
    worker: Box<dyn Worker<I, S> + 'a>,
    into: &'a Mutex<S>,
}

impl<I, S: State> Worker<I, ()> for Merging<'_, I, S> {
    fn feed(&mut self, input: &I) {
        self.worker.feed(input);
    }

    fn finish(self: Box<Self>) {
        let found = self.worker.finish();
        self.into.lock().unwrap_or_else(PoisonError::into_inner).merge(found);
    }
}
