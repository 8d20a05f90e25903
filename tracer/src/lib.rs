//! Rewake's recorder for x86-64 Linux programs.

pub mod symbols;
