//! The contexts that have keys.
//!
//! Recursion is folded here as far as it has been seen, which only keeps the tree small. The numbering
//! folds every cycle of the whole run, so what was seen first leaves no mark on the results.

use rewake_formats::trace::{ModuleId, SiteId};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::events::{ContextKey, PointKey};

/// With more than these, the tables would not fit in memory.
const MAX_CONTEXTS: usize = 1 << 23;

/// One step of a call path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Step {
    Call(SiteId),
    TailCall(SiteId),
    /// A call from before a window, in code that the trace lacks. It has the last byte of the call.
    Unrecorded(Option<ModuleId>, u64),
    Signal(u8),
}

/// A context's parent, and the index in [`Tree::steps`] of the step from there.
pub type Link = (ContextKey, usize);

struct Node {
    /// None for the root, and for an unknown base.
    link: Option<Link>,
    /// The same context as a path from the root, once that is known.
    settled: Option<ContextKey>,
}

pub struct Tree {
    /// By key. A parent comes before its children.
    nodes: Vec<Node>,
    /// Where each step from each context leads. With recursion, that need not be a child.
    moves: FxHashMap<Link, ContextKey>,
    pub steps: Vec<Step>,
    /// By step and owner.
    step_indices: FxHashMap<(Step, Option<usize>), usize>,
    /// By step. Each call into an OpenMP runtime *owns* its own copies of the steps within that, or else
    /// a region within another would look like a recursion. Other steps own themselves.
    owners: Vec<Option<usize>>,
    /// By site: whether it is in an OpenMP runtime.
    in_runtime: Vec<bool>,
    /// By step: a union-find forest of the steps that are known to lie on a cycle together.
    groups: Vec<usize>,
    /// By point key. The root's come first, by site.
    pub points: Vec<(ContextKey, SiteId)>,
    point_keys: FxHashMap<(ContextKey, SiteId), PointKey>,
    /// How many keys there were when it was last tidied.
    tidied: usize,
}

impl Tree {
    pub fn new(in_runtime: Vec<bool>) -> Self {
        let (moves, steps, step_indices, owners, groups, point_keys) = Default::default();
        let nodes = vec![Node { link: None, settled: Some(ContextKey::ROOT) }];
        let points =
            (0..in_runtime.len() as u32).map(|site| (ContextKey::ROOT, SiteId(site))).collect();
        Self {
            nodes,
            moves,
            steps,
            step_indices,
            owners,
            in_runtime,
            groups,
            points,
            point_keys,
            tidied: 1,
        }
    }

    pub fn is_too_large(&self) -> bool {
        self.moves.len() > MAX_CONTEXTS || self.points.len() > PointKey::LIMIT as usize
    }

    /// A key for a context that [`settle`](Self::settle) will tell.
    pub fn unknown(&mut self) -> ContextKey {
        self.add(Node { link: None, settled: None })
    }

    /// Says which settled context an unknown one is.
    pub fn settle(&mut self, unknown: ContextKey, context: ContextKey) {
        self.nodes[unknown.index()].settled = Some(context);
    }

    /// The key of the same context as a path from the root. Its base must be settled.
    pub fn settled(&mut self, mut key: ContextKey) -> ContextKey {
        let mut open = Vec::new();
        let mut settled = loop {
            match self.nodes[key.index()] {
                Node { settled: Some(settled), .. } => break settled,
                Node { link, .. } => {
                    let (parent, step) =
                        link.expect("a segment is joined before its keys are read");
                    open.push((std::mem::replace(&mut key, parent), step));
                }
            }
        };
        for (key, step) in open.into_iter().rev() {
            settled = self.enter(settled, self.steps[step]);
            self.settle(key, settled);
        }
        settled
    }

    /// Once the tree has grown enough to be worth it, forgets the steps from the keys of joined
    /// segments, and returns what can replace each key.
    pub fn tidy(&mut self) -> Option<Vec<ContextKey>> {
        if self.nodes.len() - self.tidied <= self.moves.len() / 2 {
            return None;
        }
        let keys = self.keys();
        let replacement = |key: ContextKey| match self.nodes[key.index()] {
            Node { link: Some((parent, _)), .. }
                if self.nodes[parent.index()].settled.is_some() =>
            {
                self.settled(key)
            }
            Node { settled, .. } => settled.unwrap_or(key),
        };
        let replacements: Vec<_> = keys.map(replacement).collect();
        let is_stale = |&(from, _): &Link, _: &mut _| {
            replacements.get(from.index()).is_some_and(|&new| new != from)
        };
        for ((from, step), _) in Vec::from_iter(self.moves.extract_if(is_stale)) {
            // The call graph must keep the edge.
            self.enter(replacements[from.index()], self.steps[step]);
        }
        self.tidied = self.nodes.len();
        Some(replacements)
    }

    /// The context that a step leads to.
    pub fn enter(&mut self, from: ContextKey, step: Step) -> ContextKey {
        let is_owned = matches!(step, Step::Call(site) | Step::TailCall(site) if self.in_runtime.get(site.index()) == Some(&true));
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
            Step::Signal(_) => self.without_nested_handler(from),
            _ => self.without_cycle(from, index),
        };
        let key = self.moves.get(&(parent, index)).copied().unwrap_or_else(|| {
            let is_settled = self.nodes[parent.index()].settled == Some(parent);
            let settled = is_settled.then_some(ContextKey(self.nodes.len() as u32));
            self.add(Node { link: Some((parent, index)), settled })
        });
        self.moves.extend([((parent, index), key), ((from, index), key)]);
        key
    }

    /// The context at the end of a path from the root.
    pub fn follow(&mut self, path: &[Step]) -> ContextKey {
        path.iter().fold(ContextKey::ROOT, |from, &step| self.enter(from, step))
    }

    pub fn point(&mut self, context: ContextKey, site: SiteId) -> PointKey {
        if context == ContextKey::ROOT {
            return PointKey(site.0);
        }
        *self.point_keys.entry((context, site)).or_insert_with(|| {
            self.points.push((context, site));
            PointKey(self.points.len() as u32 - 1)
        })
    }

    /// The links from a context up to its root or base.
    pub fn links(&self, key: ContextKey) -> impl Iterator<Item = Link> {
        std::iter::successors(self.nodes[key.index()].link, |link| self.nodes[link.0.index()].link)
    }

    /// Every step that was taken, with the context that it was taken from.
    pub fn moves(&self) -> impl Iterator<Item = Link> {
        self.moves.keys().copied()
    }

    /// The steps from a context up to the root, or to a base that is still unknown.
    pub fn known_path(&self, mut key: ContextKey) -> Vec<Step> {
        let mut steps = Vec::new();
        loop {
            key = self.nodes[key.index()].settled.unwrap_or(key);
            let Some((parent, step)) = self.nodes[key.index()].link else { return steps };
            steps.push(self.steps[step]);
            key = parent;
        }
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

    fn add(&mut self, node: Node) -> ContextKey {
        self.nodes.push(node);
        ContextKey(self.nodes.len() as u32 - 1)
    }

    fn is_signal(&self, step: usize) -> bool {
        matches!(self.steps[step], Step::Signal(_))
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
