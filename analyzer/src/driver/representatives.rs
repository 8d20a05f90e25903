//! Chooses samples from each phase, for a tenth of the run.

use super::sampling::Sampling;
use crate::{
    analyses::{Clusters, Timeline},
    engine::MOST_LENGTH,
    estimates::Choice,
    events::Role,
};

/// Warm-ups are as long as they can be with one in this many intervals analyzed.
const ANALYZED_PART: usize = 10;
/// Phases get further samples while each can have this many intervals, with its warm-up.
const SAMPLE_COST: usize = 4;

pub fn sampling<'s>(timeline: &Timeline, clusters: &Clusters) -> Sampling<'s> {
    let mut ends = Vec::new();
    let mut choices = Vec::new();
    let mut first = 0;
    for alike in roles(clusters).chunk_by(|a, b| a == b && a.weight() == 0) {
        let choice = Choice { phase: clusters.phases[first], ..alike[0].into() };
        let start = timeline.range(first).start;
        first += alike.len();
        let end = timeline.range(first - 1).end;
        let inner = (start..end).step_by(MOST_LENGTH as usize).skip(1);
        for (index, end) in inner.chain([end]).enumerate() {
            ends.push(end);
            choices.push(Choice { goes_on: index > 0, ..choice });
        }
    }
    let mut choices = choices.into_iter();
    Sampling::new(ends, Box::new(move |_, _| choices.next().expect("each slice has a choice")))
}

/// What each interval is for.
fn roles(clusters: &Clusters) -> Vec<Role> {
    let count = clusters.phases.len();
    let allowed = count / ANALYZED_PART;
    let samples = clusters.samples(allowed / SAMPLE_COST);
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
    let analyzed = |roles: &[Role]| roles.iter().filter(|&&role| role != Role::Skimmed).count();
    let longest = (1..allowed).map(with_warm_up).take_while(|roles| analyzed(roles) <= allowed);
    longest.last().unwrap_or_else(|| with_warm_up(1))
}
