//! Each analysis against a slow, obvious reference, on seeded random streams of events.

mod cache;
mod calls;
mod contexts;
mod dead_work;
mod driver;
mod estimates;
mod forks;
mod memory;
mod objects;
mod origin;
mod phases;
mod processes;
mod redundancy;
mod redundancy_shards;
mod repeats;
mod reuse;
mod scopes;
mod script;
mod shards;
mod sharing;
mod slicing;
mod streams;
mod triviality;
mod zeros;
