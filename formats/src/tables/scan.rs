//! Reads the [brief](Brief) rows of a large table, a row group at a time.

use std::{
    num::NonZeroUsize,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread,
};

use arrow_schema::{DataType, Field, FieldRef, Schema};
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};

use super::{
    Results, TableError,
    brief::{self, Brief},
    reader::{BATCH_ROWS, TRACE, damaged, project},
};
use crate::files::open_source;

/// More would gain little, on a machine that others may share.
const MOST_THREADS: usize = 8;

/// One table of some [`Results`].
pub struct Scan<'r> {
    path: PathBuf,
    metadata: ArrowReaderMetadata,
    /// The one trace whose rows are read.
    only: Option<&'r str>,
}

impl Results {
    /// Opens the table of some brief rows; none if the run did not write it.
    pub fn scan<T: Brief>(&self) -> Result<Option<Scan<'_>>, TableError> {
        if !self.has_table(T::TABLE) {
            return Ok(None);
        }
        let (path, file) = self.open_table(T::TABLE)?;
        let schema = Schema::new(Vec::from_iter(file.schema().fields().iter().map(with_views)));
        let options = ArrowReaderOptions::new().with_schema(Arc::new(schema));
        let metadata = ArrowReaderMetadata::try_new(file.metadata().clone(), options);
        let metadata = metadata.map_err(|error| damaged(&path, error))?;
        Ok(Some(Scan { path, metadata, only: self.chosen_trace() }))
    }
}

/// A view points into the file's dictionary, so that no text is copied.
fn with_views(field: &FieldRef) -> Field {
    let field = Field::clone(field);
    if *field.data_type() == DataType::Utf8 {
        field.with_data_type(DataType::Utf8View)
    } else {
        field
    }
}

impl Scan<'_> {
    /// Passes on the rows of the group with an index.
    pub fn visit<T: Brief>(
        &self,
        group: usize,
        mut visit: impl FnMut(T::Row<'_>),
    ) -> Result<(), TableError> {
        let path = &self.path;
        // Readers of one open file would move each other's position.
        let file = open_source(path).map_err(|error| TableError::Io(path.clone(), error))?;
        let file = ParquetRecordBatchReaderBuilder::new_with_metadata(file, self.metadata.clone());
        let mut columns = T::columns();
        columns.extend(self.only.map(|_| TRACE));
        let file = project(file, &columns).with_row_groups(vec![group]).with_batch_size(BATCH_ROWS);
        for batch in file.build().map_err(|error| damaged(path, error))? {
            let batch = batch.map_err(|error| damaged(path, error))?;
            let traces = self.only.map(|_| <&str as brief::Field>::reader(TRACE, &batch));
            let traces = traces.transpose().map_err(|error| damaged(path, error))?;
            for (index, row) in T::rows(&batch).map_err(|error| damaged(path, error))?.enumerate() {
                if traces.as_ref().map(|trace| trace(index)) == self.only {
                    visit(row);
                }
            }
        }
        Ok(())
    }

    /// What `read` makes of each row group's index, in order. It runs on several cores.
    pub fn map_groups<R: Send>(
        &self,
        read: impl Fn(usize) -> Result<R, TableError> + Sync,
    ) -> Result<Vec<R>, TableError> {
        let groups = self.metadata.metadata().num_row_groups();
        let next = AtomicUsize::new(0);
        let work = || {
            let taken = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
            Vec::from_iter(taken.take_while(|&group| group < groups).map(|it| (it, read(it))))
        };
        let cores = thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let mut results = thread::scope(|scope| {
            // A thread that the system refuses leaves its share to the others.
            let start = |_| thread::Builder::new().spawn_scoped(scope, work).ok();
            let others = Vec::from_iter((1..cores.min(groups).min(MOST_THREADS)).filter_map(start));
            let mut results = work();
            for other in others {
                results
                    .extend(other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            }
            results
        });
        results.sort_by_key(|&(group, _)| group);
        results.into_iter().map(|(_, result)| result).collect()
    }
}
