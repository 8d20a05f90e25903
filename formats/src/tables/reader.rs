//! Reads a result directory.

use std::{
    collections::BTreeSet,
    fs::File,
    io,
    path::{Path, PathBuf},
};

use arrow_array::RecordBatch;
use parquet::{
    arrow::{ProjectionMask, arrow_reader::ParquetRecordBatchReaderBuilder},
    file::metadata::RowGroupMetaData,
};

use super::{
    MetricRow, RUN_KEY, RunInfo, SCHEMA_VERSION, Table, TableError, VERSION_KEY, columns::Columns,
    table_path,
};
use crate::files::open_source;

pub(super) const TRACE: &str = "trace";
/// Enough to hide the cost of a batch, and few enough to stay in cache.
pub(super) const BATCH_ROWS: usize = 1 << 10;

type Reader = ParquetRecordBatchReaderBuilder<File>;

/// The tables of one run.
pub struct Results {
    directory: PathBuf,
    info: RunInfo,
    /// The one trace whose rows are read, of results that stack several.
    only: Option<String>,
}

impl Results {
    /// Opens the results in a directory.
    pub fn open(directory: &Path) -> Result<Self, TableError> {
        let metrics = table_path(directory, MetricRow::NAME);
        if !metrics.is_file() {
            return Err(TableError::NoResults(directory.into()));
        }
        Ok(Self { directory: directory.into(), info: open(&metrics)?.1, only: None })
    }

    /// What was analyzed, and how. Of a stack, it tells of the [`only`](Self::only) trace.
    pub fn info(&self) -> &RunInfo {
        self.info
            .stacked
            .iter()
            .find(|run| Some(&run.trace) == self.only.as_ref())
            .unwrap_or(&self.info)
    }

    /// The same for each trace that the tables hold.
    pub fn runs(&self) -> &[RunInfo] {
        if self.info.stacked.is_empty() {
            std::slice::from_ref(&self.info)
        } else {
            &self.info.stacked
        }
    }

    pub(super) fn directory(&self) -> &Path {
        &self.directory
    }

    /// The identities of the traces that the tables hold, in order. Results can stack several.
    pub fn traces(&self) -> Result<Vec<String>, TableError> {
        let mut traces = BTreeSet::new();
        self.batches(
            MetricRow::NAME,
            Some(&[TRACE]),
            |_| true,
            |batch| {
                traces.extend(String::read(TRACE, batch)?);
                Ok(())
            },
        )?;
        Ok(traces.into_iter().collect())
    }

    /// The results of one of the [`traces`](Self::traces).
    pub fn only(self, trace: &str) -> Self {
        Self { only: Some(trace.into()), ..self }
    }

    /// The identity of the trace whose rows are read.
    pub fn trace(&self) -> &str {
        self.only.as_ref().unwrap_or(&self.info.trace)
    }

    /// All rows of a table; none if the run did not write it.
    pub fn read<T: Table>(&self) -> Result<Option<Vec<T>>, TableError> {
        let mut rows = Vec::new();
        Ok(self.visit(|row| rows.push(row))?.then_some(rows))
    }

    /// Passes on a table's rows without holding them all, and says whether the run wrote it.
    pub fn visit<T: Table>(&self, visit: impl FnMut(T)) -> Result<bool, TableError> {
        self.visit_groups(|_| true, visit)
    }

    /// The same, but it may leave out rows that have none of some `texts` in a column.
    pub fn visit_with<T: Table>(
        &self,
        column: &str,
        texts: &[&str],
        visit: impl FnMut(T),
    ) -> Result<bool, TableError> {
        self.visit_groups(|group| texts.iter().any(|text| may_hold(group, column, text)), visit)
    }

    fn visit_groups<T: Table>(
        &self,
        is_chosen: impl Fn(&RowGroupMetaData) -> bool,
        mut visit: impl FnMut(T),
    ) -> Result<bool, TableError> {
        let mut columns = T::names();
        columns.extend(self.only.is_some().then_some(TRACE));
        self.batches(T::NAME, Some(&columns), is_chosen, |batch| {
            let mut rows = T::read(T::NAME, batch)?;
            if let Some(only) = &self.only {
                let mut traces = String::read(TRACE, batch)?.into_iter();
                rows.retain(|_| traces.next().as_ref() == Some(only));
            }
            rows.into_iter().for_each(&mut visit);
            Ok(())
        })
    }

    /// Passes on some `columns` of a table, or all, from the chosen row groups.
    pub(super) fn batches(
        &self,
        table: &str,
        columns: Option<&[&str]>,
        is_chosen: impl Fn(&RowGroupMetaData) -> bool,
        mut visit: impl FnMut(&RecordBatch) -> Result<(), String>,
    ) -> Result<bool, TableError> {
        if !self.has_table(table) {
            return Ok(false);
        }
        let (path, builder) = self.open_table(table)?;
        let groups = builder.metadata().row_groups();
        let groups = (0..groups.len()).filter(|&index| is_chosen(&groups[index])).collect();
        let mut builder = builder.with_row_groups(groups);
        if let Some(columns) = columns {
            builder = project(builder, columns);
        }
        for batch in
            builder.with_batch_size(BATCH_ROWS).build().map_err(|error| damaged(&path, error))?
        {
            let batch = batch.map_err(|error| damaged(&path, error))?;
            visit(&batch).map_err(|error| damaged(&path, error))?;
        }
        Ok(true)
    }

    pub(super) fn has_table(&self, table: &str) -> bool {
        // Only the stack lists this table, though each of its traces has a row there.
        let info = if table == super::TraceRow::NAME { &self.info } else { self.info() };
        info.tables.iter().any(|name| name == table)
    }

    pub(super) fn chosen_trace(&self) -> Option<&str> {
        self.only.as_deref()
    }

    pub(super) fn open_table(&self, table: &str) -> Result<(PathBuf, Reader), TableError> {
        // The name may come from a file's metadata, and must not lead out of the directory.
        if !table.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            let metrics = table_path(&self.directory, MetricRow::NAME);
            return Err(damaged(&metrics, "it lists a table with a wrong name"));
        }
        let path = table_path(&self.directory, table);
        let (builder, info) = open(&path)?;
        if info != self.info {
            return Err(damaged(&path, "it comes from another run than the metrics"));
        }
        Ok((path, builder))
    }
}

/// False only if a group's statistics show that a column lacks a text.
fn may_hold(group: &RowGroupMetaData, column: &str, text: &str) -> bool {
    let chunk = group.columns().iter().find(|chunk| chunk.column_descr().name() == column);
    let Some(statistics) = chunk.and_then(|chunk| chunk.statistics()) else { return true };
    statistics.min_bytes_opt().is_none_or(|least| least <= text.as_bytes())
        && statistics.max_bytes_opt().is_none_or(|most| text.as_bytes() <= most)
}

/// Leaves out all columns but the named ones.
pub(super) fn project(file: Reader, names: &[&str]) -> Reader {
    let indices = names.iter().filter_map(|name| file.schema().index_of(name).ok());
    let columns = ProjectionMask::roots(file.parquet_schema(), indices);
    file.with_projection(columns)
}

/// Whether some release of Rewake wrote this file.
pub(super) fn is_table(path: &Path) -> bool {
    // It is only looked at, and so is no source of what replaces it.
    matches!(open_with(path, |path| File::open(path)), Ok(_) | Err(TableError::TooNew(_)))
}

pub(super) fn open(path: &Path) -> Result<(Reader, RunInfo), TableError> {
    open_with(path, open_source)
}

fn open_with(
    path: &Path,
    open_file: fn(&Path) -> io::Result<File>,
) -> Result<(Reader, RunInfo), TableError> {
    // Checked before opening, which would block on a named pipe.
    if !path.is_file() {
        return Err(damaged(path, "there is no such file"));
    }
    let file = open_file(path).map_err(|error| TableError::Io(path.into(), error))?;
    let builder =
        ParquetRecordBatchReaderBuilder::try_new(file).map_err(|error| damaged(path, error))?;
    let value = |key: &str| {
        let pairs = builder.metadata().file_metadata().key_value_metadata();
        let pair = pairs.into_iter().flatten().find(|pair| pair.key == key);
        pair.and_then(|pair| pair.value.as_deref())
            .ok_or_else(|| damaged(path, "rewake did not write it"))
    };
    if value(VERSION_KEY)?.parse::<u32>().map_err(|error| damaged(path, error))? > SCHEMA_VERSION {
        return Err(TableError::TooNew(path.into()));
    }
    let mut info: RunInfo =
        serde_json::from_str(value(RUN_KEY)?).map_err(|error| damaged(path, error))?;
    info.normalize();
    Ok((builder, info))
}

pub(super) fn damaged(path: &Path, what: impl ToString) -> TableError {
    TableError::Damaged(path.into(), what.to_string())
}
