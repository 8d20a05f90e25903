//! Where a trivial value came from.
//!
//! A *tagging* replays a part of the run, and gives every byte of the registers and of memory a *tag*
//! that names what made it. An instruction that only carries bytes carries their tags. Each execution
//! in which a queried operand holds its value is a vote for the tags of its lanes.
//!
//! ```text
//! pass ─▶ snapshots ─▶ samples ─▶ settled votes ─────────────▶ origins
//!   │                     └─▶ open votes ─▶ leaps ─▶ sweep ──────┘
//!   └─▶ writes ───────────────────────────────┘
//! ```
//!
//! The pass that finds the trivial operands leaves a [`history`], from which all else is replayed. A
//! tagging starts in the middle of the run, and the tag of an older byte only says where it was then.
//! A vote for such a tag is *open*. A [`leap`] takes it to the last write of that byte, and the
//! [`sweep`] takes what is left through all that came before.

mod flow;
mod heritage;
mod history;
mod leap;
mod memory;
mod plan;
mod poll;
mod registers;
mod roles;
mod run;
mod samples;
mod search;
mod shuffles;
mod snapshots;
mod sweep;
mod tagger;
mod tags;
mod thread;
mod visits;
mod votes;
mod watched;
mod writes;

pub use history::{History, Scale};
use iced_x86::Register;
pub use plan::Needs;
use rewake_formats::trace::SiteId;
pub use writes::{Recorder, Writes};

use crate::{engine::Timings, events::ObjectKey};

/// An operand that was trivial.
#[derive(Clone, Debug)]
pub struct Query {
    /// The operation, or the first instruction of a called function.
    pub site: SiteId,
    /// For a function, the call whose executions count.
    pub call: Option<SiteId>,
    /// The operand's register, which the pass must have probed; none if it is in memory.
    pub register: Option<Register>,
    /// The size of a lane.
    pub lane_bytes: usize,
    /// How many lanes it has.
    pub lanes: usize,
    /// What all of them held.
    pub value: Value,
    /// In how many executions they did.
    pub held: u64,
    /// Whether an answer is worth any effort. Otherwise there is none where it would take long.
    pub is_major: bool,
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
    pub object: Option<ObjectKey>,
    /// All that any were loaded from, ascending.
    pub objects: Vec<ObjectKey>,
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

/// A run in which origins can be looked for.
pub trait Finder: Sync {
    /// The origin for each query, if one is found. Earlier queries come first where effort is bounded.
    /// `stores` are those of the whole run, if a [`Recorder`] has seen it all. `objects` has, by key, the
    /// key that votes for an object.
    fn find(
        &self,
        queries: Vec<Query>,
        stores: Option<Writes>,
        objects: Vec<ObjectKey>,
        timings: &Timings,
    ) -> Vec<Option<Origin>>;
}
