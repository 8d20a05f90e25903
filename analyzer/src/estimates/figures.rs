//! Turns a figure into rows of the table `estimates`.

use std::iter::Sum;

use rewake_formats::{
    tables::{EstimateRow, SiteColumns},
    trace::SiteId,
};

use super::Samples;
use crate::engine::{Amounts, Quantity};

/// A site has a row of its own if it has this share of a figure.
const LEAST_SHARE: f64 = 1e-4;

/// A sum over the whole run.
#[derive(Clone, Copy)]
pub struct Figure<'f> {
    pub name: &'f str,
    pub part: Option<&'f str>,
    pub quantity: Quantity,
    /// What one of the quantity adds to the figure, by its site.
    pub worth: &'f dyn Fn(Option<SiteId>) -> f64,
    pub unknown: Unknown,
    /// The same at each site, if sites are to have rows.
    pub unknown_at: Option<&'f dyn Fn(SiteId) -> Unknown>,
    /// What it would be if the code that the samples have missed did nothing else.
    pub if_missed: f64,
}

/// By how much a figure may be less or more than its estimate, since no sample knows what was skimmed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Unknown {
    pub less: u64,
    pub more: u64,
}

impl Sum for Unknown {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        let add = |a: Self, b: Self| Self { less: a.less + b.less, more: a.more + b.more };
        parts.fold(Self::default(), add)
    }
}

impl<'f> Figure<'f> {
    /// The plain sum of a quantity that does not depend on the past.
    pub fn new(name: &'f str, quantity: Quantity, if_missed: f64) -> Self {
        let unknown = Unknown::default();
        Self { name, part: None, quantity, worth: &|_| 1.0, unknown, unknown_at: None, if_missed }
    }

    /// The row of the whole run, and then those of sites.
    pub fn rows(
        &self,
        samples: &Samples,
        columns: impl Fn(SiteId) -> SiteColumns,
    ) -> Vec<EstimateRow> {
        let sums =
            samples.by_stratum(self.quantity).map(|all| all.map_or(0.0, |all| self.sum(all)));
        let mut sites = Vec::from_iter(samples.by_site([self.quantity]));
        sites.sort_unstable();
        let at_site = |&(site, amount): &(SiteId, u64)| amount as f64 * (self.worth)(Some(site));
        let shift = |own: &(SiteId, u64)| {
            samples.corrections.get(&own.0).map_or(0.0, |factor| at_site(own) * (factor - 1.0))
        };
        let more = self.unknown.more + self.if_missed.ceil() as u64;
        let unknown = Unknown { more, ..self.unknown };
        let whole =
            self.row(samples, &Vec::from_iter(sums), sites.iter().map(shift).sum(), unknown);
        let least = (LEAST_SHARE * whole.estimate as f64).max(1.0);
        let mut rows = vec![whole];
        let Some(unknown_at) = self.unknown_at else { return rows };
        for own @ &(site, _) in sites.iter().filter(|own| at_site(own) >= least) {
            let amount = |all: Option<&Amounts>| all?.get(&Some(site)).copied();
            let amounts = samples.by_stratum(self.quantity).map(|all| amount(all).unwrap_or(0));
            let amounts = Vec::from_iter(amounts.map(|amount| at_site(&(site, amount))));
            let row = self.row(samples, &amounts, shift(own), unknown_at(site));
            rows.push(EstimateRow { site: columns(site), ..row });
        }
        rows
    }

    /// Sites are added in their order, so that the result does not depend on the number of cores.
    fn sum(&self, amounts: &Amounts) -> f64 {
        let mut amounts = Vec::from_iter(amounts);
        amounts.sort_unstable();
        amounts.into_iter().map(|(&site, &amount)| amount as f64 * (self.worth)(site)).sum()
    }

    /// `amounts` are by stratum. `shift` is the change if each site had its true executions.
    fn row(&self, samples: &Samples, amounts: &[f64], shift: f64, unknown: Unknown) -> EstimateRow {
        let weighted =
            amounts.iter().zip(&samples.weights).map(|(own, &weight)| own * weight as f64);
        let estimate = weighted.sum::<f64>().round();
        let seen = amounts.iter().zip(&samples.strata).map(|(own, it)| own / it.most_scale as f64);
        let margin = samples.spread.margin(amounts);
        let by_chance = (estimate + shift.min(0.0) - margin).max(seen.sum()).min(estimate);
        EstimateRow {
            figure: self.name.into(),
            part: self.part.map(Into::into),
            site: SiteColumns::default(),
            estimate: estimate as i64,
            low: (by_chance as u64).saturating_sub(unknown.less) as i64,
            high: (estimate + shift.max(0.0) + margin + unknown.more as f64).ceil() as i64,
            unknown: unknown.more as i64,
        }
    }
}
