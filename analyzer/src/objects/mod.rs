//! Data objects: the static variable, heap allocation or stack that each access falls in.
//!
//! ```text
//! batch ─▶ scanner ─▶ changes ─▶ tracker ─▶ placements and lives ─▶ analyses ─▶ naming
//!                                   │ ▲
//!                                   ▼ │
//!                           each space's blocks
//! ```
//!
//! The [`scanner`] reads a thread's calls of [`allocators`] and its mappings, and needs no accesses.
//! The [`tracker`] applies those changes in the merged order. It gives each object a provisional key,
//! which the [`Catalog`] explains and [`naming`] turns into an id and a name.

mod allocators;
mod blocks;
mod images;
mod naming;
mod scanner;
mod tracker;

pub use allocators::{Allocators, Family};
pub use naming::ObjectNames;
use parking_lot::Mutex;
use rewake_formats::trace::{ModuleId, SiteId, SymbolKind, ThreadId, Trace};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
pub use tracker::Tracker;

use crate::events::{ContextKey, ObjectKey, ObjectKind};

/// What an object is. Only its context key depends on the run that describes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Description {
    /// A static or thread-local variable: an index into its module's symbols.
    Variable(ModuleId, u32),
    /// What no symbol covers of a section: an index into its module's sections.
    Section(ModuleId, u32),
    /// A thread's stack.
    Stack(ThreadId),
    /// The blocks that were allocated in one context. Without contexts, the call tells them apart.
    Allocation { context: ContextKey, call: Option<SiteId>, family: Family },
    /// The memory below the program break, if no allocator is known that divides it.
    Break,
}

impl Description {
    /// What made the object, in a word.
    pub fn source(self, trace: &Trace) -> &'static str {
        match self {
            Self::Variable(module, index) => {
                match trace.modules()[module.index()].symbols[index as usize].kind {
                    SymbolKind::ThreadLocal => "thread_local",
                    _ => "variable",
                }
            }
            Self::Section(..) => "section",
            Self::Stack(_) => "stack",
            Self::Allocation { family, .. } => family.name(),
            Self::Break => "brk",
        }
    }

    pub fn kind(self) -> ObjectKind {
        match self {
            Self::Variable(..) | Self::Section(..) => ObjectKind::Static,
            Self::Stack(_) => ObjectKind::Stack,
            Self::Allocation { .. } | Self::Break => ObjectKind::Heap,
        }
    }
}

/// The objects that have keys. It lasts through all replays of a run.
#[derive(Default)]
pub struct Catalog {
    /// By key, from the one after [`ObjectKey::NONE`].
    descriptions: Vec<Description>,
    keys: FxHashMap<Description, ObjectKey>,
}

impl Catalog {
    /// What its keys mean, from the one after [`ObjectKey::NONE`].
    pub fn into_descriptions(self) -> Vec<Description> {
        self.descriptions
    }

    /// Adds another run's objects, given the key here of each of its contexts. Returns the key here
    /// of each of its objects.
    pub fn absorb(
        &mut self,
        descriptions: Vec<Description>,
        contexts: &[ContextKey],
    ) -> Option<Vec<ObjectKey>> {
        let key = |mut description| {
            if let Description::Allocation { context, .. } = &mut description {
                *context = *contexts.get(context.index())?;
            }
            Some(self.key(description))
        };
        [Some(ObjectKey::NONE)].into_iter().chain(descriptions.into_iter().map(key)).collect()
    }

    /// An object's key, which is new if the object is. Past the last key, there is no object.
    pub fn key(&mut self, description: Description) -> ObjectKey {
        if self.descriptions.len() + 1 == ObjectKey::LIMIT {
            return self.keys.get(&description).copied().unwrap_or_default();
        }
        *self.keys.entry(description).or_insert_with(|| {
            self.descriptions.push(description);
            ObjectKey(self.descriptions.len() as u32)
        })
    }
}

/// A catalog that many trackers share, with the keys that one has had from it.
#[derive(Clone)]
struct Known<'a> {
    catalog: &'a Mutex<Catalog>,
    keys: FxHashMap<Description, ObjectKey>,
}

impl<'a> Known<'a> {
    fn new(catalog: &'a Mutex<Catalog>) -> Self {
        Self { catalog, keys: FxHashMap::default() }
    }

    fn key(&mut self, description: Description) -> ObjectKey {
        *self.keys.entry(description).or_insert_with(|| self.catalog.lock().key(description))
    }
}
