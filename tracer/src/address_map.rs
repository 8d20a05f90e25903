//! A hash map for code addresses.
//!
//! Translation looks up runs of neighbouring addresses in maps far larger than the CPU's caches. With
//! the low bits of the address as the bucket, neighbours share cache lines.

use std::{
    collections::HashMap,
    hash::{BuildHasherDefault, Hasher},
};

pub type AddressMap<T> = HashMap<u64, T, BuildHasherDefault<AddressHasher>>;

#[derive(Default)]
pub struct AddressHasher(u64);

impl Hasher for AddressHasher {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_u64(self.0 << 8 | u64::from(byte)));
    }

    fn write_u64(&mut self, address: u64) {
        const MIX: u64 = 0x9e37_79b9_7f4a_7c15;
        // Each 64 bytes of code start at a random bucket. The top bits tell a bucket's keys apart.
        let bucket = ((address >> 6).wrapping_mul(MIX) >> 32) + (address & 63);
        self.0 = address.wrapping_mul(MIX) & (0x7f << 57) | bucket;
    }

    fn finish(&self) -> u64 {
        self.0
    }
}
