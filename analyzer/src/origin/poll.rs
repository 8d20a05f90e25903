//! Counts the tags of the executions in which a queried operand holds its value.

use rustc_hash::FxHashMap;

use super::{Query, Value, registers::Holder, shuffles::float, tags::Tag, votes::Lane};

/// By default it counts nothing.
#[derive(Default)]
pub struct Poll {
    tolerance: f64,
    /// By query: whether its votes are counted.
    is_asked: Vec<bool>,
    lanes: FxHashMap<Lane, u64>,
}

impl Poll {
    pub fn new(is_asked: &[bool], abs_tolerance: f64) -> Self {
        let tolerance = abs_tolerance.next_down().max(0.0);
        Self { tolerance, is_asked: is_asked.to_vec(), lanes: FxHashMap::default() }
    }

    /// Whether it counts the votes of the query with an index.
    #[inline]
    pub fn asks(&self, index: usize) -> bool {
        self.is_asked.get(index) == Some(&true)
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
    pub fn vote(&mut self, index: usize, query: &Query, tags: &[Tag], holder: Holder) {
        for &tag in tags.iter().step_by(query.lane_bytes).take(query.lanes) {
            *self.lanes.entry(Lane { query: index, tag, holder }).or_default() += 1;
        }
    }

    /// How often each lane was seen.
    pub fn into_lanes(self) -> FxHashMap<Lane, u64> {
        self.lanes
    }
}
