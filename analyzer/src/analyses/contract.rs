//! What an analysis must provide, and what it can count on.

use rewake_formats::{
    tables::TableError,
    trace::{Segment, Trace},
};
use rustc_hash::FxHashSet;
use serde::{Serialize, de::DeserializeOwned};

use super::Output;
use crate::{
    Options,
    driver::{Cut, Sampling, Timings},
    events::{Batch, ContextKey, ObjectKey, PointKey, Program, Slice, Wants},
};

/// One question about a run.
///
/// # Threading
///
/// The analysis is shared and never changes during a replay. All that changes is in its
/// [`Worker`]s. Each is used by one thread at a time and gets its input in order, so it needs no
/// locks; different workers run at once. A finished worker leaves a [`State`]. States are merged in
/// no fixed order, so merging must commute.
///
/// An analysis splits its work in one or both of two ways. Neither depends on the number of cores.
///
/// - [`for_segment`](Self::for_segment): a worker for each segment, for state that need not outlive
///   one.
/// - [`for_order`](Self::for_order): workers that each see all threads' events in the merged order,
///   as stages of a pipeline.
///
/// # Shards
///
/// An analysis that [`can_be_cut`](Self::can_be_cut) runs in every shard, on that shard's segments and
/// its part of the merged order. That part follows a [lead-in](Slice::lead_in), and may end while
/// intervals are open. Any other analysis runs whole in one shard. Either way, the states are saved,
/// [translated](State::translate), and [joined](Self::join) by a new instance of the analysis.
///
/// # Estimates
///
/// A kind that is [`ESTIMATED`](Self::ESTIMATED) can run on the representatives of phases alone. Its
/// state must then [`scale`](State::scale), and its workers of the merged order must give up their
/// counts at each [`harvest`](Worker::harvest).
pub trait Analysis: Sync + Sized + 'static {
    /// Its name for `--only`.
    const NAME: &'static str;
    /// The names of the parts that can be chosen one by one.
    const KINDS: &'static [&'static str] = &[Self::NAME];
    /// The kinds that run when the user names no analysis.
    const BY_DEFAULT: &'static [&'static str] = Self::KINDS;
    /// The kinds that run only under their own names or with `all`, not under [`NAME`](Self::NAME).
    const COSTLY: &'static [&'static str] = &[];
    /// The kinds that can be estimated.
    const ESTIMATED: &'static [&'static str] = &[];
    /// Whether its workers of the merged order follow [`Options::interleave`]. If not, they always get
    /// the recorded order. In uniform order, runs leave out the accesses that are made while waiting,
    /// and intervals overlap as they would if each thread had a core.
    const INTERLEAVED: bool = false;
    /// What its workers find.
    type State: State;

    /// Whether the user gave an option that only it uses, so that it joins the default analyses.
    fn is_implied(_options: &Options) -> bool {
        false
    }

    /// Why a trace cannot support one of the kinds, if it cannot.
    fn obstacle(_subject: &Subject, _kind: &str) -> Option<&'static str> {
        None
    }

    /// Prepares to find the chosen kinds.
    fn new(subject: &Subject, kinds: &[&str]) -> Self;

    /// Asks for the columns that its workers read.
    fn want(&self, wants: &mut Wants);

    /// The workers for one segment's batches. `wants` is what all analyses together asked for.
    fn for_segment<'a>(
        &'a self,
        _subject: &'a Subject,
        _wants: &'a Wants,
        _segment: &Segment,
    ) -> Workers<'a, Batch, Self::State> {
        Vec::new()
    }

    /// The workers for the merged order.
    fn for_order<'a>(&'a self, _subject: &'a Subject) -> Workers<'a, Slice, Self::State> {
        Vec::new()
    }

    /// Whether it needs another replay, given all that was found so far. What the new workers find
    /// is merged into the same state.
    fn replay_again(&mut self, _state: &Self::State) -> bool {
        false
    }

    /// Whether [`join`](Self::join) gives the exact result for this trace and these options.
    fn can_be_cut(&self, _subject: &Subject) -> bool {
        false
    }

    /// Adds the state of the next shard to that of all before it. The first is added to an empty one.
    fn join(&self, _subject: &Subject, earlier: &mut Self::State, later: Self::State) {
        earlier.merge(later);
    }

    /// Turns the final state into rows, in an order that depends on nothing else.
    fn write(&self, state: Self::State, output: &mut Output) -> Result<(), TableError>;
}

/// What is being analyzed, and how.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    /// The trace's metadata.
    pub trace: &'a Trace,
    /// Its code, decoded.
    pub program: &'a Program,
    /// The user's choices.
    pub options: &'a Options,
    /// Whether the events have values.
    pub has_values: bool,
    /// The part to count. Only the subject that workers are made for has it.
    pub cut: Cut,
    /// The intervals to count, if only an estimate is wanted.
    pub sampling: Option<&'a Sampling>,
    /// Where its replays leave their times, if anywhere.
    pub timings: Option<&'a Timings>,
}

impl<'a> Subject<'a> {
    /// A whole trace.
    pub fn new(
        trace: &'a Trace,
        program: &'a Program,
        options: &'a Options,
        has_values: bool,
    ) -> Self {
        let cut = Cut::default();
        Self { trace, program, options, has_values, cut, sampling: None, timings: None }
    }

    /// Whether any threads share an address space.
    pub fn has_threads(&self) -> bool {
        let mut spaces = FxHashSet::default();
        !self.trace.threads().iter().all(|thread| spaces.insert(thread.start.space))
    }

    /// The obstacle of an analysis that needs values, if they are missing.
    pub fn lack_of_values(&self) -> Option<&'static str> {
        (!self.has_values).then_some("the trace holds addresses but no values")
    }
}

/// Findings so far, keyed by site, or by the provisional keys of contexts or points.
pub trait State: Default + Send + Serialize + DeserializeOwned {
    /// Adds what another worker found.
    fn merge(&mut self, other: Self);

    /// Multiplies its counts.
    fn scale(&mut self, _factor: u64) {}

    /// Replaces its context keys, and adds up what then has the same. Each segment has keys of its
    /// own at first, so a state that is found by segment and keyed by context needs this to stay small.
    fn replace_keys(&mut self, _replacement: &dyn Fn(ContextKey) -> ContextKey) {}

    /// Replaces all the keys of a shard's state. Several may become one. A state with keys of points or
    /// objects must override this.
    fn translate(&mut self, keys: &Keys) {
        self.replace_keys(&|key| keys.context(key));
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

/// Consumes one stream of input.
pub trait Worker<Input, S>: Send {
    /// Takes the next piece.
    fn feed(&mut self, input: &Input);

    /// Gives up what it has counted so far, and keeps what it knows.
    fn harvest(&mut self) -> S
    where
        S: Default,
    {
        S::default()
    }

    /// Ends the stream.
    fn finish(self: Box<Self>) -> S;
}

/// Workers that each get the same input.
pub type Workers<'a, Input, S> = Vec<Box<dyn Worker<Input, S> + 'a>>;
