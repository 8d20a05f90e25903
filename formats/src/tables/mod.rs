//! Result tables: a directory with one Parquet file for each, as specified in `docs/tables.md`.
//!
//! [`ResultWriter`] writes what [`Results`] reads. A table is a list of rows of one [`Table`] type.

mod brief;
mod columns;
mod error;
mod file;
mod raw;
mod reader;
mod rows;
mod scan;
mod secrets;
mod stack;
#[cfg(test)]
mod tests;
mod writer;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

pub use brief::{Brief, PairedAccess, ReuseBin, WastedAccess};
pub use error::TableError;
pub use raw::{ColumnType, RawTable, Values};
pub use reader::Results;
pub use rows::*;
pub use scan::Scan;
use serde::{Deserialize, Serialize};
pub use stack::stack;
pub use writer::{Encoded, ResultWriter};

use crate::trace::Coverage;

/// The version of the tables' layout that this crate writes, and the newest that it reads.
pub const SCHEMA_VERSION: u32 = 1;

const VERSION_KEY: &str = "rewake.schema_version";
const RUN_KEY: &str = "rewake.run";

/// The text of a column in which many rows have the same. Copies share it.
pub type Text = arcstr::ArcStr;

/// A row of one of the tables.
pub trait Table: columns::Columns {
    /// The table's name, which is its file's too.
    const NAME: &'static str;
}

/// What every file of a result directory says of the run that made it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RunInfo {
    /// The trace's identity, as in the `trace` column.
    pub trace: String,
    /// The recorded command line, with its secrets masked.
    pub command: Vec<String>,
    /// The options that results depend on, by their names on the command line.
    pub options: BTreeMap<String, String>,
    /// Whether the trace was cut, or a process ran on untraced. Of a stack: whether any trace is so.
    pub partial: bool,
    /// What the trace holds of its run.
    #[serde(default)]
    pub coverage: Coverage,
    /// Whether only samples of the run were analyzed, so that counts are estimates.
    #[serde(default)]
    pub estimated: bool,
    /// The analyses that ran, with each kind of redundancy under its own name.
    pub analyses: Vec<String>,
    /// The analyses that the trace could not support, each with the reason.
    pub skipped: BTreeMap<String, String>,
    /// Why the results may mislead, each as a sentence without its full stop.
    #[serde(default)]
    pub warnings: Vec<String>,
    /// The tables that were written.
    pub tables: Vec<String>,
    /// In a dataset that `batch` or `merge` stacked: the same for each trace.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stacked: Vec<RunInfo>,
}

impl RunInfo {
    /// Brings what any release wrote, or is about to write, into today's form.
    fn normalize(&mut self) {
        self.command = secrets::masked(&self.command);
        // The first release gave no cause, and knew only this one.
        if self.partial && self.stacked.len() <= 1 && !self.coverage.is_partial() {
            self.coverage.cut = true;
        }
        self.stacked.iter_mut().for_each(Self::normalize);
        self.partial |= self.stacked.iter().any(|run| run.partial);
    }
}

fn table_path(directory: &Path, table: &str) -> PathBuf {
    directory.join(format!("{table}.parquet"))
}
