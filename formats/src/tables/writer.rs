//! Writes a result directory so that no reader ever finds half of one.

use std::{
    fs, io,
    marker::PhantomData,
    path::{Path, PathBuf},
    sync::Arc,
};

use arrow_array::{ArrayRef, RecordBatch, StringArray};
use parquet::{
    arrow::{arrow_reader::ParquetRecordBatchReader, arrow_writer::ArrowColumnChunk},
    errors::ParquetError,
    file::metadata::KeyValue,
};

use super::{
    MetricRow, RUN_KEY, RunInfo, SCHEMA_VERSION, Table, TableError, VERSION_KEY,
    file::{OpenGroup, TableFile},
    reader, table_names, table_path,
};
use crate::files::{Unfinished, without_interruption};

/// Few enough to stay in cache while one column after another is taken from them.
const ROWS_AT_ONCE: usize = 1 << 9;

/// Collects tables in hidden files, and gives them their names only when all are whole.
pub struct ResultWriter {
    directory: PathBuf,
    force: bool,
    pub(super) trace: String,
    tables: Vec<(&'static str, TableFile)>,
}

/// Rows of a table, compressed and ready for its file.
pub struct Encoded<T>(Vec<ArrowColumnChunk>, PhantomData<fn() -> T>);

/// Hands rows to `take` in batches; one, if there are no rows.
fn in_batches<T: Table>(
    trace: &str,
    rows: impl IntoIterator<Item = T>,
    mut take: impl FnMut(&RecordBatch) -> Result<(), ParquetError>,
) -> Result<(), ParquetError> {
    let mut rows = rows.into_iter();
    loop {
        let some: Vec<T> = rows.by_ref().take(ROWS_AT_ONCE).collect();
        let trace = StringArray::from_iter_values(some.iter().map(|_| trace));
        let mut columns = vec![("trace", Arc::new(trace) as ArrayRef, false)];
        T::write(T::NAME, &some.iter().collect::<Vec<_>>(), &mut columns);
        take(&RecordBatch::try_from_iter_with_nullable(columns)?)?;
        if some.len() < ROWS_AT_ONCE {
            return Ok(());
        }
    }
}

impl ResultWriter {
    /// Makes the directory if need be. It fails now, before any long work, if the directory cannot be
    /// written, or holds a table and `force` is not set. `trace` fills the `trace` column.
    pub fn create(directory: &Path, trace: &str, force: bool) -> Result<Self, TableError> {
        let writer =
            Self { directory: directory.into(), force, trace: trace.into(), tables: Vec::new() };
        if directory.exists() && !directory.is_dir() {
            return Err(writer.failure(io::ErrorKind::NotADirectory.into()));
        }
        writer.check_free()?;
        fs::create_dir_all(directory)
            .and_then(|()| Unfinished::create_in(directory))
            .map_err(|error| writer.failure(error))?;
        Ok(writer)
    }

    /// Adds rows to their table. The table exists from then on, even without rows.
    pub fn write<T: Table>(&mut self, rows: impl IntoIterator<Item = T>) -> Result<(), TableError> {
        let trace = self.trace.clone();
        in_batches(&trace, rows, |batch| self.append(T::NAME, batch))
            .map_err(|error| self.failure(io::Error::other(error)))
    }

    /// A function that does most of the work of [`write`](Self::write), and that many threads can call.
    pub fn encoder<T: Table>(
        &self,
    ) -> impl Fn(&mut dyn Iterator<Item = T>) -> Result<Encoded<T>, TableError> + Sync + use<T>
    {
        let directory = self.directory.clone();
        let trace = self.trace.clone();
        move |rows| {
            let mut group = None;
            let written = in_batches(&trace, rows, |batch| {
                let open = group.take().map_or_else(|| OpenGroup::new(batch.schema()), Ok)?;
                group.insert(open).append(batch)
            });
            let columns = written.and_then(|()| group.map_or(Ok(Vec::new()), OpenGroup::close));
            let failure = |error| TableError::Io(directory.clone(), io::Error::other(error));
            Ok(Encoded(columns.map_err(failure)?, PhantomData))
        }
    }

    /// Adds rows that an [`encoder`](Self::encoder) has prepared.
    pub fn write_encoded<T: Table>(&mut self, rows: Encoded<T>) -> Result<(), TableError> {
        self.write::<T>([])?;
        let table = self.tables.iter_mut().find(|(name, _)| *name == T::NAME);
        let written = table.map_or(Ok(()), |(_, table)| table.append_group(rows.0));
        written.map_err(|error| self.failure(io::Error::other(error)))
    }

    /// A writer without tables for the same directory, which another thread can fill.
    pub fn branch(&self) -> Self {
        let directory = self.directory.clone();
        let trace = self.trace.clone();
        Self { directory, force: self.force, trace, tables: Vec::new() }
    }

    /// Takes over the rows of a [`branch`](Self::branch), after its own. Only a table that both have
    /// is copied.
    pub fn absorb(&mut self, branch: Self) -> Result<(), TableError> {
        for (name, table) in branch.tables {
            if self.tables.iter().all(|(known, _)| *known != name) {
                self.tables.push((name, table));
                continue;
            }
            let copy = || {
                let file = table.finish([])?.file().try_clone()?;
                ParquetRecordBatchReader::try_new(file, ROWS_AT_ONCE)?
                    .try_for_each(|batch| self.append(name, &batch?))
            };
            copy().map_err(|error| self.failure(io::Error::other(error)))?;
        }
        Ok(())
    }

    /// Puts the tables in place of any earlier ones, and returns `info` with their names filled in.
    pub fn finish(mut self, mut info: RunInfo) -> Result<RunInfo, TableError> {
        // Readers start from `metrics`, so it goes first and comes last.
        self.write::<MetricRow>([])?;
        self.tables.sort_by_key(|&(name, _)| (name == MetricRow::NAME, name));
        info.tables = self.tables.iter().map(|(name, _)| name.to_string()).collect();
        info.normalize();
        let run = serde_json::to_string(&info).map_err(|error| self.failure(error.into()))?;
        let mut files = Vec::new();
        for (name, table) in std::mem::take(&mut self.tables) {
            let metadata = [(VERSION_KEY, SCHEMA_VERSION.to_string()), (RUN_KEY, run.clone())];
            let file = table.finish(metadata.map(|(key, value)| KeyValue::new(key.into(), value)));
            let file = file.map_err(|error| self.failure(io::Error::other(error)))?;
            file.file().sync_all().map_err(|error| self.failure(error))?;
            files.push((table_path(&self.directory, name), file));
        }
        without_interruption(|| self.replace(files))?;
        Ok(info)
    }

    fn replace(&self, files: Vec<(PathBuf, Unfinished)>) -> Result<(), TableError> {
        self.check_free()?;
        for name in table_names() {
            let path = table_path(&self.directory, name);
            if self.force && reader::is_table(&path) {
                fs::remove_file(&path).map_err(|error| TableError::Io(path, error))?;
            }
        }
        for (path, file) in files {
            file.finish(&path, self.force).map_err(|error| TableError::Io(path, error))?;
        }
        Ok(())
    }

    pub(super) fn append(
        &mut self,
        name: &'static str,
        batch: &RecordBatch,
    ) -> Result<(), ParquetError> {
        if let Some((_, table)) = self.tables.iter_mut().find(|(known, _)| *known == name) {
            return table.append(batch);
        }
        let mut table = TableFile::new(Unfinished::create_in(&self.directory)?, batch.schema())?;
        table.append(batch)?;
        self.tables.push((name, table));
        Ok(())
    }

    fn check_free(&self) -> Result<(), TableError> {
        let mut paths = table_names().map(|name| table_path(&self.directory, name));
        match paths.find(|path| !self.force && path.symlink_metadata().is_ok()) {
            Some(path) => Err(TableError::Exists(path)),
            None => Ok(()),
        }
    }

    fn failure(&self, error: io::Error) -> TableError {
        TableError::Io(self.directory.clone(), error)
    }
}
