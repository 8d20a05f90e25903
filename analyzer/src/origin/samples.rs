//! Polls parts of the run side by side, and weighs their votes by what each part stands for.

use std::{ops::Range, sync::Arc};

use super::{
    history::History,
    plan::Plans,
    poll::Poll,
    snapshots::{Moment, Snapshot, Tagging},
    tagger::Mode,
    votes::Votes,
};
use crate::{engine::Crew, events::SourceError};

/// The weight of a vote that stands for no other.
pub const UNIT: u64 = 256;

/// A sample after the first is at most this part of all that may be sampled. Where there are fewer,
/// longer ones would only see more of the same loops, and hold up the search.
const LEAST_PARTS: u64 = 16;

/// Which executions vote.
#[derive(Clone, Copy, PartialEq)]
pub enum Coverage {
    /// Those in a sample after each stop.
    Stops,
    /// Those in a sample of each epoch.
    Epochs,
    Whole,
}

/// What the tagging from one cut has found.
struct Sample {
    start: Moment,
    /// The instructions that voted.
    polled: Range<u64>,
    votes: Votes,
}

/// The votes of the queries that are asked, with the moment at which the open ones are.
pub fn poll<'a>(
    history: &History<'a>,
    plans: &Arc<Plans<'a>>,
    coverage: Coverage,
    is_asked: &[bool],
    crew: &mut Crew,
) -> Result<Vec<(Moment, Votes)>, SourceError> {
    let slices = match coverage {
        Coverage::Stops => Vec::from_iter(history.stops()),
        Coverage::Epochs | Coverage::Whole => Vec::from_iter(history.epochs()),
    };
    let length = history.scale.sampled / slices.len() as u64;
    let tolerance = history.stage.subject().options.abs_tolerance;
    let take_sample = |snapshot: &Snapshot<'a>| {
        let start = Moment::cut(snapshot.slice);
        let next = slices.get(slices.partition_point(|&slice| slice <= start.slice));
        let end = Moment::cut(next.copied().unwrap_or(history.slices()));
        let all = history.position(start)..history.position(end);
        let length = length.min((all.end - all.start) / 2);
        let later = length.min(history.scale.sampled / LEAST_PARTS);
        let planned = match coverage {
            Coverage::Whole => all.start..u64::MAX,
            _ if start.slice == 0 => 0..2 * length,
            _ => all.start + later..all.start + 2 * later,
        };
        let advance = |tagging: &mut Tagging, position| {
            while history.position(tagging.now) < position && tagging.next(end)?.is_some() {}
            Ok::<_, SourceError>(history.position(tagging.now))
        };
        let mut tagging = snapshot.resume(Mode::Tag(plans.clone()));
        let first = advance(&mut tagging, planned.start)?;
        tagging.tagger.open_poll(Poll::new(is_asked, tolerance));
        let polled = first..advance(&mut tagging, planned.end)?;
        let mut votes = tagging.tagger.close_poll();
        votes.thin_out();
        Ok(Sample { start, polled, votes })
    };
    let stretches = slices.chunk_by(|&a, &b| history.stretch(a) == history.stretch(b));
    let found = crew.map("origin_poll", stretches, |slices| history.visit(slices, take_sample));
    crew.next("origin_join", [], || {
        let found = found.into_iter().collect::<Result<Vec<_>, _>>()?;
        Ok(weigh(found.into_iter().flatten().collect(), history.instructions()))
    })
}

/// Two samples share the instructions between them. But start-up is like nothing else, so the first
/// stands only for itself.
fn weigh(mut samples: Vec<Sample>, instructions: u64) -> Vec<(Moment, Votes)> {
    samples.retain(|sample| !sample.polled.is_empty() || !sample.votes.is_empty());
    let between = |(index, [a, b]): (usize, &[Sample; 2])| match index {
        0 => a.polled.end,
        _ => a.polled.end.midpoint(b.polled.start),
    };
    let inner = samples.array_windows().enumerate().map(between);
    let bounds = Vec::from_iter([0].into_iter().chain(inner).chain([instructions]));
    let weigh = |(Sample { start, polled, mut votes }, &[first, end]): (Sample, &[u64; 2])| {
        let own = polled.end.saturating_sub(polled.start).max(1);
        votes.multiply(UNIT * end.saturating_sub(first).max(own) / own);
        (start, votes)
    };
    samples.into_iter().zip(bounds.array_windows()).map(weigh).collect()
}
