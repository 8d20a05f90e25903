//! A hash that is strong enough to stand for what it is made of.

/// Hashes two words. For a given first one, no two second ones have the same hash.
#[inline]
pub fn mix(first: u64, second: u64) -> u64 {
    let first = (first ^ 0x2545_f491_4f6c_dd1d).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    // The finalizer of SplitMix64.
    let mut word = (first ^ first >> 32).wrapping_add(second);
    word = (word ^ word >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ word >> 31
}
