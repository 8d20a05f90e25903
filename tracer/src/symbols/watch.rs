//! Finds, by name, the allocators that windows depend on.

use crate::runtime::state::Allocator;

/// Which allocator a symbol names. `operator new` counts, since not every one calls `malloc`.
pub fn allocator(symbol: &str) -> Option<Allocator> {
    Some(match symbol {
        "malloc" | "valloc" | "pvalloc" => Allocator::Malloc,
        "calloc" => Allocator::Calloc,
        "realloc" => Allocator::Realloc,
        "reallocarray" => Allocator::ReallocArray,
        "memalign" | "aligned_alloc" => Allocator::Memalign,
        "posix_memalign" => Allocator::PosixMemalign,
        "free" | "free_sized" | "free_aligned_sized" => Allocator::Free,
        // Placement `new` and `delete` allocate and free nothing.
        _ if symbol.contains('@') || symbol.ends_with("mPv") || symbol.ends_with("PvS_") => {
            return None;
        }
        _ if symbol.starts_with("_Znwm") || symbol.starts_with("_Znam") => Allocator::Malloc,
        _ if symbol.starts_with("_ZdlPv") || symbol.starts_with("_ZdaPv") => Allocator::Free,
        _ => return None,
    })
}
