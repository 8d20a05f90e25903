//! Replay and analysis of Rewake traces.

mod analyses;
mod contexts;
mod costs;
mod dataflow;
pub mod disassembly;
mod driver;
pub mod events;
mod maps;
pub mod names;
mod objects;
mod options;
mod origin;
mod regions;
pub mod replay;

pub use costs::Costs;
pub use driver::{AnalyzeError, Progress, analysis_names, analyze, analyze_source};
pub use options::{Interleave, Options};
pub use replay::{DumpError, DumpOptions, ReplayError, dump, verify};
