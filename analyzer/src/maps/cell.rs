//! Lets a table of bit fields be as narrow as its user's numbers allow.

use serde::{Serialize, de::DeserializeOwned};

/// An integer that holds one entry of such a table.
pub trait Cell: Copy + Default + Into<u64> + Serialize + DeserializeOwned {
    fn of(bits: u64) -> Self;
}

impl Cell for u32 {
    #[inline(always)]
    fn of(bits: u64) -> Self {
        bits as Self
    }
}

impl Cell for u64 {
    #[inline(always)]
    fn of(bits: u64) -> Self {
        bits
    }
}
