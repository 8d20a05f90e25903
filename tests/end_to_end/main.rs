//! Runs the `rewake` command on real programs, with one module per topic.
//!
//! The programs are in `tests/programs`. It is one test binary, so that linking happens once.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod analyses;
mod behaviours;
mod bulk;
mod caches;
mod commands;
mod compiled;
mod contexts;
mod counts;
mod damage;
mod datasets;
mod diff;
mod errors;
mod exchange;
mod library;
mod names;
mod objects;
mod origins;
mod page;
mod phases;
mod predict;
mod query;
mod redundancy;
mod regions;
mod report;
mod resources;
mod runtimes;
mod slices;
pub mod support;
mod triviality;
mod tune;
mod viewers;
mod windows;
mod wrong_model;
