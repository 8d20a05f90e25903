//! Follows open votes back through the run, stretch by stretch, until all are settled.
//!
//! What a stretch does to tags does not depend on the votes. So several are tagged at once, before it
//! is sure that votes will reach them. That changes the time taken, and never the answer.

use std::{ops::Bound::Excluded, sync::Arc};

use super::{
    history::History,
    plan::Plans,
    snapshots::Moment,
    tagger::{Mode, Tagger},
    votes::{Pending, Votes},
};
use crate::{engine::Crew, events::SourceError};

/// Settles the pending votes.
pub fn sweep<'a>(
    history: &History<'a>,
    plans: &Arc<Plans<'a>>,
    mut pending: Pending,
    crew: &mut Crew,
) -> Result<Votes, SourceError> {
    let start_of = |stretch: usize| Moment::cut(history.snapshots[stretch].slice);
    let mut settled = Votes::default();
    // Whether votes have come through a stretch, and so may well go far.
    let mut goes_far = false;
    while let Some(latest) = pending.keys().last().and_then(|last| last.slice_before()) {
        let latest = history.stretch(latest);
        let has_votes = |stretch| {
            pending.range(start_of(stretch).after(1)..=history.end_of(stretch)).next().is_some()
        };
        let stretches = (0..=latest).rev().take_while(|&stretch| goes_far || has_votes(stretch));
        let stretches = Vec::from_iter(stretches.take(crew.size));
        let replays = crew.map("origin_back", stretches.iter().copied(), |stretch| {
            replay(history, plans, stretch, &pending, stretch < latest)
        });
        crew.next("origin_join", [], || {
            for (stretch, replayed) in stretches.into_iter().zip(replays) {
                let (mut votes, mut tagger) = replayed?;
                if let Some(ballots) = pending.get(&history.end_of(stretch)) {
                    tagger.follow(ballots, &mut votes);
                }
                pending.split_off(&start_of(stretch).after(1));
                goes_far = !votes.open.is_empty();
                for (ballot, weight) in votes.open.drain() {
                    let ballots = pending.entry(start_of(stretch)).or_default();
                    *ballots.entry(ballot).or_default() += weight;
                }
                settled.add(votes);
            }
            Ok::<_, SourceError>(())
        })?;
    }
    Ok(settled)
}

/// What becomes of the votes within a stretch. The tagger goes on to its end if there are votes there,
/// or if some are `expected`.
fn replay<'a>(
    history: &History<'a>,
    plans: &Arc<Plans<'a>>,
    stretch: usize,
    pending: &Pending,
    expected: bool,
) -> Result<(Votes, Tagger<'a>), SourceError> {
    let mut tagging = history.snapshots[stretch].resume(Mode::Tag(plans.clone()));
    let end = history.end_of(stretch);
    let mut votes = Votes::default();
    for (&moment, ballots) in pending.range((Excluded(tagging.now), Excluded(end))) {
        tagging.run_to(moment)?;
        tagging.tagger.follow(ballots, &mut votes);
    }
    if expected || pending.contains_key(&end) {
        tagging.run_to(end)?;
    }
    Ok((votes, tagging.tagger))
}
