//! One table's Parquet file, and its row groups, which any thread can encode.

use std::io::{self, Write};

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use parquet::{
    arrow::{
        ArrowWriter,
        arrow_writer::{
            ArrowColumnChunk, ArrowColumnWriter, ArrowRowGroupWriterFactory, ArrowWriterOptions,
            compute_leaves,
        },
    },
    basic::{Compression, ZstdLevel},
    errors::Result,
    file::{metadata::KeyValue, properties::WriterProperties, writer::SerializedFileWriter},
};

use crate::files::Unfinished;

/// A row group ends once it has this many rows, so that memory stays bounded.
const GROUP_ROWS: usize = 1 << 20;

fn start<W: Write + Send>(
    sink: W,
    schema: SchemaRef,
) -> Result<(SerializedFileWriter<W>, ArrowRowGroupWriterFactory)> {
    let compression = Compression::ZSTD(ZstdLevel::default());
    let properties = WriterProperties::builder().set_compression(compression).build();
    // Without Arrow's own copy of the schema, pyarrow shows the file's metadata with the table.
    let options =
        ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
    ArrowWriter::try_new_with_options(sink, schema, options)?.into_serialized_writer()
}

/// A row group that takes more rows.
pub struct OpenGroup {
    columns: Vec<ArrowColumnWriter>,
    rows: usize,
}

impl OpenGroup {
    pub fn new(schema: SchemaRef) -> Result<Self> {
        Ok(Self { columns: start(io::sink(), schema)?.1.create_column_writers(0)?, rows: 0 })
    }

    pub fn append(&mut self, batch: &RecordBatch) -> Result<()> {
        let mut columns = self.columns.iter_mut();
        for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            for (leaf, column) in compute_leaves(field, array)?.iter().zip(&mut columns) {
                column.write(leaf)?;
            }
        }
        self.rows += batch.num_rows();
        Ok(())
    }

    /// Its columns; none if it has no rows.
    pub fn close(self) -> Result<Vec<ArrowColumnChunk>> {
        let columns = self.columns.into_iter().filter(|_| self.rows > 0);
        columns.map(ArrowColumnWriter::close).collect()
    }
}

pub struct TableFile {
    file: SerializedFileWriter<Unfinished>,
    open: Option<OpenGroup>,
}

impl TableFile {
    pub fn new(file: Unfinished, schema: SchemaRef) -> Result<Self> {
        Ok(Self { file: start(file, schema)?.0, open: None })
    }

    pub fn append(&mut self, batch: &RecordBatch) -> Result<()> {
        let mut open = self.open.take().map_or_else(|| OpenGroup::new(batch.schema()), Ok)?;
        open.append(batch)?;
        if self.open.insert(open).rows >= GROUP_ROWS { self.flush() } else { Ok(()) }
    }

    /// Adds a closed row group after all rows so far.
    pub fn append_group(&mut self, columns: Vec<ArrowColumnChunk>) -> Result<()> {
        self.flush()?;
        if columns.is_empty() {
            return Ok(());
        }
        let mut group = self.file.next_row_group()?;
        columns.into_iter().try_for_each(|column| column.append_to_row_group(&mut group))?;
        group.close().map(drop)
    }

    pub fn finish(mut self, metadata: impl IntoIterator<Item = KeyValue>) -> Result<Unfinished> {
        self.flush()?;
        metadata.into_iter().for_each(|entry| self.file.append_key_value_metadata(entry));
        self.file.into_inner()
    }

    fn flush(&mut self) -> Result<()> {
        self.open.take().map_or(Ok(()), |open| self.append_group(open.close()?))
    }
}
