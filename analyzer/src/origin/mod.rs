//! Where a trivial value came from.
//!
//! A *tagging* replays a part of the run, and gives every byte of the registers and of memory a *tag*
//! that names what made it. An instruction that only carries bytes carries their tags. Each execution
//! in which a queried operand holds its value is a vote for the tags of its lanes.
//!
//! ```text
//! scout ─▶ snapshots ─▶ polls of chosen slices ─▶ settled votes ─▶ origins
//!              │                └─▶ open votes ─┐       ▲
//!              └────────────────────────────────┴─▶ sweep back
//! ```
//!
//! A tagging starts at a cut, and the tag of an older byte only says where it was then. A vote for
//! such a tag is *open*, and the [`sweep`] follows it back through earlier taggings.

mod flow;
mod glance;
mod heritage;
mod memory;
mod plan;
mod poll;
mod registers;
mod roles;
mod run;
mod search;
mod shuffles;
mod snapshots;
mod stops;
mod sweep;
mod tagger;
mod tags;
mod thread;
mod visits;
mod votes;

use iced_x86::Register;
use parking_lot::Mutex;
use plan::Plans;
use poll::Poll;
use rewake_formats::trace::{Inheritance, SiteId, ThreadId, Trace};
use rustc_hash::FxHashSet;
use search::Search;
use snapshots::Tagging;
use stops::Coverage;
pub use stops::Scale;
use tagger::Tagger;
use tags::{Maker, Tags};
use votes::Tally;

use crate::{
    contexts::{Caller, Contexts, Regions},
    engine::{Crew, Playhead, Shared, Stage, Timings},
    events::{ObjectKey, Source},
    names::Names,
    objects::Description,
    outside::Scouted,
    subject::Subject,
};

/// An operand that was trivial.
#[derive(Clone, Debug)]
pub struct Query {
    /// The operation, or the first instruction of a called function.
    pub site: SiteId,
    /// For a function, the call whose executions count.
    pub call: Option<SiteId>,
    /// The operand's register; none if it is in memory.
    pub register: Option<Register>,
    /// The size of a lane.
    pub lane_bytes: usize,
    /// How many lanes it has.
    pub lanes: usize,
    /// What all of them held.
    pub value: Value,
    /// In how many executions they did.
    pub held: u64,
    /// The threads in which they did.
    pub threads: Vec<ThreadId>,
    /// Whether the answer is worth a replay of any length.
    pub matters: bool,
}

/// What a lane is compared with.
#[derive(Clone, Copy, Debug)]
pub enum Value {
    /// The bits under `mask` equal `bits`.
    Integer { bits: u64, mask: u64 },
    /// It equals this number, within the absolute tolerance.
    Float(f64),
}

/// What made most of an operand's trivial values.
#[derive(Clone, Debug, PartialEq)]
pub struct Origin {
    /// The sort of maker.
    pub kind: Kind,
    /// The instruction. For what a library or the kernel did, the program's call of it.
    pub site: Option<SiteId>,
    /// The library function, system call, variable or file.
    pub name: Option<String>,
    /// Its share of the votes.
    pub share: f64,
    /// The data object that most of the values were loaded from.
    pub object: Option<String>,
}

/// The sorts of makers. `docs/origin.md` defines them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Constant,
    Computed,
    Library,
    Input,
    File,
    Data,
    Fresh,
    BeforeWindow,
    Unknown,
}

impl Kind {
    /// The `origin_kind` column.
    pub fn name(self) -> &'static str {
        match self {
            Self::Constant => "constant",
            Self::Computed => "computed",
            Self::Library => "library",
            Self::Input => "input",
            Self::File => "file",
            Self::Data => "data",
            Self::Fresh => "fresh",
            Self::BeforeWindow => "before_window",
            Self::Unknown => "unknown",
        }
    }
}

/// The run in which origins are looked for.
pub struct Finder<'a> {
    pub subject: &'a Subject<'a>,
    pub source: &'a dyn Source,
    pub names: &'a Names<'a>,
    /// It gets the calls that led to an allocation.
    pub name_object: &'a dyn Fn(Description, &[Caller]) -> String,
    pub timings: &'a Timings,
    pub scale: Scale,
}

impl Finder<'_> {
    /// The origin for each query; none if its value never held where the run was polled.
    pub fn find(&self, queries: &[Query]) -> Vec<Option<Origin>> {
        if queries.is_empty() {
            return Vec::new();
        }
        Crew::within_task(self.timings, self.subject.options.jobs, |crew| {
            self.search(queries, crew)
        })
    }

    fn search(&self, queries: &[Query], crew: &mut Crew) -> Vec<Option<Origin>> {
        let Self { subject, source, names, scale, .. } = *self;
        let threads = &threads_of_interest(subject.trace, queries);
        let matters = queries.iter().any(|query| query.matters);
        let coverage = Coverage::new(instructions_of(subject.trace, threads), matters, scale);
        let (shared, tags) = &crew.next("origin_plan", [], || {
            let contexts = Contexts::new(subject, Regions::default());
            let shared = Shared { subject, source, contexts, catalog: Mutex::default() };
            (shared, Tags::new(subject.program, names))
        });
        let stage = &crew.next("origin_plan", [], || {
            let mut wants = plan::wants(subject.program, queries);
            Scouted::want(Scouted::has_rings(subject), &mut wants);
            // A heap block is named by its context.
            wants.contexts = true;
            wants.scouts_all_contexts = true;
            wants.calls = true;
            let is_chosen = |thread| threads.binary_search(&thread).is_ok();
            Stage::of_threads(shared, wants, is_chosen, coverage.cuts(scale))
        });
        let plans = &crew
            .next("origin_plan", [], || Plans::new(subject, names, tags, stage.wants(), queries));
        let scout = crew.next("origin_plan", [], || Tagging {
            playhead: Playhead::scout(stage),
            tagger: Tagger::new(plans, Scouted::new(subject), threads),
        });
        let poll = Poll::closed(queries, subject.options.abs_tolerance);
        let search = Search { plans, queries, poll, scale, slices: stage.plan.count() };
        // The first replay has checked the trace, so only a lack of memory can stop this one. The
        // findings without origins are then still worth more than a failure of the whole analysis.
        let Ok(tallies) = search.run(scout, &coverage.stops(stage.plan.count(), scale), crew)
        else {
            return vec![None; queries.len()];
        };
        let origin = |tally| self.origin(tally, tags, shared);
        crew.next("origin_join", [], || tallies.iter().map(origin).collect())
    }

    fn origin(&self, tally: &Tally, tags: &Tags, shared: &Shared) -> Option<Origin> {
        let (Maker { kind, site, name }, share) = tally.winner(tags)?;
        let name_object = |key| {
            let description = shared.catalog.lock().description(key)?;
            let calls = match description {
                Description::Allocation { context, .. } => shared.contexts.calls(context),
                _ => Vec::new(),
            };
            Some((self.name_object)(description, &calls))
        };
        // Objects get their keys as they are born, so a tie goes to the older.
        let objects = tally.main_objects().filter(|&key| key != ObjectKey::NONE);
        let object = objects.min().and_then(name_object);
        Some(Origin { kind, site, name, share, object })
    }
}

/// The recorded threads of the queries' address spaces, and of those that these were copied from.
fn threads_of_interest(trace: &Trace, queries: &[Query]) -> Vec<ThreadId> {
    let space = |thread: ThreadId| trace.threads()[thread.index()].start.space;
    let mut spaces: FxHashSet<_> =
        queries.iter().flat_map(|q| &q.threads).map(|&t| space(t)).collect();
    for start in trace.threads().iter().rev().map(|thread| &thread.start) {
        if start.memory == Inheritance::Copied && spaces.contains(&start.space) {
            spaces.extend(start.parent.map(|parent| space(parent.thread)));
        }
    }
    let all = (0..).map(ThreadId).zip(trace.threads());
    let chosen = all.filter(|(_, t)| spaces.contains(&t.start.space) && !t.segments.is_empty());
    chosen.map(|(id, _)| id).collect()
}

fn instructions_of(trace: &Trace, threads: &[ThreadId]) -> u64 {
    let segments = threads.iter().flat_map(|thread| &trace.threads()[thread.index()].segments);
    segments.map(|segment| segment.end - segment.start).sum()
}
