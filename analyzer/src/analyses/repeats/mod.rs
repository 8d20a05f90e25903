//! The kinds of redundancy that keep no state for each byte: loads that repeat a neighbour's value,
//! operations that repeat an earlier one, and calls that repeat the last.

mod calls;
mod computations;
mod numbers;
mod operations;
mod recent;
mod spatial;

use std::{collections::BTreeMap, ops::AddAssign};

use rewake_formats::{
    tables::{RedundancyRow, TableError, metric},
    trace::SiteId,
};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{Analysis, Output};
use crate::{
    engine::{self, BySegment, Keys, Lookout, Owners, Sliced, Whole, in_order, within_slices},
    events::{ContextKey, ObjectKey, PointKey, Wants},
    facts::{class, tolerance::Tolerance},
    subject::Subject,
};

const NAMES: [&str; 3] = ["spatial_load", "redundant_computation", "repeated_call"];

/// In the order of [`NAMES`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
enum Kind {
    SpatialLoad,
    RedundantComputation,
    RepeatedCall,
}

/// A site in a context. Only accesses have a [`PointKey`].
type Place = (SiteId, ContextKey);

/// What wasted something, and what had done the same before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum Pair {
    Loads { points: [PointKey; 2], object: ObjectKey, exact: bool },
    Operations([Place; 2]),
    Calls { places: [Place; 2], entry: SiteId, exact: bool },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Amount {
    count: u64,
    bytes: u64,
    instructions: u64,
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
    math_calls: u64,
    /// What segments leave for each other.
    edges: Vec<calls::Edges>,
}

impl Findings {
    #[inline]
    fn add(&mut self, pair: Pair, amount: Amount) {
        *self.pairs.entry(pair).or_default() += amount;
    }
}

impl engine::Counts for Findings {
    fn merge(&mut self, other: Self) {
        other.pairs.into_iter().for_each(|(pair, amount)| self.add(pair, amount));
        self.math_calls += other.math_calls;
        self.edges.extend(other.edges);
    }

    /// A call's last one may lie in what was skimmed, so the edges go.
    fn scale(&mut self, factor: u64) {
        let counts =
            self.pairs.values_mut().flat_map(|a| [&mut a.count, &mut a.bytes, &mut a.instructions]);
        counts.chain([&mut self.math_calls]).for_each(|count| *count *= factor);
        self.edges.clear();
    }

    fn translate(&mut self, keys: &Keys) {
        self.edges.iter_mut().for_each(|edges| edges.translate(keys));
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

pub struct Repeats {
    /// Each is there if its kind was chosen.
    spatial: Option<Tolerance>,
    operations: Option<operations::Operations>,
}

impl Sliced for Repeats {
    type Counts = Findings;
    type Edges = Whole;

    fn want(&self, wants: &mut Wants) {
        if self.spatial.is_some() {
            (wants.objects, wants.values, wants.contexts, wants.points) = (true, true, true, true);
        }
        if self.operations.is_some() {
            (wants.blocks, wants.accesses, wants.values, wants.contexts) = (true, true, true, true);
        }
    }

    fn lookout<'a>(
        &'a self,
        _: &'a Subject,
        _: &'a Wants,
    ) -> Box<dyn Lookout<'a, Findings, Whole> + 'a> {
        Whole::lookout(usize::from(self.spatial.is_some()) + usize::from(self.operations.is_some()))
    }

    fn owners<'a>(&'a self, subject: &'a Subject, _: Option<u64>) -> Owners<'a, Findings, Whole> {
        let loads = self.spatial.as_ref().map(|near| Box::new(spatial::Loads::new(near)) as _);
        let numbering = |all| Box::new(computations::Numbering::new(subject.program, all)) as _;
        in_order(loads.into_iter().chain(self.operations.as_ref().map(numbering)))
    }
}

impl Analysis for Repeats {
    const NAME: &'static str = "redundancy";
    const KINDS: &'static [&'static str] = &[NAMES[0], NAMES[1]];
    const COSTLY: &'static [&'static str] = Self::KINDS;

    fn obstacle(subject: &Subject, _: &str) -> Option<&'static str> {
        subject.lack_of_values()
    }

    fn new(subject: &Subject, kinds: &[&str]) -> Self {
        let chosen = |kind: Kind| kinds.contains(&NAMES[kind as usize]);
        Self {
            spatial: chosen(Kind::SpatialLoad).then(|| Tolerance::new(subject)),
            operations: chosen(Kind::RedundantComputation).then(|| operations::of_sites(subject)),
        }
    }

    fn write(&self, findings: Findings, output: &mut Output) -> Result<(), TableError> {
        self.write_rows(findings, None, output)
    }
}

pub struct RepeatedCalls(calls::Functions);

impl Sliced for RepeatedCalls {
    const ORDERED: bool = false;
    type Counts = Findings;
    type Edges = ();

    fn want(&self, wants: &mut Wants) {
        self.0.want(wants);
    }

    fn lookout<'a>(
        &'a self,
        subject: &'a Subject,
        wants: &'a Wants,
    ) -> Box<dyn Lookout<'a, Findings, ()> + 'a> {
        within_slices(move |start| {
            BySegment::new(&start.carried, move |batch| self.0.caller(subject, wants, batch))
        })
    }
}

impl Analysis for RepeatedCalls {
    const NAME: &'static str = "redundancy";
    const KINDS: &'static [&'static str] = &[NAMES[2]];
    const ESTIMATED: &'static [&'static str] = Self::KINDS;

    fn obstacle(subject: &Subject, _: &str) -> Option<&'static str> {
        subject.lack_of_values()
    }

    fn new(subject: &Subject, _: &[&str]) -> Self {
        Self(calls::Functions::new(subject))
    }

    fn write(&self, mut findings: Findings, output: &mut Output) -> Result<(), TableError> {
        self.0.join(&mut findings);
        output.metrics(&[(metric::MATH_CALLS, findings.math_calls)])?;
        Repeats { spatial: None, operations: None }.write_rows(findings, Some(&self.0), output)
    }
}

impl Repeats {
    fn write_rows(
        &self,
        findings: Findings,
        functions: Option<&calls::Functions>,
        output: &mut Output,
    ) -> Result<(), TableError> {
        let (contexts, objects) = (output.contexts, output.objects);
        let mut sums = BTreeMap::<_, Amount>::new();
        for (pair, amount) in findings.pairs {
            let place = |(site, context): Place| (site, contexts.id(context));
            let key = match pair {
                Pair::Loads { points, object, exact } => {
                    let points = points.map(|point| contexts.point(point));
                    (Kind::SpatialLoad, points, objects.id(object), None, exact)
                }
                Pair::Operations(places) => {
                    (Kind::RedundantComputation, places.map(place), None, None, true)
                }
                Pair::Calls { places, entry, exact } => {
                    (Kind::RepeatedCall, places.map(place), None, Some(entry), exact)
                }
            };
            *sums.entry(key).or_default() += amount;
        }
        let columns = output.site_columns();
        let classes = self.spatial.as_ref().map(|_| class::of_sites(output.subject));
        output.tables.write(sums.into_iter().map(|(key, amount)| {
            let (kind, [(site, context_id), (other, other_context)], object, entry, exact) = key;
            let class = match (kind, &classes, &self.operations) {
                (Kind::SpatialLoad, Some(classes), _) => classes[site.index()].name(),
                (Kind::RedundantComputation, _, Some(all)) if all[site.index()].steers => "control",
                _ => class::Class::Data.name(),
            };
            let other = columns(other);
            RedundancyRow {
                kind: NAMES[kind as usize].into(),
                class: class.into(),
                exact,
                site: columns(site),
                context_id,
                other_site_id: other.site_id,
                other_function: other.function,
                other_file: other.file,
                other_line: other.line,
                other_context_id: Some(other_context),
                object: object.map(|id| objects.get(id).name.clone()),
                callee: entry.and_then(|entry| Some(functions?.name(entry).into())),
                count: amount.count as i64,
                bytes: amount.bytes as i64,
                instructions: (kind != Kind::SpatialLoad).then_some(amount.instructions as i64),
                ..RedundancyRow::default()
            }
        }))
    }
}
