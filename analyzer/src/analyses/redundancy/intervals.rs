//! The figures of an estimate: each kind's bytes, and those of the class `data`.

use rewake_formats::{
    tables::{TableError, estimate},
    trace::SiteId,
};

use super::{
    Redundancy,
    findings::{Findings, Kind, Pair, Trait},
};
use crate::{
    analyses::{
        Output,
        first_touches::Touches::{self, *},
    },
    engine::{Quantity, Sheet},
    estimates::{BySite, Figure, Samples, Unknown},
    facts::class::Class,
};

fn all_bytes(kind: Kind) -> Quantity {
    Quantity(kind.name(), 0)
}

/// Those whose class is their site's.
fn plain_bytes(kind: Kind) -> Quantity {
    Quantity(kind.name(), 1)
}

pub fn measure(findings: &Findings, sheet: &mut Sheet) {
    for (words, [_, bytes]) in findings.sampled.rows() {
        let pair = Pair::of_words(words);
        sheet.expect_row(pair);
        sheet.add_at_point(all_bytes(pair.kind()), pair.point(), bytes);
        if !pair.has(Trait::Fresh) && !pair.has(Trait::Reused) {
            sheet.add_at_point(plain_bytes(pair.kind()), pair.point(), bytes);
        }
    }
}

pub fn write(analysis: &Redundancy, output: &mut Output) -> Result<(), TableError> {
    let Some(samples) = output.samples else { return Ok(()) };
    let is_data = |site: SiteId| analysis.classes[site.index()] == Class::Data;
    let missed = samples.missed_share;
    for kind in Kind::ALL.into_iter().filter(|&kind| analysis.has(kind)) {
        let is_store = matches!(kind, Kind::DeadStore | Kind::SilentStore);
        let whole = if is_store { Stored } else { Loaded };
        let if_missed = missed * samples.total(whole.quantity()) as f64;
        let doubts = Doubts::new(samples, kind, all_bytes(kind));
        let all = Figure::new(kind.name(), all_bytes(kind), if_missed);
        output.estimate(Figure { unknown: doubts.sum(|_| true), ..all })?;
        let doubts = Doubts::new(samples, kind, plain_bytes(kind));
        output.estimate(Figure {
            part: Some(estimate::DATA),
            quantity: plain_bytes(kind),
            worth: &|site| site.is_some_and(is_data).into(),
            unknown: doubts.sum(is_data),
            unknown_at: Some(&|site| doubts.at(site)),
            ..all
        })?;
    }
    Ok(())
}

/// What first touches leave open. All are bytes.
#[derive(Default)]
struct Doubts {
    found: BySite,
    /// The most that there can be.
    ceilings: BySite,
    /// First touches that may be findings, and those that may wrongly be.
    may_add: BySite,
    may_remove: BySite,
    /// What first touches may add at any sites.
    may_add_anywhere: Option<u64>,
}

impl Doubts {
    fn new(samples: &Samples, kind: Kind, quantity: Quantity) -> Self {
        let touches = |touches: Touches| samples.by_site([touches.quantity()]);
        let none = Self { found: samples.by_site([quantity]), ..Self::default() };
        match kind {
            // A first store may kill a skimmed one.
            Kind::DeadStore => Self {
                ceilings: touches(Stored),
                may_add_anywhere: Some(samples.total(FirstStored.quantity())),
                ..none
            },
            // That a store is silent is certain, but its class depends on the last one, which a load
            // since the skim does not reveal.
            Kind::SilentStore => Self {
                ceilings: samples.by_site([all_bytes(kind)]),
                may_add_anywhere: Some(
                    samples.total(FirstStored.quantity())
                        + samples.total(FirstLoadedOfChanging.quantity()),
                ),
                ..none
            },
            // A first load is compared with one before the skim, if there is any.
            Kind::RedundantLoad => Self {
                ceilings: touches(Loaded),
                may_add: touches(FirstLoaded),
                may_remove: touches(FirstLoadedOfChanging),
                ..none
            },
            Kind::RedundantZero => none,
        }
    }

    fn at(&self, site: SiteId) -> Unknown {
        let own = |all: &BySite| all.get(&site).copied().unwrap_or(0);
        let found = own(&self.found);
        let room = own(&self.ceilings).saturating_sub(found);
        let may_add = self.may_add_anywhere.unwrap_or(own(&self.may_add));
        Unknown { less: own(&self.may_remove).min(found), more: may_add.min(room) }
    }

    fn sum(&self, is_chosen: impl Fn(SiteId) -> bool) -> Unknown {
        let sites = self.ceilings.keys().copied().filter(|&site| is_chosen(site));
        let sum: Unknown = sites.map(|site| self.at(site)).sum();
        Unknown { more: sum.more.min(self.may_add_anywhere.unwrap_or(u64::MAX)), ..sum }
    }
}
