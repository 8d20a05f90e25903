//! The fuzz targets of the importers. The binary's name is the format; `detect` also gets compressed
//! input. The modules are also those of `formats/tests/import`, which CI runs.

#[path = "exercise.rs"]
mod exercise;
#[path = "samples.rs"]
mod samples;

use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};
use rewake_formats::exchange::import::Format;

fn format() -> Option<Format> {
    env!("CARGO_BIN_NAME").parse().ok()
}

fuzz_target!(|input: &[u8]| {
    exercise::exercise(format(), input);
});

// Valid inputs come in now and then, so the fuzzer needs no corpus to start from.
fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
    if !seed.is_multiple_of(256) {
        return fuzzer_mutate(data, size, most);
    }
    let mut rng = fastrand::Rng::with_seed(seed.into());
    let mut fresh = samples::sample(format().or(rng.choice(Format::ALL)).unwrap());
    if format().is_none() && rng.bool() {
        fresh = samples::compressed(&fresh, rng.choice(samples::COMPRESSIONS).unwrap());
    }
    let size = fresh.len().min(most);
    data[..size].copy_from_slice(&fresh[..size]);
    size
});
