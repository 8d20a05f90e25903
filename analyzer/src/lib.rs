//! Analysis of Rewake traces.

mod analyses;
mod calls;
mod coherence;
mod contexts;
mod costs;
mod dataflow;
mod driver;
mod engine;
mod estimates;
mod facts;
mod host;
mod maps;
mod objects;
mod options;
mod origin;
mod outside;
mod predict;
mod regions;
mod shared_memory;
mod subject;

pub use costs::Costs;
pub use driver::{
    AnalyzeError, MergeOptions, Shard, ShardError, ShardFile, Watchers, analysis_names, analyze,
    analyze_shard, fold, merge_shards, shard_sets, visit_in_order,
};
pub use engine::{Activity, TaskId, TaskTime, Timings};
pub use maps::pressure::{Gauge, Usage, watch_memory};
pub use options::{Interleave, Options};
pub use predict::{PredictError, Prediction, predict, profile_accuracy};
use rewake_replay::{disassembly, events, marks, names};
