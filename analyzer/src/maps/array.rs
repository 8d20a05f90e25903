//! Dense arrays that move to a file when they outgrow their allowance.
//!
//! Their users index them at random in hot loops, where a page table would cost too much. The system
//! can page a mapped file out, and does not count it against the limit on a process's data.
#![allow(unsafe_code)]

use std::{
    io::{self, Read},
    ops::{Deref, DerefMut},
    ptr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use memmap2::MmapMut;
use parking_lot::Mutex;

use super::pressure;

/// Smaller arrays stay on the heap, since a process may have only some thousand mappings.
const LEAST_MAPPED: usize = if cfg!(test) { 2 << 10 } else { 64 << 10 };
const LEAST_CAPACITY: usize = 16;

/// The bytes that some arrays may take on the heap together.
#[derive(Clone)]
pub struct Allowance(Arc<Account>);

struct Account {
    room: u64,
    used: AtomicU64,
    failure: Mutex<Option<io::Error>>,
}

impl Allowance {
    /// One of `room` bytes, or of as many as the machine allows.
    pub fn new(room: Option<u64>) -> Self {
        let room = room.unwrap_or(u64::MAX);
        Self(Arc::new(Account { room, used: AtomicU64::new(0), failure: Mutex::new(None) }))
    }

    /// Fails if an array has had to stay on the heap, since it could get no file.
    pub fn check(&self) -> io::Result<()> {
        self.0.failure.lock().take().map_or(Ok(()), Err)
    }

    /// A mapping for an array of `size` bytes, unless there is room on the heap for `growth` more.
    fn map(&self, size: usize, growth: usize) -> Option<MmapMut> {
        let Account { room, used, failure } = &*self.0;
        let fits =
            || used.load(Relaxed) + growth as u64 <= *room && !pressure::is_short_of(size as u64);
        if size < LEAST_MAPPED || fits() {
            return None;
        }
        map_file(size).map_err(|error| *failure.lock() = Some(error)).ok()
    }
}

fn map_file(size: usize) -> io::Result<MmapMut> {
    let mut file = tempfile::tempfile()?;
    // With holes in the file, a full disk would raise a signal at some later store.
    io::copy(&mut io::repeat(0).take(size as u64), &mut file)?;
    // SAFETY: The file has no name, so nothing else changes it.
    unsafe { MmapMut::map_mut(&file) }
}

/// Like a `Vec`.
pub struct Array<T: Copy> {
    /// It points into the mapping if there is one, and else into the vector. There is room for
    /// `capacity` values, and the first `length` are initialized.
    start: *mut T,
    length: usize,
    capacity: usize,
    heap: Vec<T>,
    mapping: Option<MmapMut>,
    allowance: Allowance,
}

// SAFETY: It owns the memory that it points to, as a `Vec` does.
unsafe impl<T: Copy + Send> Send for Array<T> {}

impl<T: Copy> Array<T> {
    pub fn new(allowance: &Allowance) -> Self {
        // A mapping is aligned to a page.
        const { assert!(align_of::<T>() <= 4096 && size_of::<T>() > 0) };
        let mut heap = Vec::new();
        let start = heap.as_mut_ptr();
        Self { start, length: 0, capacity: 0, heap, mapping: None, allowance: allowance.clone() }
    }

    /// One with `length` copies of a value.
    pub fn filled(length: usize, value: T, allowance: &Allowance) -> Self {
        let mut array = Self::new(allowance);
        array.grow_to(length, value);
        array
    }

    pub fn allowance(&self) -> &Allowance {
        &self.allowance
    }

    #[inline(always)]
    pub fn push(&mut self, value: T) {
        let length = self.length;
        if length == self.capacity {
            self.reserve(length + 1);
        }
        // SAFETY: There is room for one more.
        unsafe { self.start.add(length).write(value) };
        self.length = length + 1;
    }

    /// Appends copies of a value until it has at least a length.
    pub fn grow_to(&mut self, length: usize, value: T) {
        if length > self.capacity {
            self.reserve(length);
        }
        let start = self.start;
        for index in self.length..length {
            // SAFETY: There is room for `length` values.
            unsafe { start.add(index).write(value) };
        }
        self.length = self.length.max(length);
    }

    pub fn clear(&mut self) {
        self.length = 0;
    }

    /// Makes room for `least` values, which are more than it has room for.
    #[cold]
    #[inline(never)]
    fn reserve(&mut self, least: usize) {
        let capacity = least.max(2 * self.capacity).max(LEAST_CAPACITY);
        let size = capacity.checked_mul(size_of::<T>()).expect("it fits in the address space");
        let before = self.heap_size();
        if let Some(mut mapping) = self.allowance.map(size, size - before as usize) {
            #[cfg(test)]
            super::spill::witness::note::<T>();
            let start = mapping.as_mut_ptr().cast();
            // SAFETY: The new mapping is aligned, is apart from the old memory, and is larger.
            unsafe { ptr::copy_nonoverlapping(self.start, start, self.length) };
            self.start = start;
            self.heap = Vec::new();
            self.mapping = Some(mapping);
        } else if self.mapping.is_some() {
            let mut heap = Vec::with_capacity(capacity);
            heap.extend_from_slice(self);
            self.heap = heap;
            self.start = self.heap.as_mut_ptr();
            self.mapping = None;
        } else {
            // SAFETY: So many of the vector's values are initialized.
            unsafe { self.heap.set_len(self.length) };
            self.heap.reserve_exact(capacity - self.length);
            self.start = self.heap.as_mut_ptr();
        }
        self.capacity = capacity;
        self.allowance.0.used.fetch_add(self.heap_size(), Relaxed);
        self.allowance.0.used.fetch_sub(before, Relaxed);
    }

    fn heap_size(&self) -> u64 {
        super::capacity_bytes(&self.heap) as u64
    }
}

impl<T: Copy> Drop for Array<T> {
    fn drop(&mut self) {
        self.allowance.0.used.fetch_sub(self.heap_size(), Relaxed);
    }
}

impl<T: Copy> Clone for Array<T> {
    fn clone(&self) -> Self {
        let Some(&first) = self.first() else { return Self::new(&self.allowance) };
        let mut copy = Self::filled(self.length, first, &self.allowance);
        copy.copy_from_slice(self);
        copy
    }
}

impl<T: Copy> Deref for Array<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: So many values are initialized, and they live as long as the array.
        unsafe { std::slice::from_raw_parts(self.start, self.length) }
    }
}

impl<T: Copy> DerefMut for Array<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: As in `deref`, and nothing else refers to them.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.length) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arrays_hold_what_vectors_hold_and_keep_to_their_allowance() {
        let allowance = Allowance::new(Some(40_000));
        let mut random = fastrand::Rng::with_seed(1);
        let mut pairs = [(); 3].map(|()| (Array::new(&allowance), Vec::new()));
        let mut has_mapped = false;
        for value in 0..5000_u64 {
            let (array, expected) = &mut pairs[random.usize(..3)];
            match random.u16(..500) {
                0 => {
                    *array = Array::new(&allowance);
                    expected.clear();
                }
                1..5 => *array = array.clone(),
                5..30 => {
                    expected.resize(expected.len() + random.usize(..300), value);
                    array.grow_to(expected.len(), value);
                }
                _ => {
                    array.push(value);
                    expected.push(value);
                }
            }
            assert!(**array == **expected);
            has_mapped |= array.mapping.is_some();
            assert!(allowance.0.used.load(Relaxed) <= 40_000 + 3 * LEAST_MAPPED as u64);
        }
        drop(pairs);
        assert!(has_mapped && allowance.check().is_ok());
        assert_eq!(allowance.0.used.load(Relaxed), 0);
    }
}
