//! Counts the votes for each query, and says when there are enough.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::{
    Origin, Query, Value,
    holders::Sighting,
    shuffles::float,
    tags::{Maker, Tag, Tags},
};
use crate::subject::Subject;

/// Within this many instructions, the replay goes on while any trivial execution is left.
const SHORT_RUN: u64 = 1 << 22;
/// Later, a query has enough with this many executions.
const QUORUM: u64 = 1 << 10;
/// A query that does not matter gives up after this many instructions.
const PATIENCE: u64 = 1 << 24;

pub struct Poll<'a> {
    pub queries: &'a [Query],
    /// Those whose objects are yet to be found.
    pub sightings: Vec<Sighting>,
    tolerance: f64,
    /// By query: the executions that voted, and the lanes that had each tag.
    votes: Vec<(u64, FxHashMap<Tag, u64>)>,
}

impl<'a> Poll<'a> {
    pub fn new(subject: &Subject, queries: &'a [Query]) -> Self {
        let tolerance = subject.options.abs_tolerance.next_down().max(0.0);
        Self {
            queries,
            sightings: Vec::new(),
            tolerance,
            votes: vec![<_>::default(); queries.len()],
        }
    }

    /// Whether an operand holds a query's value in all lanes.
    pub fn holds(&self, query: &Query, operand: &[u8]) -> bool {
        let holds = |lane: &[u8]| match query.value {
            Value::Float(number) => (float(lane) - number).abs() <= self.tolerance,
            Value::Integer { bits, mask } => {
                lane.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)) & mask == bits
            }
        };
        let lanes = operand.get(..query.lanes * query.lane_bytes);
        lanes.is_some_and(|lanes| lanes.chunks(query.lane_bytes).all(holds))
    }

    /// Counts an execution whose operand has these tags. A lane's lowest byte speaks for it.
    pub fn vote(&mut self, index: usize, tags: &[Tag]) {
        let (query, (executions, votes)) = (&self.queries[index], &mut self.votes[index]);
        *executions += 1;
        for &tag in tags.iter().step_by(query.lane_bytes).take(query.lanes) {
            *votes.entry(tag).or_default() += 1;
        }
    }

    /// How many executions have voted for a query.
    pub fn executions(&self, index: usize) -> u64 {
        self.votes[index].0
    }

    /// Whether the replay can end after so many instructions.
    pub fn is_closed(&self, instructions: u64) -> bool {
        let is_late = instructions > PATIENCE;
        self.queries.iter().zip(&self.votes).all(|(query, &(executions, _))| {
            let has_enough = executions >= QUORUM || is_late && !query.matters;
            executions >= query.held || instructions > SHORT_RUN && has_enough
        })
    }

    pub fn winners(&self, tags: &Tags) -> Vec<Option<Origin>> {
        let winner = |(_, votes): &(u64, FxHashMap<Tag, u64>)| {
            let (&tag, &count) = votes.iter().max_by_key(|&(tag, count)| (count, Reverse(tag)))?;
            let Maker { kind, site, name } = tags.maker(tag);
            let share = count as f64 / votes.values().sum::<u64>() as f64;
            Some(Origin { kind, site, name, share, object: None })
        };
        self.votes.iter().map(winner).collect()
    }
}
