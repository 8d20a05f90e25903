//! Keeps what the counted slices have found, by the part of the run that they stand for.

use rewake_formats::trace::SiteId;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    spread::Spread,
    strata::{Sort, Stratum, stretch},
    weights::{Calibration, rounded},
};
use crate::{
    contexts::PointSites,
    engine::{Amounts, Quantity, Sheet},
    events::{PointKey, Role},
};

/// How often each site ran. It is known for skimmed slices too.
pub const EXECUTIONS: Quantity = Quantity("executions", 0);

/// So that memory does not follow the run's length, only so many samples are held. Later ones share a
/// stratum until it is this part of the run.
const MOST_HELD: usize = if cfg!(test) { 24 } else { 96 };
const POOL_PART: u64 = 32;
/// The samples have missed a site that ran so many times as often as they suggest.
const MISSED_FACTOR: u64 = 2;

/// Estimates for the whole run.
pub type BySite = FxHashMap<SiteId, u64>;

type Sums = FxHashMap<Quantity, Amounts>;

/// What a slice is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Choice {
    pub role: Role,
    /// A sample is compared with others of its phase.
    pub phase: usize,
    /// Whether it belongs to the same sample as the slice before.
    pub goes_on: bool,
}

impl From<Role> for Choice {
    fn from(role: Role) -> Self {
        Self { role, phase: 0, goes_on: false }
    }
}

/// Where a slice's amounts go, and how many times.
#[derive(Clone, Copy)]
struct Place {
    stratum: usize,
    scale: u64,
}

/// The samples while a pass runs.
pub struct Collector {
    /// Those of the whole run.
    instructions: u64,
    /// By slice; none if it does not count.
    places: Vec<Option<Place>>,
    /// The first has all slices that count once.
    strata: Vec<Stratum>,
    /// By stratum.
    found: Vec<Sums>,
    at_points: FxHashMap<(usize, Quantity), FxHashMap<PointKey, u64>>,
    /// Those of all slices.
    executions: Amounts,
    row_hashes: FxHashSet<u64>,
    /// The instructions in slices that are not skimmed.
    analyzed: u64,
}

impl Collector {
    pub fn new(instructions: u64) -> Self {
        Self {
            instructions,
            places: Vec::new(),
            strata: vec![Stratum::new(Sort::Exact, 0)],
            found: vec![Sums::default()],
            at_points: FxHashMap::default(),
            executions: Amounts::default(),
            row_hashes: FxHashSet::default(),
            analyzed: 0,
        }
    }

    /// Adds the next slice, which has so many instructions.
    pub fn push(&mut self, length: u64, choice: Choice) {
        self.analyzed += if choice.role == Role::Skimmed { 0 } else { length };
        let weight = choice.role.weight();
        let index = match weight {
            0 => return self.places.push(None),
            1 => 0,
            _ => self.stratum_for(choice),
        };
        let stratum = &mut self.strata[index];
        let scale = if stratum.sort == Sort::Held { 1 } else { weight };
        stratum.instructions += length * weight;
        stratum.counted += length;
        stratum.most_scale = stratum.most_scale.max(scale);
        self.places.push(Some(Place { stratum: index, scale }));
    }

    fn stratum_for(&mut self, Choice { phase, goes_on, .. }: Choice) -> usize {
        let last = self.strata[self.strata.len() - 1];
        let has_room =
            last.sort == Sort::Pooled && last.instructions < self.instructions / POOL_PART;
        if !(goes_on || has_room) {
            let sort = if self.strata.len() <= MOST_HELD { Sort::Held } else { Sort::Pooled };
            self.strata.push(Stratum::new(sort, phase));
            self.found.push(Sums::default());
        }
        self.strata.len() - 1
    }

    /// The stratum of a slice whose weight is only known at the end.
    pub fn holder(&self, slice: usize) -> Option<usize> {
        let stratum = self.places[slice]?.stratum;
        (self.strata[stratum].sort == Sort::Held).then_some(stratum)
    }

    pub fn note(&mut self, slice: usize, sheet: Sheet) {
        if let Some(executions) = sheet.amounts.get(&EXECUTIONS) {
            add(&mut self.executions, executions, 1);
        }
        let Some(Place { stratum, scale }) = self.places[slice] else { return };
        for (&quantity, amounts) in &sheet.amounts {
            add(self.found[stratum].entry(quantity).or_default(), amounts, scale);
        }
        for (quantity, point, amount) in sheet.at_points {
            let sums = self.at_points.entry((stratum, quantity)).or_default();
            *sums.entry(point).or_default() += amount * scale;
        }
        self.row_hashes.extend(sheet.row_hashes);
    }

    /// About how many rows the large tables have so far.
    pub fn rows(&self) -> u64 {
        self.row_hashes.len() as u64 * Sheet::ROWS_FOR_EACH_HASH
    }

    /// Weighs the samples.
    pub fn finish(self, point_sites: &PointSites) -> Samples {
        let Self { instructions, mut strata, mut found, at_points, executions, analyzed, .. } =
            self;
        for ((stratum, quantity), amounts) in at_points {
            let sums = found[stratum].entry(quantity).or_default();
            for (point, amount) in amounts {
                *sums.entry(Some(point_sites.site(point))).or_default() += amount;
            }
        }
        stretch(&mut strata, instructions);
        let own = Vec::from_iter(found.iter().map(|found| found.get(&EXECUTIONS)));
        let calibration = Calibration::new(&strata, &own, &executions);
        let planned = Vec::from_iter(strata.iter().map(Stratum::planned_weight));
        let weights = rounded(&strata, &calibration.adjust(&planned));
        let spread = Spread::new(&strata, &weights, |planned| calibration.adjust(planned));
        let mut samples = Samples {
            strata,
            found,
            weights,
            spread,
            analyzed,
            missed_share: 0.0,
            corrections: FxHashMap::default(),
        };
        let estimates = samples.by_site([EXECUTIONS]);
        let missed = executions.iter().filter_map(|(&site, &count)| {
            let estimate = estimates.get(&site?).copied().unwrap_or(0);
            (count > MISSED_FACTOR * estimate).then(|| count - estimate)
        });
        let correction =
            |(&site, &estimate)| (site, executions[&Some(site)] as f64 / estimate as f64);
        samples.corrections = estimates.iter().map(correction).collect();
        samples.missed_share = missed.sum::<u64>() as f64 / instructions.max(1) as f64;
        samples
    }
}

fn add(sums: &mut Amounts, amounts: &Amounts, scale: u64) {
    for (&site, amount) in amounts {
        *sums.entry(site).or_default() += amount * scale;
    }
}

/// The samples of a whole run.
pub struct Samples {
    pub(super) strata: Vec<Stratum>,
    /// By stratum: its amounts, and how often they count.
    found: Vec<Sums>,
    pub weights: Vec<u64>,
    pub(super) spread: Spread,
    /// For each site that they have: its true executions over their estimate.
    pub(super) corrections: FxHashMap<SiteId, f64>,
    /// The instructions in slices that are not skimmed.
    pub analyzed: u64,
    /// The share of the run in code that they have missed, such as that of a short phase.
    pub missed_share: f64,
}

impl Samples {
    /// Whether all slices count once.
    pub fn are_exact(&self) -> bool {
        self.strata.len() == 1
    }

    pub fn total(&self, quantity: Quantity) -> u64 {
        self.weighted(quantity).map(|(_, amount)| amount).sum()
    }

    /// The sum of some quantities at each site.
    pub fn by_site(&self, quantities: impl IntoIterator<Item = Quantity>) -> BySite {
        let mut sums = BySite::default();
        for (site, amount) in quantities.into_iter().flat_map(|quantity| self.weighted(quantity)) {
            if let Some(site) = site {
                *sums.entry(site).or_default() += amount;
            }
        }
        sums
    }

    pub(super) fn by_stratum(&self, quantity: Quantity) -> impl Iterator<Item = Option<&Amounts>> {
        self.found.iter().map(move |found| found.get(&quantity))
    }

    fn weighted(&self, quantity: Quantity) -> impl Iterator<Item = (Option<SiteId>, u64)> {
        self.by_stratum(quantity).zip(&self.weights).flat_map(|(amounts, weight)| {
            amounts.into_iter().flatten().map(move |(&site, amount)| (site, amount * weight))
        })
    }
}
