//! The fuzz target. Its modules are also those of `analyzer/tests/damaged.rs`, which CI runs.
#![no_main]

mod exercise;
mod flat;
mod seeds;

use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};

fuzz_target!(|input: &[u8]| {
    // Writing the tables is slow, so only some inputs are analyzed.
    exercise::exercise(flat::pack(input), crc32fast::hash(input).is_multiple_of(8));
});

// Fresh valid traces come in now and then, so the fuzzer needs no corpus to start from.
fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
    if !seed.is_multiple_of(64) {
        return fuzzer_mutate(data, size, most);
    }
    let mut rng = fastrand::Rng::with_seed(seed.into());
    let fresh = if rng.bool() { seeds::flat_trace(&mut rng) } else { seeds::flat_slice(&mut rng) };
    let size = fresh.len().min(most);
    data[..size].copy_from_slice(&fresh[..size]);
    size
});
