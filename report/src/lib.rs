//! Rewake's results, for people to read.

pub mod text;
