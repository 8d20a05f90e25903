//! What all kinds count, and its rows in the `redundancy` table.

use std::{collections::BTreeMap, ops::AddAssign};

use rewake_formats::{
    tables::{RedundancyRow, TableError},
    trace::SiteId,
};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::{
    analyses::Output,
    engine::{Counts, Keys},
    events::{ContextKey, ObjectKey, PointKey},
};

/// A site in a context. Only accesses have a [`PointKey`].
pub type Place = (SiteId, ContextKey);

/// What wasted something, and what had done the same before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Pair {
    Loads { points: [PointKey; 2], object: ObjectKey, exact: bool },
    Operations([Place; 2]),
    Calls { places: [Place; 2], entry: SiteId, exact: bool },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Amount {
    pub count: u64,
    pub bytes: u64,
    pub instructions: u64,
}

impl AddAssign for Amount {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.count += other.count;
        self.bytes += other.bytes;
        self.instructions += other.instructions;
    }
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Findings {
    pairs: FxHashMap<Pair, Amount>,
    pub math_calls: u64,
}

impl Findings {
    #[inline]
    pub fn add(&mut self, pair: Pair, amount: Amount) {
        *self.pairs.entry(pair).or_default() += amount;
    }

    /// The instructions of each finding, by its wasteful call.
    pub fn of_calls(&self) -> impl Iterator<Item = (SiteId, u64)> {
        self.pairs.iter().filter_map(|(pair, amount)| match pair {
            Pair::Calls { places: [(site, _), _], .. } => Some((*site, amount.instructions)),
            Pair::Loads { .. } | Pair::Operations(_) => None,
        })
    }

    /// Writes the rows of one kind. `describe` gives the columns that only the kind knows, from the
    /// wasteful site and the entry of the function that it called.
    pub fn write(
        self,
        kind: &str,
        describe: impl Fn(SiteId, Option<SiteId>) -> RedundancyRow,
        output: &mut Output,
    ) -> Result<(), TableError> {
        let contexts = output.contexts;
        let objects = output.objects;
        let mut sums = BTreeMap::<_, Amount>::new();
        for (pair, amount) in self.pairs {
            let place = |(site, context): Place| (site, contexts.id(context));
            let key = match pair {
                Pair::Loads { points, object, exact } => {
                    (points.map(|point| contexts.point(point)), objects.id(object), None, exact)
                }
                Pair::Operations(places) => (places.map(place), None, None, true),
                Pair::Calls { places, entry, exact } => {
                    (places.map(place), None, Some(entry), exact)
                }
            };
            *sums.entry(key).or_default() += amount;
        }
        let columns = output.site_columns();
        output.tables.write(sums.into_iter().map(|(key, amount)| {
            let ([(site, context_id), (other, other_context)], object, entry, exact) = key;
            let other = columns(other);
            RedundancyRow {
                kind: kind.into(),
                exact,
                site: columns(site),
                context_id,
                other_site_id: other.site_id,
                other_function: other.function,
                other_file: other.file,
                other_line: other.line,
                other_context_id: Some(other_context),
                object: object.map(|id| objects.get(id).name.as_str().into()),
                count: amount.count as i64,
                bytes: amount.bytes as i64,
                // Loads are measured in bytes alone.
                instructions: (amount.instructions > 0).then_some(amount.instructions as i64),
                ..describe(site, entry)
            }
        }))
    }
}

impl Counts for Findings {
    fn merge(&mut self, other: Self) {
        other.pairs.into_iter().for_each(|(pair, amount)| self.add(pair, amount));
        self.math_calls += other.math_calls;
    }

    fn scale(&mut self, factor: u64) {
        let counts =
            self.pairs.values_mut().flat_map(|a| [&mut a.count, &mut a.bytes, &mut a.instructions]);
        counts.chain([&mut self.math_calls]).for_each(|count| *count *= factor);
    }

    fn translate(&mut self, keys: &Keys) {
        for (mut pair, amount) in std::mem::take(&mut self.pairs) {
            match &mut pair {
                Pair::Loads { points, object, .. } => {
                    *points = points.map(|point| keys.point(point));
                    *object = keys.object(*object);
                }
                Pair::Calls { places, .. } | Pair::Operations(places) => {
                    places.iter_mut().for_each(|place| place.1 = keys.context(place.1));
                }
            }
            self.add(pair, amount);
        }
    }
}
