//! Follows open votes back through the run, stretch by stretch, until all are settled.
//!
//! What a stretch does to tags does not depend on the votes. So several are replayed at once, before
//! it is sure that votes will reach them. That changes the time taken, and never the answer.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    glance::Watched,
    plan::Plans,
    poll::Poll,
    snapshots::Kept,
    tagger::Tagger,
    votes::{Ballots, Votes},
};
use crate::{engine::Crew, engine::TaskId, events::SourceError};

/// Once votes have moved so many times to places that were not watched, every stretch is tagged.
const MOST_SURPRISES: usize = 4;

/// Open votes, by the slice at whose start they are.
pub type Pending = BTreeMap<usize, Ballots>;

/// What the replay of a stretch has found.
struct Replayed<'a> {
    /// What has become of the votes at the cuts within it.
    inner: Votes,
    end: End<'a>,
}

/// What is known of the tags at the end of a stretch.
enum End<'a> {
    NotReached,
    /// These places are as they were at its start.
    Untouched(Arc<Watched>),
    Tagged(Box<Tagger<'a>>),
}

pub struct Sweep<'s, 'a> {
    pub plans: &'a Plans<'a>,
    pub kept: &'s Kept<'a>,
    /// One that counts nothing.
    pub poll: &'s Poll<'a>,
    /// How many the run has.
    pub slices: usize,
}

impl<'a> Sweep<'_, 'a> {
    /// Settles the pending votes, and adds them to `votes`.
    pub fn run(
        &self,
        mut pending: Pending,
        votes: &mut Votes,
        crew: &mut Crew,
    ) -> Result<(), SourceError> {
        pending.retain(|_, ballots| !ballots.is_empty());
        let mut ready = BTreeMap::<usize, (TaskId, Replayed)>::new();
        let mut surprises = 0;
        // Whether the latest votes have come through a stretch, and so may well go far.
        let mut goes_far = false;
        // The task that showed what must be replayed.
        let mut cause = crew.last;
        while let Some(stretch) = pending.keys().last().and_then(|&last| self.kept.before(last)) {
            let slices = self.kept.slices(stretch, self.slices);
            let Some((task, replayed)) = ready.remove(&stretch) else {
                ready.split_off(&stretch);
                let stretches = (0..=stretch).rev().filter(|other| !ready.contains_key(other));
                let stretches = stretches.filter(|&it| goes_far || self.has_votes(it, &pending));
                let spare =
                    if goes_far { crew.size } else { crew.size.saturating_sub(ready.len()) };
                let stretches = Vec::from_iter(stretches.take(spare.max(1)));
                let watched = (surprises < MOST_SURPRISES)
                    .then(|| crew.next("origin_join", [], || self.watch(&stretches, &pending)));
                let items = stretches.iter().map(|&stretch| (cause, stretch)).collect();
                let replay = |stretch| self.replay(stretch, &pending, goes_far, watched.as_ref());
                let results = crew.each("origin_back", items, replay);
                for (stretch, (task, replayed)) in stretches.into_iter().zip(results) {
                    ready.insert(stretch, (task, replayed?));
                }
                continue;
            };
            let at_end = pending.get(&slices.end);
            let Some(mut found) = crew.next("origin_join", [task], || replayed.follow(at_end))
            else {
                ready.retain(|_, (_, other)| matches!(other.end, End::Tagged(_)));
                surprises += 1;
                cause = crew.last;
                continue;
            };
            crew.next("origin_join", [], || {
                pending.split_off(&(slices.start + 1));
                goes_far = !found.open.is_empty();
                for (ballot, weight) in found.open.drain() {
                    *pending.entry(slices.start).or_default().entry(ballot).or_default() += weight;
                }
                votes.add(found, 1);
            });
        }
        crew.next("origin_join", ready.values().map(|(task, _)| *task).collect::<Vec<_>>(), || {
            drop(ready);
        });
        Ok(())
    }

    fn has_votes(&self, stretch: usize, pending: &Pending) -> bool {
        let slices = self.kept.slices(stretch, self.slices);
        pending.range(slices.start + 1..=slices.end).next().is_some()
    }

    /// The places of the votes that may reach some stretches, which are in falling order.
    fn watch(&self, stretches: &[usize], pending: &Pending) -> Arc<Watched> {
        let first = stretches.last().map_or(0, |&first| self.kept.snapshots[first].slice);
        let ballots = pending.range(first + 1..).flat_map(|(_, ballots)| ballots.keys());
        Arc::new(Watched::new(ballots.map(|ballot| ballot.place)))
    }

    /// It stops at the last cut that has votes, unless more are `expected` at the end.
    fn replay(
        &self,
        stretch: usize,
        pending: &Pending,
        expected: bool,
        watched: Option<&Arc<Watched>>,
    ) -> Result<Replayed<'a>, SourceError> {
        let snapshot = &self.kept.snapshots[stretch];
        let slices = self.kept.slices(stretch, self.slices);
        let within = pending.range(slices.start + 1..slices.end);
        let reaches_end = expected || pending.contains_key(&slices.end);
        let last = within.clone().next_back().filter(|_| !reaches_end);
        let last = last.map_or(slices.end, |(&slice, _)| slice);
        let mut inner = Votes::default();
        if let Some(watched) = watched
            && !snapshot.may_write(last, watched, self.plans)?
        {
            for (&ballot, &weight) in within.flat_map(|(_, ballots)| ballots) {
                inner.keep_open(ballot, weight);
            }
            let end = if reaches_end { End::Untouched(watched.clone()) } else { End::NotReached };
            return Ok(Replayed { inner, end });
        }
        let mut tagging = snapshot.resume(self.poll.clone());
        for (&slice, ballots) in within {
            tagging.run_to(slice)?;
            tagging.tagger.follow(ballots, &mut inner);
        }
        tagging.run_to(last)?;
        let end = if reaches_end { End::Tagged(tagging.tagger.into()) } else { End::NotReached };
        Ok(Replayed { inner, end })
    }
}

impl Replayed<'_> {
    /// What becomes of all its votes, given those at its end; none if it must be replayed again.
    fn follow(self, at_end: Option<&Ballots>) -> Option<Votes> {
        let Self { mut inner, end } = self;
        match (at_end, end) {
            (None, _) => {}
            (Some(ballots), End::Tagged(mut tagger)) => tagger.follow(ballots, &mut inner),
            (Some(ballots), End::Untouched(watched))
                if ballots.keys().all(|ballot| watched.covers(ballot.place)) =>
            {
                ballots.iter().for_each(|(&ballot, &weight)| inner.keep_open(ballot, weight));
            }
            _ => return None,
        }
        Some(inner)
    }
}
