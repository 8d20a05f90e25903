//! Votes: those whose maker is known, and the open ones, which are yet to be followed back.

use std::cmp::Reverse;

use rewake_formats::trace::SiteId;
use rustc_hash::FxHashMap;

use super::{
    heritage::{Bank, Heritage, Place},
    registers::{Holder, Registers},
    stops::scatter,
    tags::{Maker, Tag, Tags},
};
use crate::events::ObjectKey;

/// Of one poll, at most this many places are followed back for a query.
const MOST_BALLOTS: u64 = 512;

/// Whose vote it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Voter {
    pub query: usize,
    /// Whether it may speak for the open votes of the samples that are not followed back.
    pub is_delegate: bool,
}

impl Voter {
    pub fn own(query: usize) -> Self {
        Self { query, is_delegate: false }
    }
}

/// What a lane of an operand held.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Lane {
    pub voter: Voter,
    pub tag: Tag,
    pub holder: Holder,
}

/// An open vote: for whatever made the byte that is in a place at a cut.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ballot {
    pub voter: Voter,
    pub place: Place,
    /// As in [`Tag::first_store`].
    pub first_store: Option<SiteId>,
    pub holder: Holder,
}

/// With their weights.
pub type Ballots = FxHashMap<Ballot, u64>;

impl Ballot {
    /// What its value was last loaded from, given the registers that it is in.
    pub fn holder_among(&self, registers: Option<&Registers>, at: usize) -> Holder {
        match self.holder {
            Holder::Earlier => registers.map_or(Holder::NONE, |registers| registers.holder(at)),
            known => known,
        }
    }

    /// What it is a vote for, given the tag in its place.
    pub fn lane(&self, tag: Tag, holder: Holder, tags: &Tags) -> Lane {
        let tag = match self.first_store {
            Some(store) if tags.is_hoisted(tag, tags.function(store)) => Tag::of(store),
            Some(store) => tag.stored_by(store),
            None => tag,
        };
        Lane { voter: self.voter, tag, holder }
    }
}

/// The weights of one voter's settled votes.
#[derive(Default)]
pub struct Tally {
    makers: FxHashMap<Tag, u64>,
    objects: FxHashMap<ObjectKey, u64>,
}

impl Tally {
    pub fn total(&self) -> u64 {
        self.makers.values().sum()
    }

    /// Adds another, with each weight passed through `weigh`.
    pub fn add(&mut self, other: Self, weigh: impl Fn(u64) -> u64) {
        for (tag, weight) in other.makers {
            *self.makers.entry(tag).or_default() += weigh(weight);
        }
        for (key, weight) in other.objects {
            *self.objects.entry(key).or_default() += weigh(weight);
        }
    }

    /// The maker with most votes, and its share.
    pub fn winner(&self, tags: &Tags) -> Option<(Maker, f64)> {
        let makers = self.makers.iter().map(|(&tag, &weight)| {
            let maker = tags.maker(tag);
            // Of equal ones, an instruction says most.
            (Reverse(weight), maker.kind, maker)
        });
        let (Reverse(weight), _, maker) = makers.min()?;
        Some((maker, weight as f64 / self.total() as f64))
    }

    /// The objects that at least half of the values were loaded from.
    pub fn main_objects(&self) -> impl Iterator<Item = ObjectKey> {
        let total = self.total();
        self.objects.iter().filter(move |(_, weight)| 2 * **weight >= total).map(|(&key, _)| key)
    }
}

#[derive(Default)]
pub struct Votes {
    pub settled: FxHashMap<Voter, Tally>,
    pub open: Ballots,
}

impl Votes {
    pub fn cast(&mut self, Lane { voter, tag, holder }: Lane, weight: u64, heritage: &Heritage) {
        let tag = if tag.is_doubted() { Tag::UNKNOWN } else { tag };
        if let Some(heirloom) = tag.heirloom() {
            let place = heritage.place(heirloom);
            let is_live = matches!(place, Place::Register { bank: Bank::Live, .. });
            let holder = if holder == Holder::Earlier && !is_live { Holder::NONE } else { holder };
            let ballot = Ballot { voter, place, first_store: tag.first_store(), holder };
            return self.keep_open(ballot, weight);
        }
        let tally = self.settled.entry(voter).or_default();
        *tally.makers.entry(tag).or_default() += weight;
        if let Holder::Object(key) = holder {
            *tally.objects.entry(key).or_default() += weight;
        }
    }

    pub fn keep_open(&mut self, ballot: Ballot, weight: u64) {
        *self.open.entry(ballot).or_default() += weight;
    }

    /// Adds other votes, each so many times.
    pub fn add(&mut self, other: Self, times: u64) {
        for (voter, tally) in other.settled {
            self.settled.entry(voter).or_default().add(tally, |weight| weight * times);
        }
        other.open.into_iter().for_each(|(ballot, weight)| self.keep_open(ballot, weight * times));
    }

    pub fn settled_weight(&self, voter: Voter) -> u64 {
        self.settled.get(&voter).map_or(0, Tally::total)
    }

    /// Drops the open votes of each voter that has `ratio` times as many settled ones.
    pub fn drop_negligible(&mut self, ratio: u64) {
        for (voter, weight) in open_weights(&self.open) {
            if weight * ratio <= self.settled_weight(voter) {
                self.open.retain(|ballot, _| ballot.voter != voter);
            }
        }
    }

    /// Lets an even choice of a voter's ballots stand for all, if it has too many.
    pub fn thin_out(&mut self) {
        let mut all = Vec::from_iter(std::mem::take(&mut self.open));
        all.sort_unstable();
        for own in all.chunk_by(|a, b| a.0.voter == b.0.voter) {
            if own.len() as u64 <= MOST_BALLOTS {
                self.open.extend(own.iter().copied());
                continue;
            }
            let total: u64 = own.iter().map(|(_, weight)| weight).sum();
            let mut rest = own;
            let mut passed = 0;
            for part in 0..MOST_BALLOTS {
                let start = total * part / MOST_BALLOTS;
                let weight = total * (part + 1) / MOST_BALLOTS - start;
                while passed + rest[0].1 <= start + scatter(part, weight) {
                    passed += rest[0].1;
                    rest = &rest[1..];
                }
                self.keep_open(rest[0].0, weight);
            }
        }
    }
}

pub fn open_weights<'b>(
    ballots: impl IntoIterator<Item = (&'b Ballot, &'b u64)>,
) -> FxHashMap<Voter, u64> {
    let mut weights = FxHashMap::default();
    for (ballot, weight) in ballots {
        *weights.entry(ballot.voter).or_default() += weight;
    }
    weights
}
