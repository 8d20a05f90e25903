//! The allocators' public functions.
//!
//! A function that only calls a listed one, as `strdup` calls `malloc`, needs no row.

use super::{
    Action::*,
    Argument::*,
    Library::{self, *},
    Signature,
};

/// Functions of one library that behave alike.
pub(super) struct Row {
    pub library: Library,
    /// Separated by spaces, and without the library's prefix.
    pub names: &'static str,
    pub signature: Signature,
}

const fn row(library: Library, names: &'static str, signature: Signature) -> Row {
    Row { library, names, signature }
}

const MALLOC: Signature = Signature::new(Allocate, &[Size]);
const CALLOC: Signature = Signature::new(Allocate, &[Size, Size]).zeroing();
const MEMALIGN: Signature = Signature::new(Allocate, &[Other, Size]);
const POSIX_MEMALIGN: Signature = Signature::new(AllocateThrough, &[Other, Other, Size]);
const PVALLOC: Signature = Signature::new(AllocatePages, &[Size]);
const REALLOC: Signature = Signature::new(Allocate, &[Block, Size]);
const REALLOCARRAY: Signature = Signature::new(Allocate, &[Block, Size, Size]);
const REALLOCF: Signature = Signature::new(AllocateOrFree, &[Block, Size]);
const FREE: Signature = Signature::new(Free, &[Block]);
const MANAGE: Signature = Signature::new(Manage, &[]);

const POOL_MALLOC: Signature = Signature::new(Allocate, &[Pool, Size]);
const POOL_MALLOCN: Signature = Signature::new(Allocate, &[Pool, Size, Size]);
const POOL_REALLOC: Signature = Signature::new(Allocate, &[Pool, Block, Size]);
const POOL_REALLOCN: Signature = Signature::new(Allocate, &[Pool, Block, Size, Size]);

/// Of several names for one address, the first row counts.
#[rustfmt::skip]
pub(super) const ROWS: &[Row] = &[
    row(Mimalloc, "malloc malloc_small malloc_aligned malloc_aligned_at valloc", MALLOC),
    row(Mimalloc, "zalloc zalloc_small zalloc_aligned zalloc_aligned_at", MALLOC.zeroing()),
    row(Mimalloc, "calloc ucalloc calloc_aligned calloc_aligned_at", CALLOC),
    row(Mimalloc, "mallocn", Signature::new(Allocate, &[Size, Size])),
    row(Mimalloc, "umalloc umalloc_small umalloc_aligned", MALLOC),
    row(Mimalloc, "uzalloc_small uzalloc_aligned", MALLOC.zeroing()),
    row(Mimalloc, "memalign aligned_alloc", MEMALIGN),
    row(Mimalloc, "posix_memalign", POSIX_MEMALIGN),
    row(Mimalloc, "pvalloc", PVALLOC),
    row(Mimalloc, "realloc urealloc realloc_aligned realloc_aligned_at", REALLOC),
    row(Mimalloc, "rezalloc rezalloc_aligned rezalloc_aligned_at", REALLOC.zeroing()),
    row(Mimalloc, "reallocn reallocarray", REALLOCARRAY),
    row(Mimalloc, "recalloc recalloc_aligned recalloc_aligned_at", REALLOCARRAY.zeroing()),
    row(Mimalloc, "aligned_recalloc aligned_offset_recalloc", REALLOCARRAY.zeroing()),
    row(Mimalloc, "reallocf", REALLOCF),
    row(Mimalloc, "expand _expand", Signature::new(Expand, &[Block, Size])),
    row(Mimalloc, "strdup strndup", Signature::new(Duplicate, &[])),
    row(Mimalloc, "free cfree ufree free_small free_size free_size_aligned free_aligned", FREE),
    row(Mimalloc, "new new_aligned new_nothrow new_aligned_nothrow", MALLOC.of_cxx()),
    row(Mimalloc, "new_n", Signature::new(Allocate, &[Size, Size]).of_cxx()),
    row(Mimalloc, "new_realloc", REALLOC.of_cxx()),
    row(Mimalloc, "new_reallocn", REALLOCARRAY.of_cxx()),
    row(Mimalloc, "heap_malloc heap_malloc_small heap_malloc_aligned heap_malloc_aligned_at", POOL_MALLOC),
    row(Mimalloc, "heap_zalloc heap_zalloc_small heap_zalloc_aligned heap_zalloc_aligned_at", POOL_MALLOC.zeroing()),
    row(Mimalloc, "heap_mallocn", POOL_MALLOCN),
    row(Mimalloc, "heap_calloc heap_calloc_aligned heap_calloc_aligned_at", POOL_MALLOCN.zeroing()),
    row(Mimalloc, "heap_realloc heap_realloc_aligned heap_realloc_aligned_at", POOL_REALLOC),
    row(Mimalloc, "heap_rezalloc heap_rezalloc_aligned heap_rezalloc_aligned_at", POOL_REALLOC.zeroing()),
    row(Mimalloc, "heap_reallocn", POOL_REALLOCN),
    row(Mimalloc, "heap_recalloc heap_recalloc_aligned heap_recalloc_aligned_at", POOL_REALLOCN.zeroing()),
    row(Mimalloc, "heap_reallocf", Signature::new(AllocateOrFree, &[Pool, Block, Size])),
    row(Mimalloc, "heap_strdup heap_strndup", Signature::new(Duplicate, &[Pool])),
    row(Mimalloc, "heap_alloc_new", POOL_MALLOC.of_cxx()),
    row(Mimalloc, "heap_alloc_new_n", POOL_MALLOCN.of_cxx()),
    row(Mimalloc, "heap_new heap_new_in_arena heap_new_ex", Signature::new(MakePool, &[])),
    row(Mimalloc, "heap_set_default", Signature::new(ChoosePool, &[Pool])),
    row(Mimalloc, "heap_delete", Signature::new(DissolvePool, &[Pool])),
    row(Mimalloc, "heap_destroy", Signature::new(EmptyPool, &[Pool])),
    row(Mimalloc, "process_init thread_init heap_get_default heap_get_backing", MANAGE),
    row(Mimalloc, "reserve_os_memory reserve_os_memory_ex reserve_huge_os_pages", MANAGE),
    row(Mimalloc, "reserve_huge_os_pages_at reserve_huge_os_pages_at_ex reserve_huge_os_pages_interleave", MANAGE),

    row(Jemalloc, "malloc valloc", MALLOC),
    row(Jemalloc, "calloc", CALLOC),
    row(Jemalloc, "memalign aligned_alloc", MEMALIGN),
    row(Jemalloc, "posix_memalign", POSIX_MEMALIGN),
    row(Jemalloc, "pvalloc", PVALLOC),
    row(Jemalloc, "realloc", REALLOC),
    row(Jemalloc, "mallocx", Signature::new(Allocate, &[Size, Flags])),
    row(Jemalloc, "rallocx", Signature::new(Allocate, &[Block, Size, Flags])),
    row(Jemalloc, "xallocx", Signature::new(Stretch, &[Block, Size, Extra, Flags])),
    row(Jemalloc, "free free_sized free_aligned_sized dallocx sdallocx", FREE),
    row(Jemalloc, "mallctl mallctlbymib mallctlnametomib", MANAGE),

    row(Tcmalloc, "malloc malloc_skip_new_handler valloc", MALLOC),
    row(Tcmalloc, "calloc", CALLOC),
    row(Tcmalloc, "memalign", MEMALIGN),
    row(Tcmalloc, "posix_memalign", POSIX_MEMALIGN),
    row(Tcmalloc, "pvalloc", PVALLOC),
    row(Tcmalloc, "realloc", REALLOC),
    row(Tcmalloc, "new new_nothrow new_aligned new_aligned_nothrow", MALLOC.of_cxx()),
    row(Tcmalloc, "newarray newarray_nothrow newarray_aligned newarray_aligned_nothrow", MALLOC.of_cxx()),
    row(Tcmalloc, "free cfree free_sized free_aligned_sized", FREE),
    row(Tcmalloc, "delete delete_sized delete_nothrow", FREE),
    row(Tcmalloc, "delete_aligned delete_sized_aligned delete_aligned_nothrow", FREE),
    row(Tcmalloc, "deletearray deletearray_sized deletearray_nothrow", FREE),
    row(Tcmalloc, "deletearray_aligned deletearray_sized_aligned deletearray_aligned_nothrow", FREE),

    row(Tbb, "malloc aligned_malloc", MALLOC),
    row(Tbb, "calloc", CALLOC),
    row(Tbb, "posix_memalign", POSIX_MEMALIGN),
    row(Tbb, "realloc aligned_realloc", REALLOC),
    row(Tbb, "free aligned_free", FREE),
    // TBB's pools, `tbb_allocator` and `cache_aligned_allocator`.
    row(Reserved, "_ZN3rml11pool_mallocEPNS_10MemoryPoolEm", POOL_MALLOC),
    row(Reserved, "_ZN3rml19pool_aligned_mallocEPNS_10MemoryPoolEmm", POOL_MALLOC),
    row(Reserved, "_ZN3rml12pool_reallocEPNS_10MemoryPoolEPvm", POOL_REALLOC),
    row(Reserved, "_ZN3rml20pool_aligned_reallocEPNS_10MemoryPoolEPvmm", POOL_REALLOC),
    row(Reserved, "_ZN3rml9pool_freeEPNS_10MemoryPoolEPv", Signature::new(Free, &[Other, Block])),
    row(Reserved, "_ZN3rml10pool_resetEPNS_10MemoryPoolE", Signature::new(EmptyPool, &[Pool])),
    row(Reserved, "_ZN3rml12pool_destroyEPNS_10MemoryPoolE", Signature::new(EmptyPool, &[Pool])),
    row(Reserved, "_ZN3rml14pool_create_v1ElPKNS_13MemPoolPolicyEPPNS_10MemoryPoolE", MANAGE),
    row(Reserved, "_ZN3tbb6detail2r115allocate_memoryEm _ZN3tbb6detail2r122cache_aligned_allocateEm", MALLOC),
    row(Reserved, "_ZN3tbb6detail2r117deallocate_memoryEPv _ZN3tbb6detail2r124cache_aligned_deallocateEPv", FREE),

    row(Reserved, "__libc_malloc __libc_valloc", MALLOC),
    row(Reserved, "__libc_calloc", CALLOC),
    row(Reserved, "__libc_memalign", MEMALIGN),
    row(Reserved, "__posix_memalign", POSIX_MEMALIGN),
    row(Reserved, "__libc_pvalloc", PVALLOC),
    row(Reserved, "__libc_realloc", REALLOC),
    row(Reserved, "__libc_reallocarray", REALLOCARRAY),
    row(Reserved, "__libc_free __libc_cfree", FREE),

    // The forms of `new` and `delete` that a program may replace. With other arguments, they place
    // an object in memory that the program manages itself.
    row(Reserved, "_Znwm _ZnwmRKSt9nothrow_t _ZnwmSt11align_val_t _ZnwmSt11align_val_tRKSt9nothrow_t", MALLOC.of_cxx()),
    row(Reserved, "_Znam _ZnamRKSt9nothrow_t _ZnamSt11align_val_t _ZnamSt11align_val_tRKSt9nothrow_t", MALLOC.of_cxx()),
    row(Reserved, "_ZdlPv _ZdlPvRKSt9nothrow_t _ZdlPvSt11align_val_t _ZdlPvSt11align_val_tRKSt9nothrow_t", FREE),
    row(Reserved, "_ZdaPv _ZdaPvRKSt9nothrow_t _ZdaPvSt11align_val_t _ZdaPvSt11align_val_tRKSt9nothrow_t", FREE),
    row(Reserved, "_ZdlPvm _ZdlPvmSt11align_val_t _ZdaPvm _ZdaPvmSt11align_val_t", FREE),

    row(Reserved, "__rust_alloc", MALLOC.of_rust()),
    row(Reserved, "__rust_alloc_zeroed", MALLOC.zeroing().of_rust()),
    row(Reserved, "__rust_realloc", Signature::new(Allocate, &[Block, Other, Other, Size]).of_rust()),
    row(Reserved, "__rust_dealloc", FREE),

    row(Standard, "malloc", MALLOC),
    row(Standard, "calloc", CALLOC),
    row(Standard, "aligned_alloc", MEMALIGN),
    row(Standard, "posix_memalign", POSIX_MEMALIGN),
    row(Standard, "realloc", REALLOC),
    row(Standard, "free free_sized free_aligned_sized", FREE),

    row(Traditional, "valloc", MALLOC),
    row(Traditional, "memalign", MEMALIGN),
    row(Traditional, "pvalloc", PVALLOC),
    row(Traditional, "reallocarray", REALLOCARRAY),
    row(Traditional, "reallocf", REALLOCF),
    row(Traditional, "cfree sdallocx", FREE),
];
