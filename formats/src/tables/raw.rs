//! Reads a table by its file's own columns, for SQL, which needs no row type.

use std::{fmt::Display, path::PathBuf};

use arrow_array::{Array, BooleanArray, Float64Array, Int64Array, StringArray, cast::AsArray};
use arrow_schema::DataType;

use super::{
    Results, TableError,
    reader::{damaged, open, project},
};

const BATCH_ROWS: usize = 1 << 16;

/// One of the tables of some [`Results`], with the rows of all its traces.
pub struct RawTable {
    path: PathBuf,
    columns: Vec<(String, ColumnType)>,
}

/// What a column holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnType {
    /// Signed, of 64 bits.
    Integer,
    /// Floating-point, of 64 bits.
    Real,
    /// True or false.
    Boolean,
    /// UTF-8.
    Text,
}

/// Some rows of a column.
#[derive(Clone, Copy)]
pub enum Values<'b> {
    /// Of a [`ColumnType::Integer`].
    Integer(&'b Int64Array),
    /// Of a [`ColumnType::Real`].
    Real(&'b Float64Array),
    /// Of a [`ColumnType::Boolean`].
    Boolean(&'b BooleanArray),
    /// Of a [`ColumnType::Text`].
    Text(&'b StringArray),
}

impl Results {
    /// One of the tables that [`info`](Self::info) lists. Only its list of columns is read.
    pub fn raw(&self, table: &str) -> Result<RawTable, TableError> {
        let (path, file) = self.open_table(table)?;
        let column = |field: &arrow_schema::FieldRef| {
            let sort = match field.data_type() {
                DataType::Int64 => ColumnType::Integer,
                DataType::Float64 => ColumnType::Real,
                DataType::Boolean => ColumnType::Boolean,
                DataType::Utf8 => ColumnType::Text,
                _ => {
                    return Err(damaged(
                        &path,
                        format!("column {} has a wrong type", field.name()),
                    ));
                }
            };
            Ok((field.name().clone(), sort))
        };
        let columns = file.schema().fields().iter().map(column).collect::<Result<_, _>>()?;
        Ok(RawTable { path, columns })
    }
}

impl RawTable {
    /// Their names and types.
    pub fn columns(&self) -> &[(String, ColumnType)] {
        &self.columns
    }

    /// Passes on the named columns of the first `limit` rows, in batches, each with its row count.
    pub fn visit<E: Display>(
        &self,
        names: &[&str],
        limit: Option<usize>,
        mut visit: impl FnMut(usize, Vec<Values>) -> Result<(), E>,
    ) -> Result<(), TableError> {
        let failed = |error: &dyn Display| damaged(&self.path, error);
        let file = open(&self.path)?.0;
        let batches = project(file, names).with_batch_size(BATCH_ROWS).build();
        let mut left = limit.unwrap_or(usize::MAX);
        for batch in batches.map_err(|error| failed(&error))? {
            let batch = batch.map_err(|error| failed(&error))?;
            let batch = batch.slice(0, left.min(batch.num_rows()));
            let values = names.iter().map(|name| values(batch.column_by_name(name)?));
            let values = values.collect::<Option<_>>().ok_or_else(|| failed(&"it has changed"))?;
            visit(batch.num_rows(), values).map_err(|error| failed(&error))?;
            left -= batch.num_rows();
            if left == 0 {
                break;
            }
        }
        Ok(())
    }
}

fn values(array: &dyn Array) -> Option<Values<'_>> {
    (array.as_primitive_opt().map(Values::Integer))
        .or_else(|| array.as_primitive_opt().map(Values::Real))
        .or_else(|| array.as_boolean_opt().map(Values::Boolean))
        .or_else(|| array.as_string_opt().map(Values::Text))
}
