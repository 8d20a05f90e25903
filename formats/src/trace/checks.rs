//! The hashes that the recorder takes from the real run and replay takes again.

use xxhash_rust::xxh3::Xxh3Default;

use super::Registers;

/// The digest takes the mirror in pages of this size. One more page follows the mirror's end, for
/// accesses that start inside it and run over.
pub const MIRROR_PAGE: usize = 4096;

const DIRECTION_FLAG: u32 = 1 << 10;
const MXCSR_EXCEPTION_BITS: u32 = 0x3f;

/// The short hash of the general registers in a periodic time stamp.
///
/// The recorder computes the same in generated code, so it uses only cheap instructions.
pub fn register_hash(general: &[u64; 16]) -> u16 {
    let mix = |hash: u64, value: &u64| (hash ^ value).wrapping_mul(0x5bd1_e995).rotate_left(29);
    let hash = general.iter().fold(0, mix);
    (hash.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48) as u16
}

/// The digest of registers and mirror that ends a segment.
pub struct SegmentDigest(Xxh3Default);

impl SegmentDigest {
    /// Starts with the registers, less the bits that replay does not follow.
    pub fn new(registers: &Registers) -> Self {
        let mut hasher = Xxh3Default::new();
        for word in registers.general.iter().chain([&registers.ip, &registers.fs_base]) {
            hasher.update(&word.to_le_bytes());
        }
        hasher.update(&(registers.flags & DIRECTION_FLAG).to_le_bytes());
        hasher.update(&(registers.mxcsr & !MXCSR_EXCEPTION_BITS).to_le_bytes());
        hasher.update(registers.vectors.as_flattened());
        Self(hasher)
    }

    /// Adds a page of the mirror. Pages must come in ascending order; those that are all zeros count
    /// for nothing and may be left out.
    pub fn page(&mut self, number: u32, bytes: &[u8; MIRROR_PAGE]) {
        if *bytes != [0; MIRROR_PAGE] {
            self.0.update(&number.to_le_bytes());
            self.0.update(bytes);
        }
    }

    /// The digest.
    pub fn finish(&self) -> u64 {
        self.0.digest()
    }
}
