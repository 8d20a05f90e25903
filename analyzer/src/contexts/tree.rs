//! The contexts that have keys.
//!
//! Recursion is folded here as far as it has been seen, which only keeps the tree small. The numbering
//! folds every cycle of the whole run, so what was seen first leaves no mark on the results.

use rewake_formats::trace::{ModuleId, SiteId};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::events::ContextKey;

/// With more than these, the tables would not fit in memory.
const MAX_CONTEXTS: usize = 1 << 23;

/// One step of a call path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum CallStep {
    Call(SiteId),
    TailCall(SiteId),
    /// A call from before a window, in code that the trace lacks. It has the last byte of the call.
    Unrecorded(Option<ModuleId>, u64),
    Signal(u8),
}

/// A context's parent, and the index in [`Tree::steps`] of the step from there.
pub type Link = (ContextKey, usize);

pub struct Tree {
    /// By key; none for the root. A parent comes before its children.
    nodes: Vec<Option<Link>>,
    /// Where each step from each context leads. With recursion, that need not be a child.
    moves: FxHashMap<Link, ContextKey>,
    pub steps: Vec<CallStep>,
    /// By step and owner.
    step_indices: FxHashMap<(CallStep, Option<usize>), usize>,
    /// By step. Each call into an OpenMP runtime *owns* its own copies of the steps within that, or else
    /// a region within another would look like a recursion. Other steps own themselves.
    owners: Vec<Option<usize>>,
    /// By site: whether it is in an OpenMP runtime.
    in_runtime: Vec<bool>,
    /// By step: a union-find forest of the steps that are known to lie on a cycle together.
    groups: Vec<usize>,
}

impl Tree {
    pub fn new(in_runtime: Vec<bool>) -> Self {
        let (moves, steps, step_indices, owners, groups) = Default::default();
        Self { nodes: vec![None], moves, steps, step_indices, owners, in_runtime, groups }
    }

    pub fn is_too_large(&self) -> bool {
        self.moves.len() > MAX_CONTEXTS
    }

    /// The context that a step leads to.
    pub fn enter(&mut self, from: ContextKey, step: CallStep) -> ContextKey {
        let is_owned = matches!(step, CallStep::Call(site) | CallStep::TailCall(site) if self.in_runtime.get(site.index()) == Some(&true));
        let owner =
            self.links(from).next().filter(|_| is_owned).and_then(|link| self.owners[link.1]);
        let index = *self.step_indices.entry((step, owner)).or_insert_with(|| {
            self.owners.push(if is_owned { owner } else { Some(self.steps.len()) });
            self.groups.push(self.steps.len());
            self.steps.push(step);
            self.steps.len() - 1
        });
        if let Some(&known) = self.moves.get(&(from, index)) {
            return known;
        }
        let parent = match step {
            CallStep::Signal(_) => self.without_nested_handler(from),
            _ => self.without_cycle(from, index),
        };
        let key = self.moves.get(&(parent, index)).copied().unwrap_or_else(|| {
            self.nodes.push(Some((parent, index)));
            ContextKey(self.nodes.len() as u32 - 1)
        });
        self.moves.extend([((parent, index), key), ((from, index), key)]);
        key
    }

    /// The context at the end of a path from the root.
    pub fn follow(&mut self, path: &[CallStep]) -> ContextKey {
        path.iter().fold(ContextKey::ROOT, |from, &step| self.enter(from, step))
    }

    /// The links from a context up to the root.
    pub fn links(&self, key: ContextKey) -> impl Iterator<Item = Link> {
        std::iter::successors(self.nodes[key.index()], |link| self.nodes[link.0.index()])
    }

    /// Every step that was taken, with the context that it was taken from.
    pub fn moves(&self) -> impl Iterator<Item = Link> {
        self.moves.keys().copied()
    }

    /// The steps from the root to a context.
    pub fn path(&self, key: ContextKey) -> Vec<CallStep> {
        let mut steps: Vec<_> = self.links(key).map(|(_, step)| self.steps[step]).collect();
        steps.reverse();
        steps
    }

    /// Every key.
    pub fn keys(&self) -> impl Iterator<Item = ContextKey> + use<> {
        (0..self.nodes.len() as u32).map(ContextKey)
    }

    /// The pairs of steps of which the second followed the first. A signal is nobody's doing, so it
    /// follows none.
    pub fn call_graph(&self) -> impl Iterator<Item = (usize, usize)> {
        let calls = self.moves.keys().filter(|(_, step)| !self.is_signal(*step));
        calls.filter_map(|&(from, step)| Some((self.links(from).next()?.1, step)))
    }

    fn is_signal(&self, step: usize) -> bool {
        matches!(self.steps[step], CallStep::Signal(_))
    }

    /// A path keeps only its outermost and innermost handlers.
    fn without_nested_handler(&self, key: ContextKey) -> ContextKey {
        let mut handlers = self.links(key).filter(|link| self.is_signal(link.1));
        handlers.next().filter(|_| handlers.next().is_some()).map_or(key, |inner| inner.0)
    }

    /// Drops the end of a path that `step` closes a cycle with.
    fn without_cycle(&mut self, key: ContextKey, step: usize) -> ContextKey {
        let links: Vec<_> = self.links(key).take_while(|link| !self.is_signal(link.1)).collect();
        let group = self.group(step);
        let Some(outermost) = links.iter().rposition(|link| self.group(link.1) == group) else {
            return key;
        };
        for link in &links[..outermost] {
            let other = self.group(link.1);
            self.groups[other] = group;
        }
        links[outermost].0
    }

    fn group(&mut self, mut step: usize) -> usize {
        while self.groups[step] != step {
            self.groups[step] = self.groups[self.groups[step]];
            step = self.groups[step];
        }
        step
    }
}
