//! Replay and analysis of Rewake traces.
