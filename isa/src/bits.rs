//! Integers of a given number of bits, and the lanes of vectors.

/// The low `bits` of a value.
#[inline(always)]
pub fn truncate(bits: u32, value: u64) -> u64 {
    value & (u64::MAX >> (64 - bits))
}

/// The low `bits` of a value, as a signed number.
#[inline(always)]
pub fn signed(bits: u32, value: u64) -> i64 {
    (value << (64 - bits)) as i64 >> (64 - bits)
}

/// Whether bit `index` is set.
#[inline(always)]
pub fn bit(value: u64, index: u32) -> bool {
    value >> (index & 63) & 1 != 0
}

/// Pads bytes with zeros, or cuts them.
#[inline(always)]
pub fn resize<const N: usize>(bytes: &[u8]) -> [u8; N] {
    let (mut result, size) = ([0; N], bytes.len().min(N));
    result[..size].copy_from_slice(&bytes[..size]);
    result
}

/// A type that a vector can be divided into.
pub trait Lane: Copy {
    const SIZE: usize;

    /// Lane `index` of a vector.
    fn at(vector: &[u8], index: usize) -> Self;

    /// Replaces lane `index` of a vector.
    fn put(self, vector: &mut [u8], index: usize);
}

macro_rules! lane {
    ($($type:ty),*) => {$(
        impl Lane for $type {
            const SIZE: usize = size_of::<Self>();

            #[inline(always)]
            fn at(vector: &[u8], index: usize) -> Self {
                Self::from_le_bytes(vector.as_chunks().0[index])
            }

            #[inline(always)]
            fn put(self, vector: &mut [u8], index: usize) {
                vector.as_chunks_mut().0[index] = self.to_le_bytes();
            }
        }
    )*};
}

lane!(u8, i8, u16, i16, u32, i32, u64, i64, u128, f32, f64);

/// A vector whose lane `i` is `lane(i)`.
#[inline(always)]
pub fn build<T: Lane, const N: usize>(mut lane: impl FnMut(usize) -> T) -> [u8; N] {
    let mut vector = [0; N];
    for index in 0..N / T::SIZE {
        lane(index).put(&mut vector, index);
    }
    vector
}

/// A vector with one lane replaced.
#[inline(always)]
pub fn with<T: Lane, const N: usize>(mut vector: [u8; N], index: usize, lane: T) -> [u8; N] {
    lane.put(&mut vector, index);
    vector
}
