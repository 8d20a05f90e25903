//! The mirror: a thread's copy of the memory that it has touched, indexed by low address bits.

use std::mem::ManuallyDrop;

use super::granule::{self, Bytes, GRANULE, Granules};

/// Enough for 32 bits, and one for accesses that run over the end.
const GRANULES: usize = (1 << 16) + 1;

/// A sparse array of up to 2^32 bytes, all zero at first.
///
/// An access starts at its address modulo the size, and runs on past the end without wrapping.
pub struct Mirror {
    /// Those that it has touched since the last snapshot, and their numbers.
    /// Dropping goes by those numbers, since a look at every entry outlasts a short thread.
    granules: Box<[ManuallyDrop<Option<Bytes>>; GRANULES]>,
    allocated: Vec<u32>,
    frozen: Frozen,
    exhausted: bool,
}

/// What a mirror held at some moment. Mirrors share it, and copy a granule when they first touch it.
/// Doing so only for stores would need a second table, or a test in each compiled store.
#[derive(Clone)]
pub(super) struct Frozen {
    granules: Granules,
    mask: u32,
}

impl Default for Frozen {
    fn default() -> Self {
        Self { granules: Granules::default(), mask: u32::MAX }
    }
}

impl Frozen {
    pub(super) fn size(&self) -> u64 {
        (self.granules.count() * GRANULE) as u64
    }
}

impl Mirror {
    pub(crate) const GRANULE: usize = GRANULE;

    pub(super) fn new(frozen: Frozen) -> Self {
        // The system gives zeros without touching them, and most of the table stays so.
        let granules =
            bytemuck::zeroed_slice_box(GRANULES).try_into().expect("the length is right");
        Self { granules, allocated: Vec::new(), frozen, exhausted: false }
    }

    /// Makes it all zeros, and 2^`bits` bytes large. `bits` is from 12 to 32.
    pub fn reset(&mut self, bits: u8) {
        self.take_allocated().for_each(|(_, bytes)| granule::release(bytes));
        self.frozen = Frozen { granules: Granules::default(), mask: u32::MAX >> (32 - bits) };
        self.exhausted = false;
    }

    /// All that it holds now.
    pub(super) fn freeze(&mut self) -> &Frozen {
        for (number, bytes) in Vec::from_iter(self.take_allocated()) {
            self.frozen.granules.insert(number, bytes);
        }
        &self.frozen
    }

    fn take_allocated(&mut self) -> impl Iterator<Item = (u32, Bytes)> {
        self.allocated
            .drain(..)
            .filter_map(|number| Some((number, self.granules[number as usize].take()?)))
    }

    /// The parts that may hold something other than zeros, ascending, each with its offset.
    pub fn parts(&mut self) -> impl Iterator<Item = (u64, &[u8])> {
        self.freeze().granules.parts()
    }

    /// Whether memory ran out, so that some stores were lost.
    pub fn exhausted(&self) -> bool {
        self.exhausted
    }

    /// The logarithm of its size.
    pub fn bits(&self) -> u8 {
        self.frozen.mask.count_ones() as u8
    }

    /// For compiled code: the address of the table of granules, which are null until allocated.
    pub(crate) fn granules(&mut self) -> usize {
        self.granules.as_mut_ptr().expose_provenance()
    }

    /// Where an access starts.
    #[inline(always)]
    pub(crate) fn offset(&self, address: u64) -> u32 {
        address as u32 & self.frozen.mask
    }

    /// The bytes at an address, if they lie in one granule and it is allocated.
    #[inline(always)]
    pub(crate) fn get<const N: usize>(&mut self, address: u64) -> Option<&mut [u8; N]> {
        let offset = self.offset(address) as usize;
        self.granules[offset / GRANULE].as_mut()?[offset % GRANULE..].first_chunk_mut()
    }

    #[inline(always)]
    pub(crate) fn load<const N: usize>(&mut self, address: u64) -> [u8; N] {
        if let Some(bytes) = self.get(address) {
            return *bytes;
        }
        let mut bytes = [0; N];
        self.read(address, &mut bytes);
        bytes
    }

    /// Stores bytes, and returns those that were there.
    #[inline(always)]
    pub(crate) fn replace<const N: usize>(&mut self, address: u64, new: [u8; N]) -> [u8; N] {
        if let Some(bytes) = self.get(address) {
            return std::mem::replace(bytes, new);
        }
        let old = self.load(address);
        self.write(address, &new);
        old
    }

    /// Copies bytes out.
    pub fn read(&mut self, address: u64, bytes: &mut [u8]) {
        self.visit(address, bytes.len(), |at, part| {
            bytes[at..][..part.len()].copy_from_slice(part)
        });
    }

    /// Copies bytes in.
    pub fn write(&mut self, address: u64, bytes: &[u8]) {
        self.visit(address, bytes.len(), |at, part| {
            part.copy_from_slice(&bytes[at..][..part.len()])
        });
    }

    /// Calls `visit` for each granule's part of an access, with the part's offset in the access.
    #[inline(always)]
    fn visit(&mut self, address: u64, size: usize, mut visit: impl FnMut(usize, &mut [u8])) {
        let (start, mut done) = (u64::from(self.offset(address)), 0);
        while done < size {
            let offset = start + done as u64;
            let (number, within) = ((offset / GRANULE as u64) as usize, offset as usize % GRANULE);
            if self.granules[number].is_none() {
                self.allocate(number);
            }
            let Some(granule) = &mut *self.granules[number] else { return };
            let part = &mut granule[within..GRANULE.min(within + size - done)];
            visit(done, part);
            done += part.len();
        }
    }

    #[cold]
    fn allocate(&mut self, number: usize) {
        let granule = self.frozen.granules.take(number as u32);
        self.exhausted |= granule.is_none();
        self.allocated.extend(granule.is_some().then_some(number as u32));
        *self.granules[number] = granule;
    }
}

impl Drop for Mirror {
    fn drop(&mut self) {
        self.take_allocated().for_each(|(_, bytes)| granule::release(bytes));
    }
}
