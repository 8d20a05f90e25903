//! Replay and analysis of Rewake traces.

mod addresses;
mod analyses;
mod coherence;
mod contexts;
mod costs;
mod dataflow;
pub mod disassembly;
mod driver;
mod engine;
pub mod events;
mod export;
mod facts;
mod host;
mod maps;
mod marks;
pub mod names;
mod objects;
mod options;
mod origin;
mod outside;
mod predict;
mod regions;
pub mod replay;
mod shared_memory;
mod slice;
mod subject;
mod walk;

pub use costs::Costs;
pub use driver::{
    AnalyzeError, MergeOptions, Shard, ShardError, ShardFile, Watchers, analysis_names, analyze,
    analyze_shard, fold, merge_shards, shard_sets, source, visit_in_order,
};
pub use engine::{Progress, TaskId, TaskTime, Timings};
pub use export::Export;
pub use options::{Interleave, Options};
pub use predict::{PredictError, Prediction, predict, profile_accuracy};
pub use replay::{DumpError, DumpOptions, ReplayError, dump, verify};
pub use slice::{SliceOptions, slice};
pub use walk::ConvertError;
