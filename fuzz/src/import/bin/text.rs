//! A fuzz target for what this file is named after.
#![no_main]

#[path = "../target.rs"]
mod target;
