//! The allocator. It turns a failed allocation into one clear line, where Rust would abort.
//!
//! Memory follows the recorded program's footprint, and a small trace can have a huge one.
#![allow(unsafe_code)]

#[cfg(target_os = "linux")]
mod cgroup;
#[cfg(target_os = "linux")]
mod gauge;
mod spare;

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
    num::NonZeroUsize,
    process, ptr,
    sync::{
        Mutex,
        atomic::{AtomicU8, Ordering},
    },
};

use spare::Block;

use crate::{messages, stops};

/// The status to exit with when memory runs out.
pub static STATUS: AtomicU8 = AtomicU8::new(1);

/// What the message of a failed allocation says.
pub const EXHAUSTED: &str = "there is not enough memory";

/// Lowers the limit on this process's data, as `ulimit -d` does, where the system has one.
pub fn limit(bytes: u64) {
    #[cfg(unix)]
    {
        use nix::sys::resource::{Resource, setrlimit};
        // It fails if the limit is lower already.
        let _ = setrlimit(Resource::RLIMIT_DATA, bytes as _, bytes as _);
    }
}

/// The memory that this process may use: the machine's, or its control group's if that is less.
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
pub fn size() -> u64 {
    use procfs::{Current, Meminfo};
    let physical = Meminfo::current().map_or(u64::MAX, |machine| machine.mem_total);
    cgroup::memory_limit().map_or(physical, |limit| limit.min(physical))
}

/// Prepares for an analysis on `jobs` threads, whose state may be bounded to `memory`.
pub fn prepare(jobs: NonZeroUsize, memory: Option<u64>) {
    #[cfg(target_os = "linux")]
    gauge::ProcessGauge::new().into_iter().for_each(rewake_analyzer::watch_memory);
    return_freed(jobs, memory);
}

/// Gives the system the free pages within the heaps.
pub fn trim() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: the call changes no block that is in use.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Has the C library return large blocks when they are freed. By default it learns to keep them, and
/// each thread's heap then stays as large as it has ever been. A few stay [`spare`] for all `jobs`,
/// within a small part of `memory`.
fn return_freed(jobs: NonZeroUsize, memory: Option<u64>) {
    let room = jobs.get().saturating_mul(8 << 20).saturating_add(16 << 20);
    spare::lock().room = room.min(memory.map_or(usize::MAX, |memory| memory as usize / 32));
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: the calls only set three of the allocator's numbers.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, spare::LEAST as _);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 64 << 20);
        libc::mallopt(libc::M_TOP_PAD, 4 << 20);
    }
}

#[global_allocator]
static ALLOCATOR: Reporting = Reporting;

struct Reporting;

// SAFETY: every block is the system allocator's, with at least the size and alignment that were asked
// for. It goes back with the layout that it came with, and no call unwinds.
unsafe impl GlobalAlloc for Reporting {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        match spare::rounded(layout) {
            Some(large) => allocate_large(large),
            // SAFETY: the caller's promises are passed on.
            None => checked(unsafe { System.alloc(layout) }),
        }
    }

    /// A large table of zeros is mostly never touched, so it is new.
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        checked(unsafe { System.alloc_zeroed(spare::rounded(layout).unwrap_or(layout)) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promises are passed on, and cover the new layout.
        unsafe {
            let new = Layout::from_size_align_unchecked(size, layout.align());
            match [layout, new].map(spare::rounded) {
                [None, None] => checked(System.realloc(block, layout, size)),
                [before, after] if before == after => block,
                _ => {
                    let moved = self.alloc(new);
                    ptr::copy_nonoverlapping(block, moved, layout.size().min(size));
                    self.dealloc(block, layout);
                    moved
                }
            }
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are passed on.
        unsafe {
            match spare::rounded(layout) {
                Some(layout) => keep(Block { address: block.expose_provenance(), layout }),
                None => System.dealloc(block, layout),
            }
        }
    }
}

fn allocate_large(layout: Layout) -> *mut u8 {
    let spare = spare::lock().take(layout);
    match spare {
        Some(block) => ptr::with_exposed_provenance_mut(block.address),
        // SAFETY: the layout is not empty.
        None => checked(unsafe { System.alloc(layout) }),
    }
}

/// # Safety
///
/// The block is the system allocator's, and nothing uses it any more.
unsafe fn keep(block: Block) {
    loop {
        let Err(surplus) = spare::lock().put(block) else { return };
        // SAFETY: it is the caller's block, or was spare.
        unsafe {
            System.dealloc(ptr::with_exposed_provenance_mut(surplus.address), surplus.layout)
        };
        if surplus == block {
            return;
        }
    }
}

#[inline]
fn checked(block: *mut u8) -> *mut u8 {
    if block.is_null() { exhausted() } else { block }
}

/// Only the first thread to get here speaks. If even tidying up needs memory, it is given up.
#[cold]
fn exhausted() -> ! {
    // Not parking_lot's, which allocates when a thread has to wait.
    static FIRST: Mutex<()> = Mutex::new(());
    thread_local!(static IS_LEAVING: Cell<bool> = const { Cell::new(false) });
    let _first = (!IS_LEAVING.replace(true)).then(|| {
        let first = FIRST.lock();
        let fix = "; raise the limit (ulimit -d), pass --memory, lower -j, or record less\n";
        ["rewake: error: ", EXHAUSTED, fix].into_iter().for_each(messages::print);
        stops::leave();
        first
    });
    process::exit(STATUS.load(Ordering::Relaxed).into())
}
