//! Polls the run, and decides which open votes to follow back. That depends on the trace and the
//! queries alone.

use std::{collections::BTreeMap, mem::take, sync::Arc};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Finder, Origin, Query,
    heritage::Place,
    history::History,
    leap::leap,
    plan::Plans,
    samples::{self, Coverage, UNIT},
    snapshots::Moment,
    sweep::sweep,
    tagger::Mode,
    tags::Maker,
    votes::{self, Ballot, Pending, Tally, Votes},
    writes::{Recorder, Writes},
};
use crate::{
    engine::{Crew, Timings},
    events::{ObjectKey, SourceError},
};

/// Open votes are dropped if they are no more than one in so many.
const NEGLIGIBLE: u64 = 16;
/// How often votes leap, at most.
const ROUNDS: usize = 4;
/// A leap through an instruction costs as much as to skim so many.
const LEAP_COST: u64 = 4;
/// In a longer run, the leaps for minor queries may cost this part of a skim through it.
const REACH_PART: u64 = 16;
/// On all cores together, they may cost so many times what they may one after the other.
const REACH_WIDTH: u64 = 3;

/// How hard a query's open votes are followed.
#[derive(Clone, Copy, PartialEq)]
enum Effort {
    /// All of them, to the end.
    Full,
    /// An even choice, to the end.
    Major,
    /// A smaller one, as far as that is cheap and the winner is in doubt.
    Minor,
}

impl Effort {
    /// How many ballots leap in a round, and how many if they would leap to more epochs than that.
    fn ballots(self) -> (usize, usize) {
        match self {
            Self::Full => (usize::MAX, usize::MAX),
            Self::Major => (512, 8),
            Self::Minor => (16, 4),
        }
    }
}

/// The votes of one query.
struct Count {
    effort: Effort,
    settled: Tally,
    open: FxHashMap<(Moment, Ballot), u64>,
}

impl Count {
    fn new(effort: Effort) -> Self {
        Self { effort, settled: Tally::default(), open: FxHashMap::default() }
    }

    fn total(&self) -> u64 {
        self.settled.total() + self.open.values().sum::<u64>()
    }

    /// The weight of its open votes, unless it is negligible.
    fn doubt(&self) -> u64 {
        let open = self.open.values().sum();
        if self.effort != Effort::Full && open <= self.total() / NEGLIGIBLE { 0 } else { open }
    }

    fn is_done(&self) -> bool {
        self.doubt() == 0 || self.effort == Effort::Minor && self.settled.margin() > self.doubt()
    }
}

/// A ballot, and the epoch that it leaps to. It is the same at the end of that as at any later moment.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Leaper {
    epoch: usize,
    moment: Moment,
    ballot: Ballot,
}

/// What the leaps for minor queries may still cost, in skimmed instructions.
struct Allowance {
    /// One after the other.
    depth: u64,
    total: u64,
}

struct Search<'h, 'a> {
    history: &'h History<'a>,
    plans: Arc<Plans<'a>>,
    /// By query.
    counts: Vec<Count>,
}

impl Finder for History<'_> {
    fn find(
        &self,
        queries: Vec<Query>,
        stores: Option<Writes>,
        objects: Vec<ObjectKey>,
        timings: &Timings,
    ) -> Vec<Option<Origin>> {
        let unknown = vec![None; queries.len()];
        if queries.is_empty() {
            return unknown;
        }
        // The pass has checked the trace, so only a lack of memory can stop a replay. The findings
        // without origins are then still worth more than a failure of the whole analysis.
        Crew::within_task(timings, self.crew_size(), |crew| {
            let search = crew.next("origin_plan", [], || Search::new(self, queries, objects));
            search.run(stores, crew).unwrap_or(unknown)
        })
    }
}

impl<'h, 'a> Search<'h, 'a> {
    fn new(history: &'h History<'a>, queries: Vec<Query>, objects: Vec<ObjectKey>) -> Self {
        let effort = |query: &Query| match query.is_major && history.scale.is_thorough {
            _ if history.instructions() <= history.scale.whole => Effort::Full,
            true => Effort::Major,
            false => Effort::Minor,
        };
        let counts = queries.iter().map(effort).map(Count::new).collect();
        let plans = Plans::new(history.tags.clone(), history.stage.wants(), queries, objects);
        Self { history, plans: Arc::new(plans), counts }
    }

    fn run(
        mut self,
        stores: Option<Writes>,
        crew: &mut Crew,
    ) -> Result<Vec<Option<Origin>>, SourceError> {
        self.poll(crew)?;
        if self.history.instructions() > self.history.scale.swept {
            self.leap(stores, crew)?;
        }
        let pending = crew.next("origin_join", [], || self.take_unfinished());
        let settled = sweep(self.history, &self.plans, pending, crew)?;
        Ok(crew.next("origin_join", [], move || {
            self.add([(Moment::cut(0), settled)]);
            self.counts.iter().map(|count| self.origin(count)).collect()
        }))
    }

    /// Samples that have missed most executions of a query would speak for the wrong ones. A major
    /// query is then polled more closely, and a minor one has no answer.
    fn poll(&mut self, crew: &mut Crew) -> Result<(), SourceError> {
        let coverages = match self.counts[0].effort {
            Effort::Full => &[Coverage::Whole][..],
            _ => &[Coverage::Stops, Coverage::Epochs, Coverage::Whole],
        };
        let mut is_asked = vec![true; self.counts.len()];
        for &coverage in coverages {
            let found = samples::poll(self.history, &self.plans, coverage, &is_asked, crew)?;
            is_asked = crew.next("origin_join", [], || {
                self.add(found);
                let ask_again = |(count, query): (&mut Count, &Query)| {
                    let executions = count.total() / UNIT / query.lanes as u64;
                    let is_missed = coverage != Coverage::Whole && 2 * executions < query.held;
                    if is_missed {
                        *count = Count::new(count.effort);
                    }
                    is_missed && count.effort == Effort::Major
                };
                self.counts.iter_mut().zip(&self.plans.queries).map(ask_again).collect()
            });
            if !is_asked.contains(&true) {
                break;
            }
        }
        Ok(())
    }

    fn add(&mut self, found: impl IntoIterator<Item = (Moment, Votes)>) {
        for (moment, votes) in found {
            for (query, tally) in votes.settled {
                self.counts[query].settled.add(tally);
            }
            for (ballot, weight) in votes.open {
                *self.counts[ballot.query].open.entry((moment, ballot)).or_default() += weight;
            }
        }
    }

    fn leap(&mut self, stores: Option<Writes>, crew: &mut Crew) -> Result<(), SourceError> {
        let history = self.history;
        let reach = history.scale.reach.max(history.instructions() / REACH_PART);
        let is_worth_a_replay = |count: &Count| {
            !count.is_done() && (count.effort != Effort::Minor || history.instructions() <= reach)
        };
        let stores = match stores {
            Some(stores) => stores,
            None if self.counts.iter().any(is_worth_a_replay) => self.record_stores(crew)?,
            None => return Ok(()),
        };
        let mut allowance = Allowance { depth: reach, total: REACH_WIDTH * reach };
        for _ in 0..ROUNDS {
            let epochs = crew.next("origin_join", [], || self.choose(&stores, &mut allowance));
            if epochs.is_empty() {
                break;
            }
            let plans = &self.plans;
            let found = crew.map("origin_leap", epochs, |(epoch, pending)| {
                history.visit(&[epoch], |start| leap(start, &pending, plans, history.scale.piece))
            });
            let found = found.into_iter().collect::<Result<Vec<_>, _>>()?;
            crew.next("origin_join", [], || self.add(found.into_iter().flatten().flatten()));
        }
        Ok(())
    }

    /// Replays the whole run, where the pass has seen only some of its accesses.
    fn record_stores(&self, crew: &mut Crew) -> Result<Writes, SourceError> {
        let history = self.history;
        let parts = crew.map("origin_stores", 0..history.snapshots.len(), |stretch| {
            let mut replay = history.snapshots[stretch].resume(Mode::Skim);
            let mut recorder = Recorder::new(replay.now.slice, history.slices());
            while let Some(steps) = replay.next(history.end_of(stretch))? {
                recorder.feed(&steps);
            }
            Ok::<_, SourceError>(recorder.finish())
        });
        crew.next("origin_join", [], || {
            let mut stores = Writes::default();
            parts.into_iter().try_for_each(|part| part.map(|part| stores.merge(part)))?;
            Ok(stores)
        })
    }

    /// Takes out the votes that leap next, by epoch.
    fn choose(&mut self, stores: &Writes, allowance: &mut Allowance) -> BTreeMap<usize, Pending> {
        let history = self.history;
        let mut epochs = BTreeMap::<usize, Pending>::new();
        // By epoch: what minor queries pay for it.
        let mut costs = BTreeMap::new();
        for count in self.counts.iter_mut().filter(|count| !count.is_done()) {
            let total = count.total();
            let mut leapers = leapers(history, stores, count);
            let mut staying = Vec::new();
            if count.effort == Effort::Minor {
                let is_far = |(leaper, _): &(Leaper, u64)| cost(history, leaper) > allowance.depth;
                (staying, leapers) = leapers.into_iter().partition(is_far);
                let mut raised = costs.clone();
                for (leaper, _) in &leapers {
                    let known = raised.entry(leaper.epoch).or_insert(0);
                    *known = cost(history, leaper).max(*known);
                }
                let can_decide = 2 * staying.iter().map(|(_, weight)| weight).sum::<u64>() < total;
                if can_decide && raised.values().sum::<u64>() <= allowance.total {
                    costs = raised;
                } else {
                    staying.append(&mut leapers);
                }
            }
            for (Leaper { moment, ballot, .. }, weight) in staying {
                *count.open.entry((moment, ballot)).or_default() += weight;
            }
            for (Leaper { epoch, moment, ballot }, weight) in leapers {
                let ballots = epochs.entry(epoch).or_default().entry(moment).or_default();
                *ballots.entry(ballot).or_default() += weight;
            }
        }
        allowance.depth -= costs.values().max().unwrap_or(&0);
        allowance.total -= costs.values().sum::<u64>();
        epochs
    }

    /// Takes out the open votes that must be settled at any cost.
    fn take_unfinished(&mut self) -> Pending {
        let mut pending = Pending::new();
        let is_unfinished = |count: &&mut Count| count.effort != Effort::Minor && !count.is_done();
        for count in self.counts.iter_mut().filter(is_unfinished) {
            for ((moment, ballot), weight) in take(&mut count.open) {
                pending.entry(moment).or_default().insert(ballot, weight);
            }
        }
        pending
    }

    fn origin(&self, count: &Count) -> Option<Origin> {
        let winner = count.settled.winner(&self.history.tags).filter(|_| count.is_done());
        let (Maker { kind, site, name }, weight) = winner?;
        let total = count.settled.total() + count.doubt();
        // Objects get their keys as they are born, so a tie goes to the older.
        let object = count.settled.main_objects(total).filter(|&key| key != ObjectKey::NONE).min();
        let share = weight as f64 / total as f64;
        Some(Origin { kind, site, name, share, object, objects: count.settled.objects() })
    }
}

/// Takes out a query's open votes, and returns an even choice of them that stands for all.
fn leapers(history: &History, stores: &Writes, count: &mut Count) -> Vec<(Leaper, u64)> {
    let (most, most_apart) = count.effort.ballots();
    let aim = |((moment, ballot), weight): ((Moment, Ballot), u64)| {
        let latest = history.epoch(moment.slice_before().unwrap_or(0));
        let epoch = match ballot.place {
            Place::Register { .. } => latest,
            Place::Memory { space, address, .. } => {
                let last = |writes: &Writes| writes.last(latest, space, address);
                // A shard's file is not believed about where epochs start.
                history.epoch(last(stores).max(last(&history.writes)).unwrap_or(0))
            }
        };
        let moment = moment.min(Moment::cut(epoch + history.epoch_length()));
        (Leaper { epoch, moment, ballot }, weight)
    };
    let chosen = votes::even_choice(count.open.drain().collect(), most);
    let leapers = Vec::from_iter(chosen.into_iter().map(aim));
    let epochs = FxHashSet::from_iter(leapers.iter().map(|(leaper, _)| leaper.epoch));
    if epochs.len() > most_apart { votes::even_choice(leapers, most_apart) } else { leapers }
}

/// That of a leap, if each stop has its snapshot.
fn cost(history: &History, leaper: &Leaper) -> u64 {
    let stop = history.stop_before(leaper.epoch);
    let [stop, start] = [stop, leaper.epoch].map(|slice| history.position(Moment::cut(slice)));
    start - stop + LEAP_COST * history.position(leaper.moment).saturating_sub(start)
}
