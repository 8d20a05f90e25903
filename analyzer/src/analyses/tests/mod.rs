//! Each analysis against a slow, obvious reference, on seeded random streams of events.

mod contexts;
mod driver;
mod redundancy;
mod reuse;
mod script;
mod streams;
mod triviality;
