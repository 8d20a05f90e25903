//! Memory shared with the program.
//!
//! System V segments need no descriptor in the program, work inside a `chroot`, and, unlike a
//! `memfd`, are not subject to the file-size limit.

use std::{io, mem::MaybeUninit, ops::Range, ptr, sync::atomic::AtomicU64};

use super::check;

/// A segment, attached here. The kernel frees it when the last process lets go of it.
pub struct SharedMemory {
    id: i32,
    start: *mut u8,
    size: usize,
}

// SAFETY: the memory is only reached through atomics and raw copies, never through references that
// claim it to be unchanging.
unsafe impl Send for SharedMemory {}
// SAFETY: as above.
unsafe impl Sync for SharedMemory {}

impl SharedMemory {
    /// Makes a zero-filled segment that costs memory only where it is touched.
    pub fn new(size: usize) -> io::Result<Self> {
        // SAFETY: the kernel picks the address, so no other mapping is affected.
        unsafe {
            let id = check(libc::shmget(libc::IPC_PRIVATE, size, 0o700 | libc::SHM_NORESERVE))?;
            let start = check(libc::shmat(id, ptr::null(), 0) as isize);
            // Linux still lets the program attach a segment that is marked for removal.
            libc::shmctl(id, libc::IPC_RMID, ptr::null_mut());
            Ok(Self { id, start: start? as *mut u8, size })
        }
    }

    /// The id by which the program attaches it.
    pub fn id(&self) -> u64 {
        self.id as u64
    }

    /// Lets a program that has changed its user attach it.
    pub fn give_to(&self, user: u32) -> io::Result<()> {
        let mut status = MaybeUninit::<libc::shmid_ds>::zeroed();
        // SAFETY: `status` is plain data that the first call fills in.
        unsafe {
            check(libc::shmctl(self.id, libc::IPC_STAT, status.as_mut_ptr()))?;
            status.assume_init_mut().shm_perm.uid = user;
            check(libc::shmctl(self.id, libc::IPC_SET, status.as_mut_ptr())).map(drop)
        }
    }

    fn at(&self, offset: usize, size: usize) -> *mut u8 {
        assert!(offset <= self.size && size <= self.size - offset, "outside shared memory");
        self.start.wrapping_add(offset)
    }

    pub fn word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset.is_multiple_of(8), "misaligned word");
        // SAFETY: the word is in bounds and aligned, and lives as long as `self`.
        unsafe { AtomicU64::from_ptr(self.at(offset, 8).cast()) }
    }

    pub fn read(&self, offset: usize, bytes: &mut [u8]) {
        // SAFETY: the source is in bounds, and cannot overlap a Rust slice.
        unsafe {
            self.at(offset, bytes.len()).copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len())
        }
    }

    pub fn write(&self, offset: usize, bytes: &[u8]) {
        // SAFETY: the destination is in bounds, and cannot overlap a Rust slice.
        unsafe {
            self.at(offset, bytes.len()).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len())
        }
    }

    /// Takes over a part of another segment.
    pub fn copy_from(&self, other: &Self, part: Range<usize>) {
        let size = part.len();
        assert!(self.id != other.id, "a segment cannot be copied onto itself");
        // SAFETY: both ranges are in bounds, in different segments.
        unsafe {
            self.at(part.start, size).copy_from_nonoverlapping(other.at(part.start, size), size)
        }
    }
}

/// The size of the segment with this id, if there is one that may be read.
pub fn segment_size(id: i32) -> Option<u64> {
    let mut status = MaybeUninit::<libc::shmid_ds>::zeroed();
    // SAFETY: `status` is plain data that the call fills in.
    unsafe {
        check(libc::shmctl(id, libc::IPC_STAT, status.as_mut_ptr())).ok()?;
        Some(status.assume_init().shm_segsz as u64)
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        // SAFETY: nothing borrows the memory any more.
        unsafe { libc::shmdt(self.start.cast()) };
    }
}
