//! What every section needs to know of the run: its totals, its sites, and what the user selected.

use std::collections::HashMap;

use rewake_formats::tables::{
    ContextRow, EstimateRow, MetricRow, Results, SiteColumns, SiteRow, TableError, metric,
};

use crate::{
    by_id::ById, coverage, filter::Filter, phases::Phases, places::Places, text::plural,
    threads::side_by_side,
};

/// The tables of a run, with `metrics`, `sites` and `contexts` at hand.
pub struct Run<'r> {
    pub(crate) results: &'r Results,
    pub(crate) filter: Filter,
    pub(crate) places: Places,
    pub(crate) phases: Option<Phases>,
    pub(crate) estimates: Vec<EstimateRow>,
    pub(crate) contexts: ById<ContextRow>,
    metrics: HashMap<String, i64>,
    sites: ById<SiteRow>,
}

impl<'r> Run<'r> {
    /// Reads those three tables, and any phases and intervals. Sections keep to what `filter` selects.
    pub fn read(results: &'r Results, filter: Filter) -> Result<Self, TableError> {
        let metrics = results.read::<MetricRow>()?.unwrap_or_default();
        let (sites, contexts) = side_by_side(|| read_sites(results), || read_contexts(results));
        let sites = sites?;
        let contexts = contexts?;
        let run = Self {
            results,
            filter,
            phases: None,
            estimates: results.read()?.unwrap_or_default(),
            places: Places::new(sites.rows()),
            contexts,
            metrics: metrics.into_iter().map(|row| (row.name, row.value)).collect(),
            sites,
        };
        Ok(Self { phases: Phases::read(&run)?, ..run })
    }

    /// A figure of the whole run; 0 if it has none of that name.
    pub fn metric(&self, name: &str) -> u64 {
        total(self.metrics.get(name).copied())
    }

    pub(crate) fn metrics(&self) -> impl Iterator<Item = (&String, &i64)> {
        self.metrics.iter()
    }

    /// The size of the run, in words.
    pub(crate) fn totals(&self) -> String {
        let mut totals = vec![
            plural(self.metric(metric::INSTRUCTIONS), "instruction"),
            plural(self.metric(metric::LOADS), "load"),
            plural(self.metric(metric::STORES), "store"),
            plural(self.metric(metric::THREADS), "thread"),
        ];
        if let processes @ 2.. = self.metric(metric::PROCESSES) {
            totals.push(plural(processes, "process"));
        }
        totals.join(", ")
    }

    /// What a reader must know before trusting any figure.
    pub fn warnings(&self) -> Vec<String> {
        let info = self.results.info();
        let mut warnings = coverage::sentences(&info.coverage);
        warnings.extend(info.skipped.iter().map(|(name, why)| format!("Skipped {name}: {why}")));
        warnings.extend(info.warnings.iter().map(|warning| format!("Warning: {warning}")));
        if self.tells_threads_apart() {
            warnings.push("Analyses whose tables do not tell threads apart are left out".into());
        }
        warnings
    }

    /// Whether the user asks about some threads of several.
    pub(crate) fn tells_threads_apart(&self) -> bool {
        !self.filter.threads.is_empty() && self.metric(metric::THREADS) > 1
    }

    /// Whether the user's filters keep the rows of a site.
    pub(crate) fn selects(&self, site: &SiteColumns) -> bool {
        self.filter.selects(site)
    }

    /// The same for a thread. A section that asks sets [`by_thread`](crate::Section::by_thread).
    pub(crate) fn selects_thread(&self, thread: i64) -> bool {
        self.filter.threads.is_empty() || self.filter.threads.contains(&thread)
    }

    pub(crate) fn ran(&self, analysis: &str) -> bool {
        self.results.info().analyses.iter().any(|name| name == analysis)
    }

    /// A row of `sites`.
    pub fn site(&self, id: Option<i64>) -> Option<&SiteRow> {
        self.sites.get(id?)
    }

    /// A row of `contexts`.
    pub fn context(&self, id: i64) -> Option<&ContextRow> {
        self.contexts.get(id)
    }

    /// The steps of a context, the last call first and without the root.
    pub fn path(&self, id: i64) -> impl Iterator<Item = &ContextRow> {
        // A parent's id is the smaller, so that not even a damaged table can lead in a circle.
        let parent = |row: &ContextRow| row.parent_id.filter(|&parent| parent < row.context_id);
        std::iter::successors(self.context(id), move |row| self.context(parent(row)?))
            .filter(|row| row.parent_id.is_some())
    }

    /// All rows of `sites`, by rising id.
    pub fn sites(&self) -> impl Iterator<Item = &SiteRow> {
        self.sites.rows().iter()
    }

    /// Without optimisation, a compiler keeps every variable in a slot below the frame pointer.
    pub(crate) fn looks_unoptimised(&self) -> bool {
        let is_slot = |word: &str| word.starts_with('-') && word.contains("(%rbp)");
        let uses_slot = |text: &str| text.contains("(%rbp)") && text.split(' ').any(is_slot);
        let slots = self.sites().filter(|row| uses_slot(&row.disassembly));
        total(slots.map(|row| row.executions)) > self.metric(metric::INSTRUCTIONS) / 8
    }

    pub(crate) fn in_loader(&self, site: &SiteColumns) -> bool {
        self.site(site.site_id).is_some_and(|row| row.loader)
    }
}

fn read_sites(results: &Results) -> Result<ById<SiteRow>, TableError> {
    let mut rows = results.read::<SiteRow>()?.unwrap_or_default();
    rows.retain(|row| row.site.site_id.is_some());
    Ok(ById::new(rows, |row| row.site.site_id.unwrap_or_default()))
}

fn read_contexts(results: &Results) -> Result<ById<ContextRow>, TableError> {
    let rows = results.read::<ContextRow>()?.unwrap_or_default();
    Ok(ById::new(rows, |row| row.context_id))
}

/// Adds up counts. The tables may hold anything, so it cannot overflow, and it is never negative.
pub(crate) fn total(counts: impl IntoIterator<Item = i64>) -> u64 {
    counts.into_iter().fold(0, i64::saturating_add).max(0) as u64
}
