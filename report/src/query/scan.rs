//! Feeds polars from Rewake's own reader, with only the columns and rows that a query needs.

use std::{any::Any, sync::Arc};

use polars_core::prelude::*;
use polars_lazy::prelude::{AnonymousScan, AnonymousScanArgs, LazyFrame, ScanArgsAnonymous};
use rewake_formats::tables::{ColumnType, RawTable, Values};

/// A table as polars sees it. Nothing is read until a query runs.
pub(super) fn frame(table: RawTable) -> PolarsResult<LazyFrame> {
    let fields = table.columns().iter().map(|(name, sort)| {
        let sort = match sort {
            ColumnType::Integer => DataType::Int64,
            ColumnType::Real => DataType::Float64,
            ColumnType::Boolean => DataType::Boolean,
            ColumnType::Text => DataType::String,
        };
        Field::new(name.into(), sort)
    });
    let arguments =
        ScanArgsAnonymous { schema: Some(Arc::new(fields.collect())), ..Default::default() };
    LazyFrame::anonymous_scan(Arc::new(Scan(table)), arguments)
}

struct Scan(RawTable);

impl AnonymousScan for Scan {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn allows_projection_pushdown(&self) -> bool {
        true
    }

    fn scan(&self, wanted: AnonymousScanArgs) -> PolarsResult<DataFrame> {
        let names: Vec<&str> = match &wanted.with_columns {
            Some(names) => names.iter().map(PlSmallStr::as_str).collect(),
            None => wanted.schema.iter_names().map(PlSmallStr::as_str).collect(),
        };
        let mut frame = DataFrame::empty_with_schema(&wanted.schema.try_project(&names)?);
        let read = self.0.visit(&names, wanted.n_rows, |rows, values| {
            let columns = names.iter().zip(values).map(|(&name, values)| column(name, values));
            let batch = DataFrame::new(rows, columns.collect());
            batch.and_then(|batch| frame.vstack_mut_owned(batch).map(drop))
        });
        read.map_err(|error| PolarsError::ComputeError(error.to_string().into()))?;
        Ok(frame)
    }
}

fn column(name: &str, values: Values) -> Column {
    let name = PlSmallStr::from(name);
    match values {
        Values::Integer(array) => Int64Chunked::from_iter_options(name, array.iter()).into_column(),
        Values::Real(array) => Float64Chunked::from_iter_options(name, array.iter()).into_column(),
        Values::Boolean(array) => {
            BooleanChunked::from_iter_options(name, array.iter()).into_column()
        }
        Values::Text(array) => StringChunked::from_iter_options(name, array.iter()).into_column(),
    }
}
