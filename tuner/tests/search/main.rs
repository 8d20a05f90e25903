//! Whole searches on real programs.
//!
//! None depends on timing: the programs bring their own clock, which counts the work that they claim.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod faults;
mod linking;
mod modes;
mod refusals;
mod support;
