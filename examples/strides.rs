//! Finds the instructions that most often jump a page or more between two of their accesses.
//!
//! Run it with `cargo run --release --example strides -- FILE`.

use std::{cmp::Reverse, collections::HashMap, env, error::Error};

use rewake::{Batch, Site, Trace};

const PAGE: u64 = 4096;

#[derive(Default)]
struct Strides {
    last_address: HashMap<Site, u64>,
    far: HashMap<Site, u64>,
}

/// Gets one segment's batches in order. Many segments run at once, each with a state of its own.
fn feed(strides: &mut Strides, batch: Batch) {
    for access in batch.accesses() {
        let last = strides.last_address.insert(access.site(), access.address());
        if last.is_some_and(|last| last.abs_diff(access.address()) >= PAGE) {
            *strides.far.entry(access.site()).or_default() += 1;
        }
    }
}

fn merge(all: &mut Strides, segment: Strides) {
    for (site, count) in segment.far {
        *all.far.entry(site).or_default() += count;
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let trace = Trace::open(env::args_os().nth(1).ok_or("name a trace")?)?;
    let mut found: Vec<_> = trace.fold(feed, merge)?.far.into_iter().collect();
    found.sort_by_key(|&(site, count)| (Reverse(count), site));
    let names = trace.names();
    for (site, count) in found.into_iter().take(10) {
        println!("{count:>12}  {}", names.of(site));
    }
    Ok(())
}
