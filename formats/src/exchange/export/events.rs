//! Writes a Parquet table with a row for each instruction, load and store.

use std::{
    io::{self, Write},
    sync::Arc,
};

use arrow_array::{ArrayRef, BinaryArray, Int64Array, RecordBatch, StringArray, UInt64Array};
use arrow_schema::{DataType, Schema};
use parquet::{
    arrow::{ArrowWriter, arrow_writer::ArrowWriterOptions},
    basic::{Compression, Encoding, ZstdLevel},
    file::{metadata::KeyValue, properties::WriterProperties},
};

use super::{Accessed, Executed, Exporter};
use crate::trace::{ThreadId, ThreadStart};

/// Rows go out at the first stamp after so many.
const READY_ROWS: usize = 1 << 14;
/// More than ordinary instructions make between two stamps.
const FULL_ROWS: usize = 1 << 19;

struct Row {
    position: u64,
    time: u64,
    ip: u64,
    kind: &'static str,
    address: u64,
    size: u16,
    value: Option<u64>,
    /// Where in [`Events::wide`] its value starts.
    wide: Option<u32>,
    /// How many accesses there have been since the last stamp.
    accesses: u32,
}

/// The exporter for data frames.
pub struct Events<W: Write + Send> {
    writer: ArrowWriter<W>,
    thread: (ThreadId, u32),
    instruction: (u64, u64),
    rows: Vec<Row>,
    wide: Vec<u8>,
    /// The last stamp, and how many rows come before it and how many accesses after.
    time: u64,
    timed: usize,
    accesses: u32,
}

fn batch(rows: &[Row], wide: &[u8], (thread, space): (ThreadId, u32)) -> io::Result<RecordBatch> {
    fn column(array: impl arrow_array::Array + 'static) -> ArrayRef {
        Arc::new(array)
    }
    let same = |number: u32| column(Int64Array::from_value(number.into(), rows.len()));
    let signed = |get: fn(&Row) -> Option<u64>| {
        column(Int64Array::from_iter(rows.iter().map(|row| get(row).map(u64::cast_signed))))
    };
    let unsigned =
        |get: fn(&Row) -> Option<u64>| column(UInt64Array::from_iter(rows.iter().map(get)));
    let bytes = |row: &Row| row.wide.map(|start| &wide[start as usize..][..row.size.into()]);
    RecordBatch::try_from_iter_with_nullable([
        ("thread", same(thread.0), false),
        ("position", signed(|row| Some(row.position)), false),
        ("time", signed(|row| Some(row.time)), false),
        ("ip", unsigned(|row| Some(row.ip)), false),
        ("kind", column(StringArray::from_iter_values(rows.iter().map(|row| row.kind))), false),
        ("address", unsigned(|row| Some(row.address)), false),
        ("size", signed(|row| (row.size > 0).then_some(row.size.into())), true),
        ("value", unsigned(|row| row.value), true),
        ("wide_value", column(BinaryArray::from_iter(rows.iter().map(bytes))), true),
        ("process", same(space), false),
    ])
    .map_err(io::Error::other)
}

/// pandas reads integers with nulls among them as floats, which round, unless its own metadata names
/// its nullable types.
fn pandas_types(schema: &Schema) -> KeyValue {
    let nullable = schema.fields().iter().filter(|field| field.is_nullable());
    let columns = nullable.filter_map(|field| {
        let type_name = match field.data_type() {
            DataType::Int64 => "Int64",
            DataType::UInt64 => "UInt64",
            _ => return None,
        };
        Some(serde_json::json!({
            "name": field.name(),
            "field_name": field.name(),
            "pandas_type": type_name.to_lowercase(),
            "numpy_type": type_name,
            "metadata": null,
        }))
    });
    let table = serde_json::json!({
        "index_columns": [],
        "column_indexes": [],
        "columns": Vec::from_iter(columns),
    });
    KeyValue::new("pandas".into(), table.to_string())
}

impl<W: Write + Send> Events<W> {
    /// An exporter that writes to `out`.
    pub fn new(out: W) -> io::Result<Self> {
        let mut properties =
            WriterProperties::builder().set_compression(Compression::ZSTD(ZstdLevel::default()));
        for rising in ["position", "time"] {
            properties = properties
                .set_column_dictionary_enabled(rising.into(), false)
                .set_column_encoding(rising.into(), Encoding::DELTA_BINARY_PACKED);
        }
        let schema = batch(&[], &[], Default::default())?.schema();
        properties = properties.set_key_value_metadata(Some(vec![pandas_types(&schema)]));
        let options = ArrowWriterOptions::new()
            .with_properties(properties.build())
            .with_skip_arrow_metadata(true);
        Ok(Self {
            writer: ArrowWriter::try_new_with_options(out, schema, options)?,
            thread: Default::default(),
            instruction: (0, 0),
            rows: Vec::new(),
            wide: Vec::new(),
            time: 0,
            timed: 0,
            accesses: 0,
        })
    }

    fn push(&mut self, kind: &'static str, address: u64, size: u16, bytes: &[u8]) {
        let (position, ip) = self.instruction;
        let mut word = [0; 8];
        let value = (1..=word.len()).contains(&bytes.len()).then(|| {
            word[..bytes.len()].copy_from_slice(bytes);
            u64::from_le_bytes(word)
        });
        let wide = (bytes.len() > word.len()).then(|| {
            self.wide.extend(bytes);
            (self.wide.len() - bytes.len()) as u32
        });
        let Self { time, accesses, .. } = *self;
        self.rows.push(Row { position, time, ip, kind, address, size, value, wide, accesses });
    }

    fn write_from(&mut self, least: usize) -> io::Result<()> {
        if self.rows.len() >= least {
            self.writer.write(&batch(&self.rows, &self.wide, self.thread)?)?;
            self.rows.clear();
            self.wide.clear();
            self.timed = 0;
            self.accesses = 0;
        }
        Ok(())
    }
}

impl<W: Write + Send> Exporter<'_> for Events<W> {
    fn thread(&mut self, id: ThreadId, start: &ThreadStart) -> io::Result<()> {
        self.thread = (id, start.space.0);
        self.time = 0;
        Ok(())
    }

    /// Spaces the accesses evenly, as the merged order does.
    fn stamp(&mut self, time: u64) -> io::Result<()> {
        let span = u128::from(time.saturating_sub(self.time));
        let parts = u128::from(self.accesses) + 1;
        for row in &mut self.rows[self.timed..] {
            row.time += (span * u128::from(row.accesses) / parts) as u64;
        }
        self.time = self.time.max(time);
        self.timed = self.rows.len();
        self.accesses = 0;
        self.write_from(READY_ROWS)
    }

    fn instruction(
        &mut self,
        Executed { ip, position, retires, facts, .. }: Executed,
    ) -> io::Result<()> {
        self.instruction = (position, ip);
        if retires {
            self.push("instruction", ip, facts.length.into(), &[]);
        }
        self.write_from(FULL_ROWS)
    }

    fn access(&mut self, Accessed { kind, address, size, old, new }: Accessed) -> io::Result<()> {
        self.accesses += 1;
        if kind.reads() {
            self.push("load", address, size, old);
        }
        if kind.writes() {
            self.push("store", address, size, new);
        }
        self.write_from(FULL_ROWS)
    }

    fn end_thread(&mut self) -> io::Result<()> {
        self.write_from(1)
    }

    fn finish(&mut self) -> io::Result<Vec<String>> {
        self.writer.finish()?;
        Ok(Vec::new())
    }
}
