//! Scouts the run, polls its chosen slices, and decides which open votes to follow back.

use std::ops::Range;

use super::{
    Query,
    plan::Plans,
    poll::Poll,
    snapshots::{Kept, Snapshot, Tagging},
    stops::{Purpose, Scale, Stop},
    sweep::{Pending, Sweep},
    votes::{self, Ballot, Ballots, Tally, Voter, Votes},
};
use crate::{engine::Crew, events::SourceError};

/// A sample's open votes are dropped if it has so many times as many settled ones.
const NEGLIGIBLE: u64 = 128;
/// The delegates speak for the other samples if one maker has this share of their votes,
const UNANIMITY: f64 = 0.98;
/// and if each of their votes then stands for no more than this many others.
const MOST_REPRESENTED: u64 = 16;

pub struct Search<'a> {
    pub plans: &'a Plans<'a>,
    pub queries: &'a [Query],
    /// One that counts nothing.
    pub poll: Poll<'a>,
    pub scale: Scale,
    /// How many the run has.
    pub slices: usize,
}

/// What the polls have found.
#[derive(Default)]
struct Polled {
    /// It has only the settled ones.
    votes: Votes,
    /// The open votes that are followed back in any case, and those of the other samples.
    first: Pending,
    second: Pending,
}

impl<'a> Search<'a> {
    /// The tally of each query.
    pub fn run(
        self,
        scout: Tagging<'a>,
        stops: &[Stop],
        crew: &mut Crew,
    ) -> Result<Vec<Tally>, SourceError> {
        let mut polled = Polled::default();
        let kept = self.scout(scout, stops, &mut polled, crew)?;
        if stops.iter().any(|stop| stop.purpose != Purpose::Census) {
            self.poll_rare(&kept, &mut polled, crew)?;
        }
        let Polled { mut votes, first, mut second } = polled;
        let Self { plans, queries, poll, slices, .. } = self;
        let sweep = Sweep { plans, kept: &kept, poll: &poll, slices };
        sweep.run(first, &mut votes, crew)?;
        crew.next("origin_join", [], || delegate(&mut votes, &mut second, plans, queries.len()));
        sweep.run(second, &mut votes, crew)?;
        crew.next("origin_join", [], || drop(kept));
        let tally = |query| votes.settled.remove(&Voter::own(query)).unwrap_or_default();
        Ok((0..queries.len()).map(tally).collect())
    }

    fn scout(
        &self,
        mut scout: Tagging<'a>,
        stops: &[Stop],
        polled: &mut Polled,
        crew: &mut Crew,
    ) -> Result<Kept<'a>, SourceError> {
        let mut kept = Kept::new(self.scale.room);
        let mut tasks = Vec::new();
        let mut results = Vec::new();
        let all = vec![true; self.queries.len()];
        for stops in stops.chunks(crew.size) {
            let mut snapshots = Vec::new();
            let mut turns = Vec::new();
            for stop in stops {
                snapshots.push(crew.next("origin_scout", [], || scout.snapshot_at(stop.slice))?);
                turns.push(crew.last);
            }
            let items = turns.into_iter().zip(snapshots.iter().zip(stops)).collect();
            let closed = &self.poll;
            let found = crew.each("origin_poll", items, |(snapshot, stop)| {
                take_poll(snapshot, stop.polled.clone(), closed, &all, stop.purpose)
            });
            for (task, votes) in found {
                tasks.push(task);
                results.push(votes?);
            }
            crew.next("origin_scout", [], || snapshots.into_iter().for_each(|it| kept.offer(it)));
        }
        crew.next("origin_join", tasks, || {
            drop(scout);
            for (stop, votes) in stops.iter().zip(results) {
                polled.add(stop.slice, votes, stop.weight, stop.purpose);
            }
        });
        Ok(kept)
    }

    /// Polls the whole run anew for the queries that matter, and that the samples have mostly missed.
    fn poll_rare(
        &self,
        kept: &Kept<'a>,
        polled: &mut Polled,
        crew: &mut Crew,
    ) -> Result<(), SourceError> {
        let weight = self.scale.sample;
        let is_rare = crew.next("origin_join", [], || {
            let weights = polled.weights(self.queries.len());
            let is_rare = |(query, found): (&Query, u64)| {
                query.matters && found / weight / (query.lanes as u64) < query.held.div_ceil(2)
            };
            Vec::from_iter(self.queries.iter().zip(weights).map(is_rare))
        });
        if !is_rare.contains(&true) {
            return Ok(());
        }
        let items = (0..kept.snapshots.len()).map(|stretch| (crew.last, stretch)).collect();
        let (closed, count) = (&self.poll, self.slices);
        let found = crew.each("origin_poll", items, |stretch| {
            let slices = kept.slices(stretch, count);
            take_poll(&kept.snapshots[stretch], slices, closed, &is_rare, Purpose::Census)
        });
        let (tasks, results): (Vec<_>, Vec<_>) = found.into_iter().unzip();
        crew.next("origin_join", tasks, || {
            polled.forget(&is_rare);
            for (snapshot, votes) in kept.snapshots.iter().zip(results) {
                polled.add(snapshot.slice, votes?, weight, Purpose::Census);
            }
            Ok(())
        })
    }
}

/// Tags from a snapshot on, and counts the votes of some queries in some slices.
fn take_poll<'a>(
    snapshot: &Snapshot<'a>,
    slices: Range<usize>,
    closed: &Poll<'a>,
    is_asked: &[bool],
    purpose: Purpose,
) -> Result<Votes, SourceError> {
    let mut tagging = snapshot.resume(closed.clone());
    tagging.run_to(slices.start)?;
    tagging.tagger.next_poll(closed.asking(is_asked));
    tagging.run_to(slices.end)?;
    let mut votes = tagging.tagger.next_poll(closed.clone());
    if purpose != Purpose::Census {
        votes.drop_negligible(NEGLIGIBLE);
    }
    votes.thin_out();
    Ok(votes)
}

impl Polled {
    /// Adds the votes of a tagging that started at a slice.
    fn add(&mut self, slice: usize, mut votes: Votes, times: u64, purpose: Purpose) {
        let pending = if purpose == Purpose::Sample { &mut self.second } else { &mut self.first };
        let ballots = pending.entry(slice).or_default();
        for (mut ballot, weight) in votes.open.drain() {
            ballot.voter.is_delegate = purpose == Purpose::Delegate;
            *ballots.entry(ballot).or_default() += weight * times;
        }
        self.votes.add(votes, times);
    }

    /// By query: the weight of all its votes.
    fn weights(&self, queries: usize) -> Vec<u64> {
        let settled = |query| self.votes.settled_weight(Voter::own(query));
        let mut weights = Vec::from_iter((0..queries).map(settled));
        for (ballot, weight) in self.first.values().chain(self.second.values()).flatten() {
            weights[ballot.voter.query] += weight;
        }
        weights
    }

    fn forget(&mut self, is_chosen: &[bool]) {
        self.votes.settled.retain(|voter, _| !is_chosen[voter.query]);
        for ballots in self.first.values_mut().chain(self.second.values_mut()) {
            ballots.retain(|ballot, _| !is_chosen[ballot.voter.query]);
        }
    }
}

/// Counts the delegates' votes. Where they agree, they stand for the `others`, which are then dropped.
fn delegate(votes: &mut Votes, others: &mut Pending, plans: &Plans, queries: usize) {
    let open = votes::open_weights(others.values().flatten());
    for query in 0..queries {
        let Some(tally) = votes.settled.remove(&Voter { query, is_delegate: true }) else {
            continue;
        };
        let own = tally.total();
        let mut represented = open.get(&Voter::own(query)).copied().unwrap_or(0);
        let agree = tally.winner(plans.tags).is_some_and(|(_, share)| share >= UNANIMITY);
        if agree && represented / MOST_REPRESENTED <= own {
            let is_other = |ballot: &Ballot, _: &mut u64| ballot.voter.query != query;
            others.values_mut().for_each(|ballots: &mut Ballots| ballots.retain(is_other));
        } else {
            represented = 0;
        }
        let all = u128::from(own + represented);
        let weigh = |weight| (u128::from(weight) * all / u128::from(own)) as u64;
        votes.settled.entry(Voter::own(query)).or_default().add(tally, weigh);
    }
}
