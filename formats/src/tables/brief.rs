//! Some columns of the large tables, for readers that have the names of sites from `sites`.
//!
//! Their rows borrow their texts, so that millions can be read in a fraction of a second.

use arrow_array::{Array, BooleanArray, Int64Array, RecordBatch, StringViewArray};

use super::{RedundancyRow, ReuseSiteRow, Table, columns::column};

/// Stands for rows of any lifetime.
pub trait Brief {
    /// One row.
    type Row<'b>;
    /// The table's name.
    const TABLE: &'static str;
    /// Those that it reads.
    const COLUMNS: &'static [&'static str];

    /// The rows of a batch whose texts are views.
    fn rows(batch: &RecordBatch) -> Result<impl Iterator<Item = Self::Row<'_>>, String>;
}

/// A value that can be taken from a column.
pub(super) trait Field<'b>: Sized {
    fn reader(name: &str, batch: &'b RecordBatch) -> Result<impl Fn(usize) -> Self, String>;
}

impl<'b> Field<'b> for Option<i64> {
    fn reader(name: &str, batch: &'b RecordBatch) -> Result<impl Fn(usize) -> Self, String> {
        let values = column::<Int64Array>(name, batch)?;
        Ok(move |row| values.is_valid(row).then(|| values.value(row)))
    }
}

impl<'b> Field<'b> for i64 {
    fn reader(name: &str, batch: &'b RecordBatch) -> Result<impl Fn(usize) -> Self, String> {
        let values = without_nulls::<Int64Array>(name, batch)?.values();
        Ok(move |row| values[row])
    }
}

impl<'b> Field<'b> for bool {
    fn reader(name: &str, batch: &'b RecordBatch) -> Result<impl Fn(usize) -> Self, String> {
        let values = without_nulls::<BooleanArray>(name, batch)?;
        Ok(move |row| values.value(row))
    }
}

impl<'b> Field<'b> for Option<&'b str> {
    fn reader(name: &str, batch: &'b RecordBatch) -> Result<impl Fn(usize) -> Self, String> {
        let texts = column::<StringViewArray>(name, batch)?;
        Ok(move |row| texts.is_valid(row).then(|| texts.value(row)))
    }
}

impl<'b> Field<'b> for &'b str {
    fn reader(name: &str, batch: &'b RecordBatch) -> Result<impl Fn(usize) -> Self, String> {
        let texts = without_nulls::<StringViewArray>(name, batch)?;
        Ok(move |row| texts.value(row))
    }
}

fn without_nulls<'b, A: Array + 'static>(
    name: &str,
    batch: &'b RecordBatch,
) -> Result<&'b A, String> {
    let values = column::<A>(name, batch)?;
    (values.null_count() == 0).then_some(values).ok_or_else(|| format!("column {name} has a null"))
}

macro_rules! briefs {
    ($($(#[$doc:meta])* $row:ident<$b:lifetime> of $table:ty { $($field:ident: $type:ty,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        #[allow(missing_docs, reason = "the whole row describes its columns")]
        pub struct $row<$b> { $(pub $field: $type,)* }

        impl Brief for $row<'_> {
            type Row<'r> = $row<'r>;
            const TABLE: &'static str = <$table>::NAME;
            const COLUMNS: &'static [&'static str] = &[$(stringify!($field)),*];

            fn rows<$b>(batch: &$b RecordBatch) -> Result<impl Iterator<Item = $row<$b>>, String> {
                $(let $field = <$type>::reader(stringify!($field), batch)?;)*
                Ok((0..batch.num_rows()).map(move |row| $row { $($field: $field(row),)* }))
            }
        }
    )*};
}

briefs! {
    /// The columns of a [`RedundancyRow`] that say how much an access wastes, and whether that can be helped.
    WastedAccess<'b> of RedundancyRow {
        kind: &'b str,
        class: &'b str,
        site_id: Option<i64>,
        context_id: i64,
        object: Option<&'b str>,
        zero_map: Option<&'b str>,
        count: i64,
        bytes: i64,
    }

    /// The same, and what it pairs with.
    PairedAccess<'b> of RedundancyRow {
        kind: &'b str,
        class: &'b str,
        site_id: Option<i64>,
        context_id: i64,
        object: Option<&'b str>,
        zero_map: Option<&'b str>,
        count: i64,
        bytes: i64,
        exact: bool,
        other_site_id: Option<i64>,
        other_context_id: Option<i64>,
        scope_site_id: Option<i64>,
    }

    /// The columns of a [`ReuseSiteRow`] that say where references miss.
    ReuseBin<'b> of ReuseSiteRow {
        profile: &'b str,
        site_id: Option<i64>,
        object: Option<&'b str>,
        outcome: &'b str,
        distance_min: Option<i64>,
        count: i64,
    }
}

impl<'b> From<PairedAccess<'b>> for WastedAccess<'b> {
    fn from(row: PairedAccess<'b>) -> Self {
        let PairedAccess {
            kind, class, site_id, context_id, object, zero_map, count, bytes, ..
        } = row;
        Self { kind, class, site_id, context_id, object, zero_map, count, bytes }
    }
}
