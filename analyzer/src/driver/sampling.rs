//! Estimates from samples of each phase.
//!
//! The scout skims most intervals, without their accesses. Those just before a *sample* warm the
//! analyses' state up, and what is found in the sample counts once for each interval that it stands
//! for. State is kept across what is skimmed, where it is stale but better than none.

use std::ops::Range;

use crate::{
    analyses::{Clusters, Timeline},
    engine::MOST_LENGTH,
    events::Role,
};

/// Warm-ups are as long as they can be with one in this many intervals analyzed.
const BUDGET: usize = 10;
/// Phases get further samples while each can have this many intervals, with its warm-up.
const SAMPLE_COST: usize = 4;

/// What each interval is for.
pub struct Sampling {
    timeline: Timeline,
    roles: Vec<Role>,
}

impl Sampling {
    pub fn new(timeline: Timeline, clusters: &Clusters) -> Self {
        let count = timeline.len();
        let samples = clusters.samples(count / BUDGET / SAMPLE_COST);
        let with_warm_up = |length: usize| {
            let mut roles = vec![Role::Skimmed; count];
            for &(interval, _) in &samples {
                roles[interval.saturating_sub(length)..interval].fill(Role::WarmUp);
            }
            for &(interval, size) in &samples {
                roles[interval] = Role::StandsFor(size as u64);
            }
            roles
        };
        let fits = |roles: &Vec<Role>| analyzed(roles).count() <= count / BUDGET;
        let longest = (1..count / BUDGET).map(with_warm_up).take_while(fits).last();
        Self { timeline, roles: longest.unwrap_or_else(|| with_warm_up(1)) }
    }

    /// How many instructions are analyzed, warm-ups included.
    pub fn instructions(&self) -> u64 {
        let ranges = analyzed(&self.roles).map(|interval| self.timeline.range(interval));
        ranges.map(|Range { start, end }| end - start).sum()
    }

    /// Where each slice ends among all instructions, and what it is for.
    pub fn slices(&self) -> Vec<(u64, Role)> {
        let mut slices = Vec::new();
        let mut first = 0;
        for alike in self.roles.chunk_by(|a, b| a == b) {
            let start = self.timeline.range(first).start;
            first += alike.len();
            let end = self.timeline.range(first - 1).end;
            let inner = (start..end).step_by(MOST_LENGTH as usize).skip(1);
            slices.extend(inner.chain([end]).map(|end| (end, alike[0])));
        }
        slices
    }
}

fn analyzed(roles: &[Role]) -> impl Iterator<Item = usize> {
    (0..roles.len()).filter(|&interval| roles[interval] != Role::Skimmed)
}
