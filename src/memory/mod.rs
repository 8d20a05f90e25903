//! Turns a failed allocation into one clear line, where Rust would abort.
//!
//! Memory follows the recorded program's footprint, and a small trace can have a huge one.
#![allow(unsafe_code)]

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
    process,
    sync::{
        Mutex,
        atomic::{AtomicU8, Ordering},
    },
};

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

/// Has the C library return large blocks when they are freed. By default it learns to keep them, and
/// each thread's heap then stays as large as it has ever been.
pub fn return_freed() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: the calls only set three of the allocator's numbers.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 256 << 10);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 64 << 20);
        libc::mallopt(libc::M_TOP_PAD, 4 << 20);
    }
}

#[global_allocator]
static ALLOCATOR: Reporting = Reporting;

struct Reporting;

// SAFETY: every call goes to the system's allocator unchanged, and none unwinds.
unsafe impl GlobalAlloc for Reporting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        checked(unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        checked(unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        checked(unsafe { System.realloc(block, layout, size) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(block, layout) }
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
