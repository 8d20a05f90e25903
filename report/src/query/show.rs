//! Prints an answer as aligned columns, as CSV or as JSON. Text from a trace stays text in each.

use std::io::{self, Write};

use polars_core::prelude::{AnyValue, Series};
use serde_json::Value;
use textwrap::core::display_width;

use super::Answer;
use crate::text::escape;

/// A longer cell pushes the rest of its row along, so that one name does not widen all rows.
const MAX_WIDTH: usize = 60;

impl Answer {
    /// Writes a heading and aligned rows.
    pub fn write_table(&self, out: &mut impl Write) -> io::Result<()> {
        let cell = |value: AnyValue| escape(&text(&value).unwrap_or_else(|| "null".into()));
        let mut columns = Vec::new();
        for series in self.series() {
            let name = escape(series.name());
            let cells = series.iter().map(|value| display_width(&cell(value)));
            let width = cells.filter(|&width| width <= MAX_WIDTH).max().unwrap_or(0);
            let is_number = series.dtype().is_primitive_numeric() || series.dtype().is_decimal();
            columns.push((width.max(display_width(&name)), is_number, name));
        }
        let mut write = |cells: &mut dyn Iterator<Item = String>| {
            let mut line = String::new();
            for (cell, &(width, is_number, _)) in cells.zip(&columns) {
                let padding = " ".repeat(width.saturating_sub(display_width(&cell)));
                line.extend(if is_number {
                    [&*padding, &cell, "  "]
                } else {
                    [&cell, &*padding, "  "]
                });
            }
            writeln!(out, "{}", line.trim_end())
        };
        write(&mut columns.iter().map(|(_, _, name)| name.clone()))?;
        self.each_row(|row| write(&mut row.into_iter().map(cell)))
    }

    /// Writes CSV that a spreadsheet can open safely. A null is an empty field.
    pub fn write_csv(&self, out: &mut impl Write) -> io::Result<()> {
        let mut csv = csv::Writer::from_writer(out);
        let io_error = |error: csv::Error| match error.into_kind() {
            csv::ErrorKind::Io(error) => error,
            other => io::Error::other(format!("{other:?}")),
        };
        csv.write_record(self.series().map(|series| inert(series.name()))).map_err(io_error)?;
        let field = |value: AnyValue| match text(&value) {
            Some(number) if is_number(&value) => number,
            text => inert(&text.unwrap_or_default()),
        };
        self.each_row(|row| csv.write_record(row.into_iter().map(field)).map_err(io_error))?;
        csv.flush()
    }

    /// Writes an array with an object for each row.
    pub fn write_json(&self, out: &mut impl Write) -> io::Result<()> {
        let names: Vec<_> =
            self.series().map(|series| Value::from(series.name().as_str())).collect();
        let mut separator = "";
        write!(out, "[")?;
        self.each_row(|row| {
            let pair = |(name, value)| format!("{name}: {}", json(value));
            let pairs: Vec<_> = names.iter().zip(row).map(pair).collect();
            write!(out, "{separator}\n  {{{}}}", crate::text::escape_json(&pairs.join(", ")))?;
            separator = ",";
            Ok(())
        })?;
        writeln!(out, "\n]")
    }

    fn series(&self) -> impl Iterator<Item = &Series> {
        self.0.materialized_column_iter()
    }

    fn each_row(&self, mut visit: impl FnMut(Vec<AnyValue>) -> io::Result<()>) -> io::Result<()> {
        let mut columns: Vec<_> = self.series().map(Series::iter).collect();
        (0..self.0.height())
            .try_for_each(|_| visit(columns.iter_mut().filter_map(Iterator::next).collect()))
    }
}

fn is_number(value: &AnyValue) -> bool {
    value.is_integer() || value.is_float() || matches!(value, AnyValue::Decimal(..))
}

/// The whole value, where polars would shorten it; none for a null.
fn text(value: &AnyValue) -> Option<String> {
    Some(match value {
        AnyValue::Null => return None,
        AnyValue::Int64(number) => number.to_string(),
        AnyValue::Float32(number) => format!("{number:?}"),
        AnyValue::Float64(number) => format!("{number:?}"),
        AnyValue::List(_) | AnyValue::Array(..) => json(value.clone()).to_string(),
        _ => value.str_value().into_owned(),
    })
}

fn json(value: AnyValue) -> Value {
    match &value {
        AnyValue::Boolean(truth) => (*truth).into(),
        AnyValue::List(items) | AnyValue::Array(items, _) => items.iter().map(json).collect(),
        // JSON has no NaN and no infinity.
        _ if is_number(&value) => {
            text(&value).and_then(|text| text.parse().ok()).unwrap_or_default()
        }
        _ => text(&value).into(),
    }
}

/// Puts `'` before what a spreadsheet would take for a formula: at the start, and after a `;`, at
/// which some locales split.
fn inert(text: &str) -> String {
    const FORMULA: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];
    let inert = |part: &str| {
        let start = part.trim_start_matches(|c: char| c.is_whitespace() || c == '"');
        format!("{}{part}", if start.starts_with(FORMULA) { "'" } else { "" })
    };
    escape(text).split_inclusive(';').map(inert).collect()
}
