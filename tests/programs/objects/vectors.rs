//! Blocks from Rust's allocator.

use std::hint::black_box;

fn main() {
    let zeros = black_box(vec![0u32; 1250]); // zeroed
    let mut grown = black_box(Vec::<u64>::with_capacity(750)); // first
    grown.reserve_exact(875); // grown
    black_box((zeros, grown));
}
