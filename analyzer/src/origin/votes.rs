//! Votes: those whose maker is known, and the open ones, which are yet to be followed back.

use std::{cmp::Reverse, collections::BTreeMap};

use rewake_formats::trace::SiteId;
use rustc_hash::FxHashMap;

use super::{
    heritage::{Bank, Heritage, Place},
    registers::{Holder, Registers},
    snapshots::Moment,
    tags::{Maker, Tag, Tags},
};
use crate::events::ObjectKey;

/// Of one poll, at most this many places are followed back for a query.
const MOST_BALLOTS: usize = 512;

/// What a lane of an operand held.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Lane {
    /// Its index.
    pub query: usize,
    pub tag: Tag,
    pub holder: Holder,
}

/// An open vote: for whatever made the byte that is in a place at some moment.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ballot {
    /// Its index.
    pub query: usize,
    pub place: Place,
    /// As in [`Tag::first_store`].
    pub first_store: Option<SiteId>,
    pub holder: Holder,
}

/// With their weights.
pub type Ballots = FxHashMap<Ballot, u64>;

/// Open votes, by the moment at which they are.
pub type Pending = BTreeMap<Moment, Ballots>;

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
        Lane { query: self.query, tag, holder }
    }
}

/// The weights of one query's settled votes.
#[derive(Default)]
pub struct Tally {
    makers: FxHashMap<Tag, u64>,
    objects: FxHashMap<ObjectKey, u64>,
}

impl Tally {
    pub fn total(&self) -> u64 {
        self.makers.values().sum()
    }

    pub fn add(&mut self, other: Self) {
        for (tag, weight) in other.makers {
            *self.makers.entry(tag).or_default() += weight;
        }
        for (key, weight) in other.objects {
            *self.objects.entry(key).or_default() += weight;
        }
    }

    /// The maker with most votes, and their weight.
    pub fn winner(&self, tags: &Tags) -> Option<(Maker, u64)> {
        let makers = self.makers.iter().map(|(&tag, &weight)| {
            let maker = tags.maker(tag);
            // Of equal ones, an instruction says most.
            (Reverse(weight), maker.kind, maker)
        });
        let (Reverse(weight), _, maker) = makers.min()?;
        Some((maker, weight))
    }

    /// By how much the winner leads.
    pub fn margin(&self) -> u64 {
        let mut weights = Vec::from_iter(self.makers.values().copied());
        weights.sort_unstable();
        weights.pop().unwrap_or(0) - weights.pop().unwrap_or(0)
    }

    /// All that values were loaded from, ascending.
    pub fn objects(&self) -> Vec<ObjectKey> {
        let mut objects = Vec::from_iter(self.objects.keys().copied());
        objects.sort_unstable();
        objects
    }

    /// The objects that values with at least half of a `total` weight were loaded from.
    pub fn main_objects(&self, total: u64) -> impl Iterator<Item = ObjectKey> {
        self.objects.iter().filter(move |(_, weight)| 2 * **weight >= total).map(|(&key, _)| key)
    }
}

#[derive(Default)]
pub struct Votes {
    /// By query.
    pub settled: FxHashMap<usize, Tally>,
    pub open: Ballots,
}

impl Votes {
    pub fn cast(&mut self, Lane { query, tag, holder }: Lane, weight: u64, heritage: &Heritage) {
        let tag = if tag.is_doubted() { Tag::UNKNOWN } else { tag };
        if let Some(heirloom) = tag.heirloom() {
            let place = heritage.place(heirloom);
            let is_live = matches!(place, Place::Register { bank: Bank::Live, .. });
            let holder = if holder == Holder::Earlier && !is_live { Holder::NONE } else { holder };
            let ballot = Ballot { query, place, first_store: tag.first_store(), holder };
            return self.keep_open(ballot, weight);
        }
        let tally = self.settled.entry(query).or_default();
        *tally.makers.entry(tag).or_default() += weight;
        if let Holder::Object(key) = holder {
            *tally.objects.entry(key).or_default() += weight;
        }
    }

    pub fn keep_open(&mut self, ballot: Ballot, weight: u64) {
        *self.open.entry(ballot).or_default() += weight;
    }

    pub fn is_empty(&self) -> bool {
        self.settled.is_empty() && self.open.is_empty()
    }

    pub fn add(&mut self, other: Self) {
        for (query, tally) in other.settled {
            self.settled.entry(query).or_default().add(tally);
        }
        other.open.into_iter().for_each(|(ballot, weight)| self.keep_open(ballot, weight));
    }

    pub fn multiply(&mut self, factor: u64) {
        let tallies = self.settled.values_mut();
        let settled = tallies.flat_map(|it| it.makers.values_mut().chain(it.objects.values_mut()));
        settled.chain(self.open.values_mut()).for_each(|weight| *weight *= factor);
    }

    /// Lets an even choice of a query's ballots stand for all, if it has too many.
    pub fn thin_out(&mut self) {
        let mut by_query = FxHashMap::<usize, Vec<_>>::default();
        for (ballot, weight) in std::mem::take(&mut self.open) {
            by_query.entry(ballot.query).or_default().push((ballot, weight));
        }
        let chosen = by_query.into_values().flat_map(|own| even_choice(own, MOST_BALLOTS));
        chosen.for_each(|(ballot, weight)| self.keep_open(ballot, weight));
    }
}

/// At most so many of some weighted items, spread evenly over their order, with the weight of all. An
/// item can be chosen more than once.
pub fn even_choice<T: Copy + Ord>(mut items: Vec<(T, u64)>, most: usize) -> Vec<(T, u64)> {
    if items.len() <= most {
        return items;
    }
    items.sort_unstable();
    let total: u64 = items.iter().map(|(_, weight)| weight).sum();
    let bound = |part: usize| (u128::from(total) * part as u128 / most as u128) as u64;
    let mut rest = &items[..];
    let mut passed = 0;
    let choose = |part: usize| {
        let weight = bound(part + 1) - bound(part);
        while passed + rest[0].1 <= bound(part) + scatter(part as u64, weight) {
            passed += rest[0].1;
            rest = &rest[1..];
        }
        (rest[0].0, weight)
    };
    (0..most).map(choose).collect()
}

/// A number below `limit`, or 0. Those for rising indices follow the golden ratio, so that they fall
/// in step with no period of the program.
fn scatter(index: u64, limit: u64) -> u64 {
    let fraction = (index + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((u128::from(fraction) * u128::from(limit)) >> 64) as u64
}
