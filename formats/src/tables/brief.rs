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
    fn columns() -> Vec<&'static str>;

    /// The rows of a batch whose texts are views.
    fn rows(batch: &RecordBatch) -> Result<impl Iterator<Item = Self::Row<'_>>, String>;
}

/// A value that is taken from one column, or a row that is taken from those of its fields.
pub(super) trait Field<'b>: Sized {
    /// The columns of a field with this name.
    fn names(name: &'static str) -> Vec<&'static str> {
        vec![name]
    }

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

        impl<$b> Field<$b> for $row<$b> {
            fn names(_: &'static str) -> Vec<&'static str> {
                [$(<$type>::names(stringify!($field))),*].concat()
            }

            fn reader(_: &str, batch: &$b RecordBatch) -> Result<impl Fn(usize) -> Self, String> {
                $(let $field = <$type>::reader(stringify!($field), batch)?;)*
                Ok(#[inline(always)] move |row| Self { $($field: $field(row),)* })
            }
        }

        impl Brief for $row<'_> {
            type Row<'r> = $row<'r>;
            const TABLE: &'static str = <$table>::NAME;

            fn columns() -> Vec<&'static str> {
                Self::names(Self::TABLE)
            }

            fn rows(batch: &RecordBatch) -> Result<impl Iterator<Item = $row<'_>>, String> {
                Ok((0..batch.num_rows()).map($row::reader(Self::TABLE, batch)?))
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
        access: WastedAccess<'b>,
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
