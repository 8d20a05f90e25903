//! Reads a table in Parquet, a batch of rows at a time.

use std::{cell, fmt::Display, io, panic, sync::Once};

use arrow_array::{Array, BinaryArray, StringArray, UInt64Array, cast::AsArray, types::*};
use arrow_schema::{DataType, TimeUnit};
use parquet::arrow::{
    ProjectionMask,
    arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder},
};

use super::{
    ImportError, ImportOptions, Result,
    builder::Builder,
    columns::{Cell, Column, Evidence, Header, Rows},
    input::{Input, check_size, unreadable},
    quoted, refuse,
};

/// What a row counts as toward the limit on the unpacked size.
const ROW_SIZE: u64 = 8;

fn damaged(error: impl Display) -> ImportError {
    match error.to_string() {
        cause if cause.contains("Disabled feature") => ImportError::Input(
            "its compression is not supported; write it with snappy, zstd or none".into(),
        ),
        cause => unreadable(io::Error::other(cause)),
    }
}

/// Calls the library, which panics at some kinds of damage. Those become errors, and print nothing.
fn guarded<T, E: Display>(call: impl FnOnce() -> Result<T, E>) -> Result<T> {
    static HOOK: Once = Once::new();
    thread_local!(static IS_GUARDED: cell::Cell<bool> = const { cell::Cell::new(false) });
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !IS_GUARDED.get() {
                usual(info);
            }
        }));
    });
    IS_GUARDED.set(true);
    let result = panic::catch_unwind(panic::AssertUnwindSafe(call));
    IS_GUARDED.set(false);
    result.map_err(|_| damaged("its parts do not fit together"))?.map_err(damaged)
}

/// One column of a batch.
enum Cells<'a> {
    Absent,
    Numbers(UInt64Array),
    Text(&'a StringArray),
    Bytes(&'a BinaryArray),
}

impl<'a> Cells<'a> {
    /// A negative 64-bit integer stands for the address with the same bits.
    fn new(name: &str, array: &'a dyn Array) -> Result<Self> {
        macro_rules! widened {
            ($type:ty) => {
                Self::Numbers(array.as_primitive::<$type>().unary(|number| number as u64))
            };
        }
        let name = quoted(name.as_bytes());
        Ok(match array.data_type() {
            DataType::Null => Self::Absent,
            DataType::Utf8 => Self::Text(array.as_string()),
            DataType::Binary => Self::Bytes(array.as_binary()),
            DataType::Int8 => widened!(Int8Type),
            DataType::Int16 => widened!(Int16Type),
            DataType::Int32 => widened!(Int32Type),
            DataType::Int64 => widened!(Int64Type),
            DataType::UInt8 => widened!(UInt8Type),
            DataType::UInt16 => widened!(UInt16Type),
            DataType::UInt32 => widened!(UInt32Type),
            DataType::UInt64 => widened!(UInt64Type),
            DataType::Timestamp(TimeUnit::Millisecond, _) => widened!(TimestampMillisecondType),
            DataType::Timestamp(TimeUnit::Microsecond, _) => widened!(TimestampMicrosecondType),
            DataType::Timestamp(TimeUnit::Nanosecond, _) => widened!(TimestampNanosecondType),
            // pandas turns integers into floats where some are missing.
            DataType::Float64 => {
                let exact = 0.0..=(1u64 << f64::MANTISSA_DIGITS) as f64;
                let mut floats = array.as_primitive::<Float64Type>().iter().flatten();
                if let Some(float) = floats.find(|x| x.fract() != 0.0 || !exact.contains(x)) {
                    return refuse(format!("the column {name} holds {float:?}; make it integers"));
                }
                widened!(Float64Type)
            }
            _ => {
                return refuse(format!(
                    "the column {name} has another type than integers or text; cast it"
                ));
            }
        })
    }

    #[inline]
    fn get(&self, row: usize) -> Cell<'a> {
        match *self {
            Self::Numbers(ref array) if array.is_valid(row) => Cell::Number(array.value(row)),
            Self::Text(array) if array.is_valid(row) => Cell::text(array.value(row).as_bytes()),
            Self::Bytes(array) if array.is_valid(row) => Cell::text(array.value(row)),
            _ => Cell::Empty,
        }
    }
}

pub fn read(input: Input, options: &ImportOptions, builder: &mut Builder) -> Result<()> {
    let file = input.into_file()?;
    let size = file.metadata().map_err(unreadable)?.len();
    // Without Arrow's own schema, categories and every kind of string come as plain text.
    let plain = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let table = guarded(|| ParquetRecordBatchReaderBuilder::try_new_with_options(file, plain))?;
    let schema = table.schema().clone();
    let header = Header::new(schema.fields().iter().map(|field| field.name().as_bytes()));
    let used = ProjectionMask::roots(table.parquet_schema(), header.places.into_iter().flatten());
    let mut rows = Rows::new(&header, options.radix, builder)?;
    let mut done = 0;
    let mut batches = guarded(|| table.with_projection(used).with_batch_size(1 << 12).build())?;
    while let Some(batch) = guarded(|| batches.next().transpose())? {
        let column = |place: Option<usize>| {
            let name = place.map(|place| schema.field(place).name());
            match name.and_then(|name| Some((name, batch.column_by_name(name)?))) {
                Some((name, array)) => Cells::new(name, array),
                None => Ok(Cells::Absent),
            }
        };
        let columns = header.places.into_iter().map(column).collect::<Result<Vec<_>>>()?;
        if done == 0 {
            let mut evidence = Evidence::default();
            for column in [Column::Address, Column::Ip] {
                (0..batch.num_rows())
                    .for_each(|row| evidence.add(columns[column as usize].get(row)));
            }
            rows.assume(evidence.radix());
        }
        for row in 0..batch.num_rows() {
            done += 1;
            let cells = std::array::from_fn(|column| columns[column].get(row));
            rows.take(cells, builder).map_err(|error| error.at(format_args!("row {done}")))?;
        }
        check_size(done * ROW_SIZE, size, options.max_size).map_err(unreadable)?;
    }
    Ok(())
}
