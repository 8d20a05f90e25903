//! Replay and analysis of Rewake traces.

pub mod events;
pub mod names;
