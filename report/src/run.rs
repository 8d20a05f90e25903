//! What every section needs to know of the run: its totals, its sites, and what the user selected.

use std::{collections::HashMap, panic::resume_unwind, thread};

use rewake_formats::tables::{
    ContextRow, EstimateRow, MetricRow, Results, SiteColumns, SiteRow, TableError, metric,
};

use crate::{coverage, filter::Filter, phases::Phases, places::Places, text::plural};

/// The tables of a run, with `metrics`, `sites` and `contexts` at hand.
pub struct Run<'r> {
    pub(crate) results: &'r Results,
    pub(crate) filter: Filter,
    pub(crate) places: Places,
    pub(crate) phases: Option<Phases>,
    pub(crate) estimates: Vec<EstimateRow>,
    metrics: HashMap<String, i64>,
    /// Both by rising id.
    sites: Vec<SiteRow>,
    contexts: Vec<ContextRow>,
}

impl<'r> Run<'r> {
    /// Reads those three tables, and any phases and intervals. Sections keep to what `filter` selects.
    pub fn read(results: &'r Results, filter: Filter) -> Result<Self, TableError> {
        let metrics = results.read::<MetricRow>()?.unwrap_or_default();
        let (sites, contexts) =
            side_by_side(|| results.read::<SiteRow>(), || results.read::<ContextRow>());
        let mut sites = sites?.unwrap_or_default();
        sites.retain(|row| row.site.site_id.is_some());
        sites.sort_unstable_by_key(|row| row.site.site_id);
        let mut contexts = contexts?.unwrap_or_default();
        contexts.sort_unstable_by_key(|row| row.context_id);
        let run = Self {
            results,
            filter,
            phases: None,
            estimates: results.read()?.unwrap_or_default(),
            places: Places::new(&sites),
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
        find(&self.sites, id?, |row| row.site.site_id.unwrap_or_default())
    }

    /// A row of `contexts`.
    pub fn context(&self, id: i64) -> Option<&ContextRow> {
        find(&self.contexts, id, |row| row.context_id)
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
        self.sites.iter()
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

/// Does two things at once, unless the system refuses a thread.
fn side_by_side<A, B: Send>(first: impl FnOnce() -> A, second: impl Fn() -> B + Sync) -> (A, B) {
    thread::scope(|scope| match thread::Builder::new().spawn_scoped(scope, &second) {
        Ok(other) => (first(), other.join().unwrap_or_else(|panic| resume_unwind(panic))),
        Err(_) => (first(), second()),
    })
}

/// The row with an id, among some that are sorted by that. Ids mostly count up from 0.
fn find<T>(rows: &[T], id: i64, id_of: impl Fn(&T) -> i64) -> Option<&T> {
    let guess = rows.get(id as usize).filter(|row| id_of(row) == id);
    guess.or_else(|| rows.get(rows.binary_search_by_key(&id, &id_of).ok()?))
}

/// Adds up counts. The tables may hold anything, so it cannot overflow, and it is never negative.
pub(crate) fn total(counts: impl IntoIterator<Item = i64>) -> u64 {
    counts.into_iter().fold(0, i64::saturating_add).max(0) as u64
}
