//! Turns Rust values into Arrow columns and back.

use std::sync::Arc;

use arrow_array::{
    Array, ArrayRef, BooleanArray, Float64Array, Int64Array, RecordBatch, StringArray,
};
use rustc_hash::FxHashMap;

use super::Text;

/// A column's name, its values, and whether it may hold nulls.
pub type Column = (&'static str, ArrayRef, bool);

/// A value that takes one column, or a struct that takes those of its fields.
pub trait Columns: Sized {
    /// Appends the columns of `values`. A plain value's column gets `name`.
    fn write(name: &'static str, values: &[&Self], out: &mut Vec<Column>);

    /// Reads what [`write`](Self::write) wrote.
    fn read(name: &str, batch: &RecordBatch) -> Result<Vec<Self>, String>;

    /// The names of the columns of a struct.
    fn names() -> Vec<&'static str> {
        let mut columns = Vec::new();
        Self::write("", &[], &mut columns);
        columns.into_iter().map(|(name, ..)| name).collect()
    }
}

pub fn column<'a, A: Array + 'static>(name: &str, batch: &'a RecordBatch) -> Result<&'a A, String> {
    let column = batch.column_by_name(name).ok_or_else(|| format!("it has no column {name}"))?;
    column.as_any().downcast_ref().ok_or_else(|| format!("column {name} has the wrong type"))
}

fn without_nulls<T>(name: &str, batch: &RecordBatch) -> Result<Vec<T>, String>
where
    Option<T>: Columns,
{
    let values: Option<_> = Option::<T>::read(name, batch)?.into_iter().collect();
    values.ok_or_else(|| format!("column {name} has a null"))
}

macro_rules! plain {
    ($($type:ty: $array:ty, $view:path;)*) => {$(
        impl Columns for Option<$type> {
            fn write(name: &'static str, values: &[&Self], out: &mut Vec<Column>) {
                let array: $array = values.iter().map(|value| value.as_ref().map($view)).collect();
                out.push((name, Arc::new(array), true));
            }

            fn read(name: &str, batch: &RecordBatch) -> Result<Vec<Self>, String> {
                Ok(column::<$array>(name, batch)?.iter().map(|v| v.map(Into::into)).collect())
            }
        }

        impl Columns for $type {
            fn write(name: &'static str, values: &[&Self], out: &mut Vec<Column>) {
                let array: $array = values.iter().copied().map($view).map(Some).collect();
                out.push((name, Arc::new(array), false));
            }

            fn read(name: &str, batch: &RecordBatch) -> Result<Vec<Self>, String> {
                without_nulls(name, batch)
            }
        }
    )*};
}

plain! {
    i64: Int64Array, Clone::clone;
    f64: Float64Array, Clone::clone;
    bool: BooleanArray, Clone::clone;
    String: StringArray, String::as_str;
}

/// The rows of a batch that have the same text share it.
impl Columns for Option<Text> {
    fn write(name: &'static str, values: &[&Self], out: &mut Vec<Column>) {
        let array: StringArray = values.iter().map(|value| value.as_deref()).collect();
        out.push((name, Arc::new(array), true));
    }

    fn read(name: &str, batch: &RecordBatch) -> Result<Vec<Self>, String> {
        let mut known = FxHashMap::default();
        let mut last = Text::new();
        let mut shared = |text| {
            if last != text {
                last = known.entry(text).or_insert_with(|| Text::from(text)).clone();
            }
            last.clone()
        };
        Ok(column::<StringArray>(name, batch)?.iter().map(|text| text.map(&mut shared)).collect())
    }
}

impl Columns for Text {
    fn write(name: &'static str, values: &[&Self], out: &mut Vec<Column>) {
        out.push((name, Arc::new(StringArray::from_iter_values(values.iter().copied())), false));
    }

    fn read(name: &str, batch: &RecordBatch) -> Result<Vec<Self>, String> {
        without_nulls(name, batch)
    }
}

/// Declares a struct whose fields are columns.
macro_rules! row {
    ($(#[$doc:meta])* $row:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq)]
        pub struct $row { $($(#[$field_doc])* pub $field: $type,)* }

        impl Columns for $row {
            fn write(_: &'static str, rows: &[&Self], out: &mut Vec<Column>) {
                $(
                    let values: Vec<_> = rows.iter().map(|row| &row.$field).collect();
                    <$type>::write(stringify!($field), &values, out);
                )*
            }

            fn read(_: &str, batch: &arrow_array::RecordBatch) -> Result<Vec<Self>, String> {
                $(let mut $field = <$type>::read(stringify!($field), batch)?.into_iter();)*
                let mut rows = Vec::with_capacity(batch.num_rows());
                rows.extend(std::iter::from_fn(|| Some(Self { $($field: $field.next()?,)* })));
                Ok(rows)
            }
        }
    };
}

/// Declares several such structs. One with a name after `in` is a table's row.
macro_rules! rows {
    ($($(#[$doc:meta])* $row:ident $(in $table:literal)? { $($fields:tt)* })*) => {
        /// The names of this module's tables.
        pub(in crate::tables) const NAMES: &[&str] = &[$($($table,)?)*];
        $(
            $crate::tables::columns::row! { $(#[$doc])* $row { $($fields)* } }

            $(impl $crate::tables::Table for $row { const NAME: &'static str = $table; })?
        )*
    };
}

pub(super) use {row, rows};
