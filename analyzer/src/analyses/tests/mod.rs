//! Each analysis against a slow, obvious reference, on seeded random streams of events.

mod cache;
mod contexts;
mod dead_work;
mod driver;
mod objects;
mod origin;
mod redundancy;
mod repeats;
mod reuse;
mod script;
mod shards;
mod sharing;
mod streams;
mod triviality;
