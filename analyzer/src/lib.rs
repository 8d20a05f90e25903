//! Replay and analysis of Rewake traces.

mod addresses;
mod analyses;
mod coherence;
mod contexts;
mod costs;
mod dataflow;
pub mod disassembly;
mod driver;
pub mod events;
mod export;
mod host;
mod maps;
pub mod names;
mod objects;
mod options;
mod origin;
mod outside;
mod predict;
mod regions;
pub mod replay;
mod slice;
mod walk;

pub use analyses::Worker;
pub use costs::Costs;
pub use driver::{
    AnalyzeError, Custom, Progress, ReplayTimes, Shard, ShardError, ShardFile, Stage,
    analysis_names, analyze, analyze_shard, analyze_source, analyze_timed, merge_shards,
    shard_sets, source,
};
pub use export::Export;
pub use options::{Interleave, Options};
pub use predict::{PredictError, Prediction, predict, profile_accuracy};
pub use replay::{DumpError, DumpOptions, ReplayError, dump, verify};
pub use slice::{SliceOptions, slice};
pub use walk::ConvertError;
