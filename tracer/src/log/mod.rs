//! From what threads log to the trace file.
//!
//! ```text
//! ring ─▶ Stream ─▶ chunks ─┐
//!        CodeLog, Modules ──┴▶ Output ─▶ writer thread ─▶ file
//!                                 ▲           │ code
//!                                 └─ lines ◀──┘
//! ```

mod code;
mod heap;
mod lines;
mod modules;
mod output;
mod perf_map;
mod reuse;
mod rounds;
mod stream;

pub use code::{CodeLog, Instruction};
pub use heap::Heap;
pub use modules::Modules;
pub use output::Output;
pub use rounds::{KeyFramePolicy, SpaceLog};
pub use stream::ThreadLog;
