//! Sums each kind of waste along its call paths, for the flame graphs.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
};

use rewake_formats::tables::{SiteColumns, Text, metric};
use serde_json::{Value, json};

use crate::{
    callers::in_runtime,
    model::{Finding, Section},
    places::abbreviated,
    run::{Run, total},
};

/// A frame with less than one part in this many of its graph is left out.
const FINEST: u64 = 5000;
/// So is one that is deeper than this.
const MAX_DEPTH: usize = 100;

/// A graph for each section that found anything, and one of the instructions.
pub(super) fn all(run: &Run, sections: &[Section], listed: &[&Finding]) -> Value {
    let listed: HashSet<_> = listed.iter().map(|finding| &finding.id).collect();
    let mut graphs = Vec::new();
    for section in sections {
        let mut tree = Tree::new(run);
        for finding in &section.findings {
            let label = finding.site.map(|site| run.places.position(site));
            let Some(label) = label.or_else(|| finding.object.clone()) else { continue };
            let leaf = tree.leaf(label, listed.contains(&finding.id).then_some(&finding.id));
            for part in &finding.parts {
                let site = run.site(part.site_id).map(|row| &row.site);
                let function = tree.function(part.context_id, site);
                let node = tree.child(function, leaf);
                tree.add(node, part.amount);
            }
        }
        let waste = section.waste;
        graphs.extend(tree.finish(
            section.kind,
            section.title,
            waste.unit,
            (waste.whole, waste.of),
        ));
    }
    let mut tree = Tree::new(run);
    for row in run.sites().filter(|row| run.selects(&row.site)) {
        let node = tree.function(None, Some(&row.site));
        tree.add(node, row.executions);
    }
    let whole = (run.metric(metric::INSTRUCTIONS), "the instructions");
    graphs.extend(tree.finish("instructions", "Instructions", "instructions", whole));
    graphs.into()
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Frame<'r> {
    /// A function, or a module that names none.
    Named(&'r str),
    /// A finding, by its index in `leaves`.
    Leaf(usize),
}

struct Node<'r> {
    frame: Frame<'r>,
    parent: usize,
    amount: u64,
}

/// Node 0 is the root, and a parent comes before its children.
struct Tree<'r> {
    run: &'r Run<'r>,
    nodes: Vec<Node<'r>>,
    children: HashMap<(usize, Frame<'r>), usize>,
    /// The node of the last caller in each context.
    contexts: HashMap<i64, usize>,
    /// Each one's label, and the finding's id if the page lists it.
    leaves: Vec<(String, Option<&'r String>)>,
}

impl<'r> Tree<'r> {
    fn new(run: &'r Run) -> Self {
        let nodes = vec![Node { frame: Frame::Named("all"), parent: 0, amount: 0 }];
        Self { run, nodes, children: HashMap::new(), contexts: HashMap::new(), leaves: Vec::new() }
    }

    fn leaf(&mut self, label: String, id: Option<&'r String>) -> Frame<'r> {
        self.leaves.push((label, id));
        Frame::Leaf(self.leaves.len() - 1)
    }

    /// A frame that repeats its parent's is merged with it: recursion, or code without names.
    fn child(&mut self, parent: usize, frame: Frame<'r>) -> usize {
        if parent != 0 && self.nodes[parent].frame == frame {
            return parent;
        }
        *self.children.entry((parent, frame)).or_insert_with(|| {
            self.nodes.push(Node { frame, parent, amount: 0 });
            self.nodes.len() - 1
        })
    }

    /// The node of the function that holds a site. Without a context, it is under its module.
    fn function(&mut self, context: Option<i64>, site: Option<&'r SiteColumns>) -> usize {
        let mut node = context.map_or(0, |id| self.context(id));
        let Some(site) = site else { return node };
        let top = if context.is_none() { &site.module } else { &None };
        let outer = name(&site.outer_function, site);
        for name in top
            .as_deref()
            .into_iter()
            .chain([outer])
            .chain(site.function.as_deref().map(abbreviated))
        {
            node = self.child(node, Frame::Named(name));
        }
        node
    }

    fn context(&mut self, id: i64) -> usize {
        let mut node = 0;
        let mut new = Vec::new();
        for row in self.run.path(id) {
            match self.contexts.get(&row.context_id) {
                Some(&known) => {
                    node = known;
                    break;
                }
                None => new.push(row),
            }
        }
        for row in new.into_iter().rev() {
            if row.kind == "signal" {
                node = self.child(node, Frame::Named("(signal)"));
            } else if !in_runtime(&row.site) && (node != 0 || !starts_threads(&row.site)) {
                // Without the OpenMP runtime's frames, all threads of a region share one path.
                node = self.child(node, Frame::Named(name(&row.site.function, &row.site)));
            }
            self.contexts.insert(row.context_id, node);
        }
        node
    }

    fn add(&mut self, node: usize, amount: i64) {
        self.nodes[node].amount = self.nodes[node].amount.saturating_add(total([amount]));
    }

    /// The frames depth first, the largest first, each as depth, name, amount and finding.
    fn finish(mut self, kind: &str, title: &str, unit: &str, whole: (u64, &str)) -> Option<Value> {
        let mut children = vec![Vec::new(); self.nodes.len()];
        for index in (1..self.nodes.len()).rev() {
            let Node { parent, amount, .. } = self.nodes[index];
            self.nodes[parent].amount = self.nodes[parent].amount.saturating_add(amount);
            children[parent].push(index);
        }
        let least = (self.nodes[0].amount / FINEST).max(1);
        let mut frames = Vec::new();
        let mut pending = vec![(0, 0)];
        while let Some((index, depth)) = pending.pop() {
            let amount = self.nodes[index].amount;
            if amount >= least && depth <= MAX_DEPTH {
                let (name, id) = self.label(index);
                frames.push(json!([depth, name, amount, id]));
                children[index].sort_by_key(|&c| (self.nodes[c].amount, Reverse(self.label(c))));
                pending.extend(children[index].iter().map(|&child| (child, depth + 1)));
            }
        }
        (!frames.is_empty()).then(|| {
            json!({
                "kind": kind,
                "title": title,
                "unit": unit,
                "whole": whole.0,
                "of": whole.1,
                "has_paths": !self.contexts.is_empty(),
                "frames": frames,
            })
        })
    }

    fn label(&self, node: usize) -> (&str, Option<&String>) {
        match self.nodes[node].frame {
            Frame::Named(name) => (name, None),
            Frame::Leaf(index) => (&self.leaves[index].0, self.leaves[index].1),
        }
    }
}

fn name<'s>(function: &'s Option<Text>, site: &'s SiteColumns) -> &'s str {
    function.as_deref().map(abbreviated).or(site.module.as_deref()).unwrap_or("(generated code)")
}

/// Whether a call is one of those that every path starts with.
fn starts_threads(site: &SiteColumns) -> bool {
    site.module.as_deref() == Some("libc.so.6") || site.function.as_deref() == Some("_start")
}
