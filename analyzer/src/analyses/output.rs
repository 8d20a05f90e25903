//! Where analyses put their rows.

use rewake_formats::{
    tables::{MetricRow, ResultWriter, SiteColumns, TableError},
    trace::SiteId,
};

use crate::{
    contexts::Numbering, engine::Timings, names::Names, objects::ObjectNames, origin::Finder,
    subject::Subject,
};

/// The tables being written, and what is needed to fill them.
pub struct Output<'a> {
    /// What was analyzed.
    pub subject: &'a Subject<'a>,
    /// Its history, if some analysis looks for origins.
    pub origins: Option<&'a dyn Finder>,
    /// The names of its sites.
    pub names: &'a Names<'a>,
    /// The ids of its contexts.
    pub contexts: &'a Numbering,
    /// The ids and names of its data objects.
    pub objects: &'a ObjectNames,
    /// The tables.
    pub tables: &'a mut ResultWriter,
    /// Where further passes over the trace leave their times.
    pub timings: &'a Timings,
}

impl<'a> Output<'a> {
    /// Adds figures to the `metrics` table.
    pub fn metrics(&mut self, figures: &[(&str, u64)]) -> Result<(), TableError> {
        let row =
            |&(name, value): &(&str, u64)| MetricRow { name: name.into(), value: value as i64 };
        self.tables.write(figures.iter().map(row))
    }

    /// A function from a site to its columns, which can be used while a table is written.
    pub fn site_columns(&self) -> impl Fn(SiteId) -> SiteColumns + use<'a> {
        let names = self.names;
        move |site| names.of(site).columns(Some(site))
    }
}
