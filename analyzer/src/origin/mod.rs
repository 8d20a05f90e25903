//! Where a trivial value came from.
//!
//! One more replay gives every byte of the registers and of memory a *tag* that names what made it.
//! An instruction that only carries bytes carries their tags. Each execution in which a queried
//! operand holds its value is a vote for the tags of its lanes. The replay ends as soon as there are
//! enough votes, and uses one thread, so the answer does not depend on `-j`.
//!
//! A walk backward from one execution would touch less, but replay only starts at key frames: it
//! would have to store a segment's events, or replay it again for every hop through memory.

mod flow;
mod holders;
mod memory;
mod plan;
mod poll;
mod roles;
mod run;
mod shuffles;
mod tags;
mod thread;
mod walk;

use iced_x86::Register;
use parking_lot::Mutex;
use rewake_formats::trace::{SiteId, ThreadId};

use crate::{
    contexts::{Caller, Contexts, Regions},
    events::Source,
    names::Names,
    objects::{Allocators, Catalog, Description, Tracker},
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

/// The sorts of makers. `docs/analyses.md` defines them.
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

/// The origin for each query; none if the replay ended before its value held. `name_object` gets the
/// calls that led to an allocation.
pub fn find(
    subject: &Subject,
    source: &dyn Source,
    names: &Names,
    queries: &[Query],
    name_object: &dyn Fn(Description, &[Caller]) -> String,
) -> Vec<Option<Origin>> {
    if queries.is_empty() {
        return Vec::new();
    }
    let (mut wants, allocators) = (plan::wants(subject.program, queries), Allocators::new(subject));
    allocators.want(&mut wants);
    wants.clues = true;
    wants.calls = true;
    let mut shared = thread::Shared {
        plans: plan::Plans::new(subject, names, &wants, queries),
        tags: tags::Tags::new(subject, names),
        poll: poll::Poll::new(subject, queries),
    };
    let contexts = Contexts::new(subject, Regions::default());
    let catalog = Mutex::new(Catalog::default());
    let tracker = Tracker::new(subject, &contexts, (&allocators, &wants), &catalog);
    let mut holders = holders::Holders::new(tracker, queries.len());
    // The first replay has checked the trace, so only a lack of memory can stop this one. The votes
    // so far are then still worth more than a failure of the whole analysis.
    _ = walk::run(subject, (source, &contexts), &wants, queries, &mut shared, &mut holders);
    let keys = holders.winners(|query| shared.poll.executions(query));
    let name = |key| {
        let description = catalog.lock().description(key)?;
        let calls = match description {
            Description::Allocation { context, .. } => contexts.calls(context),
            _ => Vec::new(),
        };
        Some(name_object(description, &calls))
    };
    let origins = shared.poll.winners(&shared.tags).into_iter().zip(keys);
    origins.map(|(origin, key)| Some(Origin { object: name(key), ..origin? })).collect()
}
