//! Where analyses put their rows.

use std::ops::Range;

use rewake_formats::{
    tables::{MetricRow, ResultWriter, SiteColumns, Table, TableError},
    trace::SiteId,
};

use crate::{
    contexts::Numbering,
    engine::{Crew, Meter, Timings},
    estimates::{Figure, Samples},
    names::Names,
    objects::ObjectNames,
    origin::Finder,
    subject::Subject,
};

/// The rows that one task sorts or encodes. There can be millions.
pub const TASK_ROWS: usize = if cfg!(test) { 1 << 5 } else { 1 << 16 };

/// The tables being written, and what is needed to fill them.
pub struct Output<'a> {
    /// What was analyzed.
    pub subject: &'a Subject<'a>,
    /// Its history, if some analysis looks for origins.
    pub origins: Option<&'a dyn Finder>,
    /// What its samples have found, if the counts are estimates.
    pub samples: Option<&'a Samples>,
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
    /// Counts the tasks that are done.
    pub meter: &'a Meter<'a>,
}

impl<'a> Output<'a> {
    /// Adds figures to the `metrics` table.
    pub fn metrics(&mut self, figures: &[(&str, u64)]) -> Result<(), TableError> {
        let row =
            |&(name, value): &(&str, u64)| MetricRow { name: name.into(), value: value as i64 };
        self.tables.write(figures.iter().map(row))
    }

    /// Adds a figure to the `estimates` table, unless the counts are exact.
    pub fn estimate(&mut self, figure: Figure) -> Result<(), TableError> {
        let Some(samples) = self.samples else { return Ok(()) };
        self.tables.write(figure.rows(samples, self.site_columns()))
    }

    /// Adds to a table that may be large, on all cores. `rows` gives those for a range of `count` items.
    pub fn write_large<T: Table, Rows: Iterator<Item = T>>(
        &mut self,
        count: usize,
        rows: impl Fn(Range<usize>) -> Rows + Sync,
    ) -> Result<(), TableError> {
        let encode = self.tables.encoder();
        let ranges = (0..count).step_by(TASK_ROWS).map(|start| start..count.min(start + TASK_ROWS));
        let meter = self.meter;
        meter.expect(ranges.len() as u64);
        let groups = Crew::within_task(self.timings, self.subject.options.jobs, |crew| {
            crew.map("encode", ranges, |range| {
                encode(&mut rows(range)).inspect(|_| meter.advance(1))
            })
        });
        self.tables.write::<T>([])?;
        groups.into_iter().try_for_each(|group| self.tables.write_encoded(group?))
    }

    /// A function from a site to its columns, which can be used while a table is written.
    pub fn site_columns(&self) -> impl Fn(SiteId) -> SiteColumns + use<'a> {
        let names = self.names;
        move |site| names.of(site).columns(Some(site))
    }
}
