//! Keeps the piece of dataflow graph around each root, so that a report can draw it.

use std::{cmp::Reverse, collections::BTreeMap};

use rewake_formats::{
    tables::{TableError, TrivialityGraphRow},
    trace::SiteId,
};

use super::{Triviality, findings::Cause};
use crate::{
    analyses::Output,
    dataflow::{Graph, Locations, Reason},
};

/// This many causes get a graph: those with the largest expected benefit.
const TOP: usize = 1000;

/// For each cause, the graph of the block and set that it most often was a root in.
#[derive(Default)]
pub struct Graphs(BTreeMap<Cause, (u64, Vec<Node>)>);

/// An instruction that is dead, or next to one that is.
struct Node {
    site: SiteId,
    /// None if it is live.
    reason: Option<Reason>,
    /// The nodes whose results it reads, each with whether that is the root's tested operand.
    inputs: Vec<(SiteId, bool)>,
}

/// One root in one block.
pub struct Marked<'a> {
    pub sites: &'a [SiteId],
    pub graph: &'a Graph,
    pub root: usize,
    /// The root's operands that its condition is about.
    pub tested: Locations,
    pub dead: &'a [(usize, Reason)],
}

impl Graphs {
    /// Keeps the graph if no other of its cause has occurred as many `times`.
    pub fn offer(&mut self, cause: Cause, times: u64, marked: &Marked) {
        if self.0.get(&cause).is_none_or(|(most, _)| times > *most) {
            self.0.insert(cause, (times, marked.nodes()));
        }
    }

    /// `benefits` has each cause's expected benefit.
    pub fn write(
        &self,
        analysis: &Triviality,
        mut benefits: Vec<(Cause, u64)>,
        output: &mut Output,
    ) -> Result<(), TableError> {
        benefits.sort_by_key(|&(_, benefit)| Reverse(benefit));
        let top = benefits.iter().filter_map(|(cause, _)| self.0.get_key_value(cause)).take(TOP);
        let columns = output.site_columns();
        let mut rows = Vec::new();
        for (cause, (_, nodes)) in top {
            let (_, condition) = analysis.rule(cause.site, None).describe(cause.number.into());
            for node in nodes {
                let role = match node.reason {
                    Some(Reason::Root) => "root",
                    Some(Reason::Chain) => "chain",
                    Some(Reason::Steps) => "slice",
                    None => "live",
                };
                let row = TrivialityGraphRow {
                    root_site_id: cause.site.0.into(),
                    condition: condition.clone(),
                    site: columns(node.site),
                    role: role.into(),
                    cost: analysis.costs[node.site.index()] as i64,
                    input_site_id: None,
                    tested: false,
                };
                rows.extend(node.inputs.iter().map(|&(input, tested)| TrivialityGraphRow {
                    input_site_id: Some(input.0.into()),
                    tested,
                    ..row.clone()
                }));
                rows.extend(node.inputs.is_empty().then_some(row));
            }
        }
        output.tables.write(rows)
    }
}

impl Marked<'_> {
    /// The root and its dead nodes, those that feed them and those that they feed, in order.
    fn nodes(&self) -> Vec<Node> {
        let mut reasons = BTreeMap::from_iter(self.dead.iter().copied());
        reasons.entry(self.root).or_insert(Reason::Root);
        let mut inputs = BTreeMap::from_iter(reasons.keys().map(|&node| (node, BTreeMap::new())));
        for node in 0..self.sites.len() {
            for (input, operand) in self.graph.inputs(node) {
                if reasons.contains_key(&node) || reasons.contains_key(&input) {
                    inputs.entry(input).or_default();
                    let tested = inputs.entry(node).or_default().entry(input).or_insert(false);
                    *tested |= node == self.root && operand.overlaps(self.tested);
                }
            }
        }
        let node = |(node, inputs): (usize, BTreeMap<usize, bool>)| Node {
            site: self.sites[node],
            reason: reasons.get(&node).copied(),
            inputs: inputs.into_iter().map(|(input, tested)| (self.sites[input], tested)).collect(),
        };
        inputs.into_iter().map(node).collect()
    }
}
