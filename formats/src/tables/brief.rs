//! Some columns of a large table, for readers that have the names of its sites from `sites`.

use std::sync::Arc;

use super::{
    RedundancyRow, Table,
    columns::{Column, Columns, row},
};

row! {
    /// The columns of a [`RedundancyRow`] that tell of an access.
    #[allow(missing_docs, reason = "they are described there")]
    RedundantAccess {
        kind: Arc<str>,
        class: Arc<str>,
        exact: bool,
        site_id: Option<i64>,
        context_id: i64,
        other_site_id: Option<i64>,
        other_context_id: Option<i64>,
        object: Option<Arc<str>>,
        scope_site_id: Option<i64>,
        zero_map: Option<Arc<str>>,
        count: i64,
        bytes: i64,
    }
}

impl Table for RedundantAccess {
    const NAME: &'static str = RedundancyRow::NAME;
}
