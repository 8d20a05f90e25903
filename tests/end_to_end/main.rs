//! Runs the `rewake` command on real programs, with one module per topic.
//!
//! The programs are in `tests/programs`. It is one test binary, so that linking happens once.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod allocators;
mod analyses;
mod behaviours;
mod bulk;
mod caches;
mod commands;
mod compiled;
mod confinement;
mod contexts;
mod counts;
mod coverage;
mod damage;
mod datasets;
mod diff;
mod errors;
mod exchange;
mod foreign;
mod golden;
mod interruptions;
mod library;
mod names;
mod objects;
mod origins;
mod outside;
mod page;
mod phases;
mod predict;
mod privacy;
mod query;
mod redundancy;
mod regions;
mod report;
mod resources;
mod runtimes;
mod slices;
mod spellings;
pub mod support;
mod triviality;
mod tune;
mod viewers;
mod windows;
mod wrong_model;
