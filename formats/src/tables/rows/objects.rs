//! The table of data objects.

use super::SiteColumns;
use crate::tables::columns::{Column, Columns, rows};

rows! {
    /// A data object. Its figures are sums over its blocks.
    ObjectRow in "objects" {
        /// Its name, as in the `object` column of other tables. No two objects share one.
        object: String,
        /// `static`, `heap` or `stack`.
        kind: String,
        /// What made it, such as `variable`, `malloc` or `mmap`.
        source: String,
        /// The program's line that allocated it; for a static, only its module.
        site: SiteColumns,
        /// The context of the allocation.
        context_id: Option<i64>,
        /// How many instances it had.
        blocks: i64,
        /// Their size.
        bytes: i64,
        /// Whether the trace holds each from its birth to its death.
        complete: bool,
        /// Accesses. A read-modify-write is one.
        accesses: i64,
        /// Those that read.
        loads: i64,
        /// Those that wrote.
        stores: i64,
        /// The instruction that made most of them.
        busiest_site_id: Option<i64>,
        /// Bytes that neither the program nor the kernel accessed.
        untouched_bytes: i64,
        /// Bytes that the program accessed, and only ever as zero.
        zero_bytes: i64,
        /// The type of its elements, such as `int32` or `double`, if they have one.
        element_type: Option<String>,
        /// A smaller type that holds all their values exactly.
        narrower_type: Option<String>,
        /// How many elements were read or written.
        values: i64,
        /// The value of more than half of those.
        dominant_value: Option<String>,
        /// How many had it.
        dominant_count: i64,
        /// Blocks that ended with the same contents as another, less one for each such set.
        replicas: i64,
        /// Their size.
        replica_bytes: i64,
        /// The longest step in bytes, from an instruction's access to its next, that is common.
        stride: Option<i64>,
        /// How many accesses made that step.
        stride_count: i64,
        /// Accesses that landed a line or more away from the thread's latest ones.
        scattered: i64,
        /// The size of its records, if it is made of any.
        record_size: Option<i64>,
        /// The bytes of a record that hot loops use, in groups that are used together.
        hot_fields: Option<String>,
        /// How many bytes the busiest group has.
        hot_bytes: Option<i64>,
    }
}
