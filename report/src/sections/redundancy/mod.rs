//! A section for each kind of redundant access.

mod advice;
mod charge;
mod sorter;
mod survey;
mod table;
mod zeros;

use std::collections::BTreeSet;

use advice::{Advice, Evidence};
use charge::Charges;
use rewake_formats::tables::{TableError, WastedAccess, metric};
use survey::{Amount, Survey, Total};
use table::{Sum, Sums};

use super::{heaviest, sum};
use crate::{
    model::{Finding, Measure, Section, Waste},
    places::Place,
    run::{Run, total},
    text::{count, plural, size},
};

/// The words for one kind.
struct Kind {
    name: &'static str,
    title: &'static str,
    noun: &'static str,
    /// What one of the accesses is called where they are folded.
    folded: &'static str,
    /// The metric that its bytes are a share of, and that metric in words.
    whole: (&'static str, &'static str),
    /// The role of the other end of a pair.
    role: &'static str,
    /// How many of its bytes weigh as much as one of a needless access.
    discount: u64,
    advise: fn(&Evidence) -> Advice,
}

const STORED: (&str, &str) = (metric::BYTES_STORED, "the bytes stored");
const LOADED: (&str, &str) = (metric::BYTES_LOADED, "the bytes loaded");

const KINDS: [Kind; 4] = [
    Kind {
        name: "dead_store",
        title: "Dead stores",
        noun: "store",
        folded: "dead store",
        whole: STORED,
        role: "overwritten by",
        discount: 1,
        advise: advice::dead_store,
    },
    Kind {
        name: "silent_store",
        title: "Silent stores",
        noun: "store",
        folded: "silent store",
        whole: STORED,
        role: "last written by",
        discount: 1,
        advise: advice::silent_store,
    },
    Kind {
        name: "redundant_load",
        title: "Redundant loads",
        noun: "load",
        folded: "redundant load",
        whole: LOADED,
        role: "last loaded by",
        discount: 1,
        advise: advice::redundant_load,
    },
    // A narrower type saves room in caches and vectors, but the load stays.
    Kind {
        name: "redundant_zero",
        title: "Redundant zeros",
        noun: "load",
        folded: "zero-padded load",
        whole: LOADED,
        role: "",
        discount: 4,
        advise: advice::redundant_zero,
    },
];

/// A large program has millions of rows, so only those of the findings that may be listed are kept.
pub(super) fn sections<'r>(run: &'r Run, listed: usize) -> Result<Vec<Section<'r>>, TableError> {
    if !KINDS.iter().any(|kind| run.ran(kind.name)) {
        return Ok(Vec::new());
    }
    let scan = run.results.scan::<WastedAccess>()?;
    let charges = Charges::new(run);
    let surveys = scan
        .as_ref()
        .map(|scan| survey::read(run, &charges, scan))
        .transpose()?
        .unwrap_or_default();
    let places = surveys.each_ref().map(Survey::places);
    let places = KINDS.iter().zip(&places);
    let places =
        Vec::from_iter(places.map(|(kind, all)| all.split_at(kind.detailed(run, all, listed))));
    let mut sums = Sums::new();
    let mut groups = BTreeSet::new();
    for (index, (detailed, _)) in places.iter().enumerate() {
        for place in *detailed {
            sums.insert((index, place.place()), Vec::new());
            groups.extend(place.stretches.iter().map(|stretch| stretch.group));
        }
    }
    if let Some(scan) = &scan {
        table::read(run, &charges, scan, groups, &mut sums)?;
    }
    let kinds = KINDS.iter().enumerate().filter(|(_, kind)| run.ran(kind.name));
    let section = |(index, kind): (usize, &Kind)| {
        let mut section = kind.section(run, &surveys[index]);
        let (detailed, others) = places[index];
        for sums in detailed.iter().filter_map(|place| sums.remove(&(index, place.place()))) {
            section.findings.extend(kind.finding(run, &Vec::from_iter(&sums)));
        }
        let unlisted = others.iter().map(|place| (place.site(), total([place.amount.bytes])));
        section.unlisted.extend(unlisted);
        section
    };
    Ok(kinds.map(section).collect())
}

impl Kind {
    /// How many of its places, the largest first, become findings.
    fn detailed(&self, run: &Run, places: &[Total], listed: usize) -> usize {
        let is_worthwhile = |place: &Total| self.waste_of(run, place.amount).is_worthwhile;
        let worthwhile = places.iter().rposition(is_worthwhile).map_or(0, |last| last + 1);
        listed.clamp(worthwhile, places.len())
    }

    /// One without findings.
    fn section<'r>(&self, run: &'r Run, survey: &Survey) -> Section<'r> {
        let folded = total([survey.folded.count]);
        let waste = self.waste_of(run, survey.total());
        Section {
            folded: (folded > 0).then(|| plural(folded, self.folded)),
            folded_waste: Some(self.waste_of(run, survey.avoidable)),
            ..Section::new("redundancy", self.name, self.title, waste, Vec::new())
        }
    }

    fn finding<'r>(&self, run: &'r Run, all: &[&Sum<'r>]) -> Option<Finding<'r>> {
        let story = |sum: &Sum<'r>| {
            let other = sum.other.map(|other| Place::of(&other.site.site));
            (sum.at.inside, other, sum.scope.map(|scope| Place::of(&scope.site)))
        };
        let main = story(heaviest(all, story, |sum| sum.bytes)?);
        let mut usual: Vec<_> = all.iter().copied().filter(|sum| story(sum) == main).collect();
        usual.sort_by_key(|sum| std::cmp::Reverse(sum.bytes));
        let (what, fix) = (self.advise)(&Evidence { run, all, usual: &usual });

        let waste = self.measure(run).waste(sum(all, |sum| sum.bytes), sum(all, |sum| sum.count));
        let Sum { at, other, scope, .. } = usual[0];
        let inside = at.inside.map(|it| format!(" in {}", it.name)).unwrap_or_default();
        let accesses = plural(waste.times, self.noun);
        let bytes = size(waste.amount);
        let mut explanation = format!("{accesses} ({bytes}){inside} {what}");
        if let near @ 1.. = sum(all, |sum| sum.near) {
            explanation += &format!("; {} match only within the tolerance", count(near));
        }
        let related =
            [other.map(|other| (self.role, other.site)), scope.map(|s| ("in the loop", s))];
        let parts = all.iter().flat_map(|sum| sum.parts()).collect();
        Some(Finding {
            related: related.into_iter().flatten().collect(),
            object: heaviest(all, |sum| &sum.object, |sum| sum.bytes)?
                .object
                .as_deref()
                .map(String::from),
            ..Finding::new(run, waste, parts, explanation, fix)
        })
    }

    fn waste_of(&self, run: &Run, amount: Amount) -> Waste {
        self.measure(run).waste(total([amount.bytes]), total([amount.count]))
    }

    fn measure(&self, run: &Run) -> Measure {
        // Judged against all traffic: a program that hardly stores gains little from fewer stores.
        let traffic =
            run.metric(metric::BYTES_LOADED).saturating_add(run.metric(metric::BYTES_STORED));
        let whole = run.metric(self.whole.0);
        let scale = traffic.saturating_mul(self.discount);
        Measure { unit: "bytes", whole, of: self.whole.1, scale }
    }
}
