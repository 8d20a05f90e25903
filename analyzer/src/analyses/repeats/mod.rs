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
    trace::{Segment, SiteId},
};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{
    Analysis, Keys, Output, State, Subject, Workers,
    redundancy::{class, tolerance::Tolerance},
};
use crate::events::{Batch, ContextKey, ObjectKey, PointKey, Slice, Wants};

/// In the order of [`Repeats::KINDS`].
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

impl State for Findings {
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

    fn replace_keys(&mut self, replacement: &dyn Fn(ContextKey) -> ContextKey) {
        for (mut pair, amount) in std::mem::take(&mut self.pairs) {
            if let Pair::Calls { places, .. } | Pair::Operations(places) = &mut pair {
                places.iter_mut().for_each(|place| place.1 = replacement(place.1));
            }
            self.add(pair, amount);
        }
    }

    fn translate(&mut self, keys: &Keys) {
        self.replace_keys(&|key| keys.context(key));
        self.edges.iter_mut().for_each(|edges| edges.translate(keys));
        for (mut pair, amount) in std::mem::take(&mut self.pairs) {
            if let Pair::Loads { points, object, .. } = &mut pair {
                (*points, *object) = (points.map(|point| keys.point(point)), keys.object(*object));
            }
            self.add(pair, amount);
        }
    }
}

pub struct Repeats {
    /// Each is there if its kind was chosen.
    spatial: Option<Tolerance>,
    operations: Option<operations::Operations>,
    functions: Option<calls::Functions>,
}

impl Analysis for Repeats {
    const NAME: &'static str = "redundancy";
    const KINDS: &'static [&'static str] =
        &["spatial_load", "redundant_computation", "repeated_call"];
    const COSTLY: &'static [&'static str] = &["spatial_load", "redundant_computation"];
    const ESTIMATED: &'static [&'static str] = &["repeated_call"];
    type State = Findings;

    fn obstacle(subject: &Subject, _: &str) -> Option<&'static str> {
        subject.lack_of_values()
    }

    fn new(subject: &Subject, kinds: &[&str]) -> Self {
        let chosen = |kind: Kind| kinds.contains(&Self::KINDS[kind as usize]);
        Self {
            spatial: chosen(Kind::SpatialLoad).then(|| Tolerance::new(subject)),
            operations: chosen(Kind::RedundantComputation).then(|| operations::of_sites(subject)),
            functions: chosen(Kind::RepeatedCall).then(|| calls::Functions::new(subject)),
        }
    }

    fn want(&self, wants: &mut Wants) {
        if self.spatial.is_some() {
            (wants.objects, wants.values, wants.contexts, wants.points) = (true, true, true, true);
        }
        if self.operations.is_some() {
            (wants.blocks, wants.accesses, wants.values, wants.contexts) = (true, true, true, true);
        }
        self.functions.iter().for_each(|functions| functions.want(wants));
    }

    fn for_segment<'a>(
        &'a self,
        subject: &'a Subject,
        wants: &'a Wants,
        segment: &Segment,
    ) -> Workers<'a, Batch, Findings> {
        let worker = self.functions.as_ref().and_then(|all| all.worker(subject, wants, segment));
        worker.into_iter().map(|worker| Box::new(worker) as _).collect()
    }

    fn for_order<'a>(&'a self, subject: &'a Subject) -> Workers<'a, Slice, Findings> {
        let loads = self.spatial.as_ref().map(|near| Box::new(spatial::Loads::new(near)) as _);
        let numbering = |all| Box::new(computations::Numbering::new(subject.program, all)) as _;
        loads.into_iter().chain(self.operations.as_ref().map(numbering)).collect()
    }

    fn can_be_cut(&self, _: &Subject) -> bool {
        self.spatial.is_none() && self.operations.is_none()
    }

    fn write(&self, mut findings: Findings, output: &mut Output) -> Result<(), TableError> {
        if let Some(functions) = &self.functions {
            functions.join(&mut findings);
            output.metrics(&[(metric::MATH_CALLS, findings.math_calls)])?;
        }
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
                kind: Self::KINDS[kind as usize].into(),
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
                callee: entry.and_then(|entry| Some(self.functions.as_ref()?.name(entry).into())),
                count: amount.count as i64,
                bytes: amount.bytes as i64,
                instructions: (kind != Kind::SpatialLoad).then_some(amount.instructions as i64),
                ..RedundancyRow::default()
            }
        }))
    }
}
