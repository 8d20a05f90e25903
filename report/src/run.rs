//! What every section needs to know of the run: its totals and its sites.

use std::collections::HashMap;

use rewake_formats::tables::{
    ContextRow, MetricRow, Results, SiteColumns, SiteRow, TableError, metric,
};

/// The tables of a run, with `metrics`, `sites` and `contexts` at hand.
pub(crate) struct Run<'r> {
    pub results: &'r Results,
    metrics: HashMap<String, i64>,
    sites: HashMap<i64, SiteRow>,
    contexts: HashMap<i64, ContextRow>,
}

impl<'r> Run<'r> {
    pub fn read(results: &'r Results) -> Result<Self, TableError> {
        let metrics = results.read::<MetricRow>()?.unwrap_or_default();
        let sites = results.read::<SiteRow>()?.unwrap_or_default();
        let contexts = results.read::<ContextRow>()?.unwrap_or_default();
        Ok(Self {
            results,
            contexts: contexts.into_iter().map(|row| (row.context_id, row)).collect(),
            metrics: metrics.into_iter().map(|row| (row.name, row.value)).collect(),
            sites: sites.into_iter().filter_map(|row| Some((row.site.site_id?, row))).collect(),
        })
    }

    /// A figure of the whole run; 0 if it has none of that name.
    pub fn metric(&self, name: &str) -> u64 {
        total(self.metrics.get(name).copied())
    }

    pub fn ran(&self, analysis: &str) -> bool {
        self.results.info().analyses.iter().any(|name| name == analysis)
    }

    pub fn site(&self, id: Option<i64>) -> Option<&SiteRow> {
        self.sites.get(&id?)
    }

    pub fn context(&self, id: i64) -> Option<&ContextRow> {
        self.contexts.get(&id)
    }

    pub fn sites(&self) -> impl Iterator<Item = &SiteRow> {
        self.sites.values()
    }

    /// Without optimisation, a compiler keeps every variable in a slot below the frame pointer.
    pub fn looks_unoptimised(&self) -> bool {
        let uses_slot =
            |text: &str| text.split(' ').any(|w| w.starts_with('-') && w.contains("(%rbp)"));
        let slots = self.sites().filter(|row| uses_slot(&row.disassembly));
        total(slots.map(|row| row.executions)) > self.metric(metric::INSTRUCTIONS) / 8
    }

    pub fn in_loader(&self, site: &SiteColumns) -> bool {
        self.site(site.site_id).is_some_and(|row| row.loader)
    }
}

/// Adds up counts. The tables may hold anything, so it cannot overflow, and it is never negative.
pub(crate) fn total(counts: impl IntoIterator<Item = i64>) -> u64 {
    counts.into_iter().fold(0, i64::saturating_add).max(0) as u64
}
