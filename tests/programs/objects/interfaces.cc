// Every public function of one allocator, chosen with -D. A marked line makes one block of SIZE
// bytes. `window` reads the first byte of each once, when those of the lines with ENDS have ended.
#include <cstdlib>
#include <cstring>
#include <malloc.h>
#include <new>

#define SIZE (size_t(__LINE__) * 64 - 32)
#define MAKES(block) remember((void *)(block))
// All blocks are made before any ends, so that no address is used twice.
#define ENDS(block, end) later(remember((void *)(block)), [](void *p) { end; })
#define THROUGH(call) ({ void *p = nullptr; if (call) abort(); p; })
#define ALONE extern "C" __attribute__((noipa))

static void *blocks[200];
static void (*ends[200])(void *);
static int count;
static char letters[64 * 400];
static const std::align_val_t aligned{64};
using std::nothrow;

ALONE int remember(void *block) {
    if (!block)
        abort();
    blocks[count] = block;
    return count++;
}

ALONE void later(int number, void (*end)(void *)) { ends[number] = end; }

// A string that takes `size` bytes.
ALONE char *text(size_t size) { return letters + sizeof letters - size; }

ALONE void window() {
    for (int i = 0; i < count; i++)
        (void)*(volatile char *)blocks[i];
}

#if defined STANDARD
ALONE void *old() { return malloc(8); }

ALONE void make() {
    MAKES(malloc(SIZE));
    MAKES(calloc(SIZE / 4, 4));
    MAKES(realloc(old(), SIZE));
    MAKES(reallocarray(old(), SIZE / 4, 4));
    MAKES(aligned_alloc(64, SIZE));
    MAKES(memalign(64, SIZE));
    MAKES(THROUGH(posix_memalign(&p, 64, SIZE)));
    MAKES(valloc(SIZE));
    MAKES(strdup(text(SIZE)));
    MAKES(strndup(letters, SIZE - 1));
    MAKES(operator new(SIZE));
    MAKES(operator new[](SIZE, aligned, nothrow));
    ENDS(malloc(SIZE), free(p));
    ENDS(operator new(SIZE), operator delete(p));
    ENDS(operator new(SIZE), operator delete(p, SIZE));
    ENDS(operator new(SIZE, nothrow), operator delete(p, nothrow));
    ENDS(operator new(SIZE, aligned), operator delete(p, aligned));
    ENDS(operator new(SIZE, aligned), operator delete(p, SIZE, aligned));
    ENDS(operator new(SIZE, aligned, nothrow), operator delete(p, aligned, nothrow));
    ENDS(operator new[](SIZE), operator delete[](p));
    ENDS(operator new[](SIZE), operator delete[](p, SIZE));
    ENDS(operator new[](SIZE, nothrow), operator delete[](p, nothrow));
    ENDS(operator new[](SIZE, aligned), operator delete[](p, aligned));
    ENDS(operator new[](SIZE, aligned), operator delete[](p, SIZE, aligned));
    ENDS(operator new[](SIZE, aligned, nothrow), operator delete[](p, aligned, nothrow));
#ifndef WITHOUT_PVALLOC
    MAKES(pvalloc(SIZE)); // whole pages
#endif
}
#elif defined JEMALLOC
#include <jemalloc/jemalloc.h>
ALONE void *old() { return mallocx(8, 0); }
ALONE void *roomy(size_t size) { return mallocx(size - 1, 0); }

ALONE void make() {
    MAKES(mallocx(SIZE, MALLOCX_ALIGN(64) | MALLOCX_ZERO));
    MAKES(rallocx(old(), SIZE, 0));
    MAKES(({ void *p = roomy(SIZE); xallocx(p, SIZE - 1, 1, 0) < SIZE ? nullptr : p; }));
    ENDS(mallocx(SIZE, 0), dallocx(p, 0));
    ENDS(mallocx(SIZE, 0), sdallocx(p, SIZE, 0));
}
#elif defined MIMALLOC
#include <mimalloc.h>
static mi_heap_t *heap;
ALONE void *old() { return mi_malloc(8); }
ALONE void *roomy(size_t size) { return mi_malloc(size - 1); }
ALONE char *variable(size_t size) { return setenv("TEXT", text(size), 1) ? nullptr : (char *)"TEXT"; }
ALONE unsigned short *wide(size_t size) {
    static unsigned short units[sizeof letters / 2];
    memset(units, 'a', size - 2);
    return units;
}

ALONE void make() {
    heap = mi_heap_new();
    MAKES(mi_malloc(SIZE));
    MAKES(mi_zalloc(SIZE));
    MAKES(mi_calloc(SIZE / 4, 4));
    MAKES(mi_mallocn(SIZE / 4, 4));
    MAKES(mi_malloc_small(__LINE__)); // small
    MAKES(mi_zalloc_small(__LINE__)); // small
    MAKES(mi_realloc(old(), SIZE));
    MAKES(mi_reallocf(old(), SIZE));
    MAKES(mi_reallocn(old(), SIZE / 4, 4));
    MAKES(mi_reallocarray(old(), SIZE / 4, 4));
    MAKES(({ void *p = old(); mi_reallocarr(&p, SIZE / 4, 4) ? nullptr : p; }));
    MAKES(mi_rezalloc(old(), SIZE));
    MAKES(mi_recalloc(old(), SIZE / 4, 4));
    MAKES(mi_expand(roomy(SIZE), SIZE));
    MAKES(mi__expand(roomy(SIZE), SIZE));
    MAKES(mi_strdup(text(SIZE)));
    MAKES(mi_strndup(letters, SIZE - 1));
    MAKES(mi_strndup(text(SIZE), 1 << 20));
    MAKES(mi_mbsdup((unsigned char *)text(SIZE)));
    MAKES(mi_wcsdup(wide(SIZE)));
    MAKES(THROUGH(mi_dupenv_s((char **)&p, nullptr, variable(SIZE))));
    MAKES(mi_realpath("/", nullptr)); // two bytes
    MAKES(mi_malloc_aligned(SIZE, 64));
    MAKES(mi_malloc_aligned_at(SIZE, 64, 8));
    MAKES(mi_zalloc_aligned(SIZE, 64));
    MAKES(mi_zalloc_aligned_at(SIZE, 64, 8));
    MAKES(mi_calloc_aligned(SIZE / 4, 4, 64));
    MAKES(mi_calloc_aligned_at(SIZE / 4, 4, 64, 8));
    MAKES(mi_realloc_aligned(old(), SIZE, 64));
    MAKES(mi_realloc_aligned_at(old(), SIZE, 64, 8));
    MAKES(mi_rezalloc_aligned(old(), SIZE, 64));
    MAKES(mi_rezalloc_aligned_at(old(), SIZE, 64, 8));
    MAKES(mi_recalloc_aligned(old(), SIZE / 4, 4, 64));
    MAKES(mi_recalloc_aligned_at(old(), SIZE / 4, 4, 64, 8));
    MAKES(mi_aligned_recalloc(old(), SIZE / 4, 4, 64));
    MAKES(mi_aligned_offset_recalloc(old(), SIZE / 4, 4, 64, 8));
    MAKES(THROUGH(mi_posix_memalign(&p, 64, SIZE)));
    MAKES(mi_memalign(64, SIZE));
    MAKES(mi_aligned_alloc(64, SIZE));
    MAKES(mi_valloc(SIZE));
    MAKES(mi_pvalloc(SIZE)); // whole pages
    MAKES(mi_new(SIZE));
    MAKES(mi_new_aligned(SIZE, 64));
    MAKES(mi_new_nothrow(SIZE));
    MAKES(mi_new_aligned_nothrow(SIZE, 64));
    MAKES(mi_new_n(SIZE / 4, 4));
    MAKES(mi_new_realloc(old(), SIZE));
    MAKES(mi_new_reallocn(old(), SIZE / 4, 4));
    MAKES(mi_heap_malloc(heap, SIZE));
    MAKES(mi_heap_zalloc(heap, SIZE));
    MAKES(mi_heap_calloc(heap, SIZE / 4, 4));
    MAKES(mi_heap_mallocn(heap, SIZE / 4, 4));
    MAKES(mi_heap_malloc_small(heap, __LINE__)); // small
    MAKES(mi_heap_realloc(heap, old(), SIZE));
    MAKES(mi_heap_reallocf(heap, old(), SIZE));
    MAKES(mi_heap_reallocn(heap, old(), SIZE / 4, 4));
    MAKES(mi_heap_rezalloc(heap, old(), SIZE));
    MAKES(mi_heap_recalloc(heap, old(), SIZE / 4, 4));
    MAKES(mi_heap_strdup(heap, text(SIZE)));
    MAKES(mi_heap_strndup(heap, letters, SIZE - 1));
    MAKES(mi_heap_realpath(heap, "/", nullptr)); // two bytes
    MAKES(mi_heap_malloc_aligned(heap, SIZE, 64));
    MAKES(mi_heap_malloc_aligned_at(heap, SIZE, 64, 8));
    MAKES(mi_heap_zalloc_aligned(heap, SIZE, 64));
    MAKES(mi_heap_zalloc_aligned_at(heap, SIZE, 64, 8));
    MAKES(mi_heap_calloc_aligned(heap, SIZE / 4, 4, 64));
    MAKES(mi_heap_calloc_aligned_at(heap, SIZE / 4, 4, 64, 8));
    MAKES(mi_heap_realloc_aligned(heap, old(), SIZE, 64));
    MAKES(mi_heap_realloc_aligned_at(heap, old(), SIZE, 64, 8));
    MAKES(mi_heap_rezalloc_aligned(heap, old(), SIZE, 64));
    MAKES(mi_heap_rezalloc_aligned_at(heap, old(), SIZE, 64, 8));
    MAKES(mi_heap_recalloc_aligned(heap, old(), SIZE / 4, 4, 64));
    MAKES(mi_heap_recalloc_aligned_at(heap, old(), SIZE / 4, 4, 64, 8));
    MAKES(mi_heap_alloc_new(heap, SIZE));
    MAKES(mi_heap_alloc_new_n(heap, SIZE / 4, 4));
    ENDS(mi_malloc(SIZE), mi_free(p));
    ENDS(mi_malloc(SIZE), mi_cfree(p));
    ENDS(mi_malloc(SIZE), mi_free_size(p, SIZE));
    ENDS(mi_malloc(SIZE), mi_free_aligned(p, 8));
    ENDS(mi_malloc(SIZE), mi_free_size_aligned(p, SIZE, 8));
    ENDS(mi_malloc(SIZE), (void)!mi_reallocf(p, -4096));
}
#elif defined TCMALLOC
#include <gperftools/tcmalloc.h>
ALONE void *old() { return tc_malloc(8); }

ALONE void make() {
    MAKES(tc_malloc_skip_new_handler(SIZE));
    MAKES(tc_calloc(SIZE / 4, 4));
    MAKES(tc_realloc(old(), SIZE));
    MAKES(tc_memalign(64, SIZE));
    MAKES(THROUGH(tc_posix_memalign(&p, 64, SIZE)));
    MAKES(tc_valloc(SIZE));
    MAKES(tc_pvalloc(SIZE)); // whole pages
    ENDS(tc_malloc(SIZE), tc_free(p));
    ENDS(tc_malloc(SIZE), tc_cfree(p));
    ENDS(tc_malloc(SIZE), tc_free_sized(p, SIZE));
    ENDS(tc_new(SIZE), tc_delete(p));
    ENDS(tc_new(SIZE), tc_delete_sized(p, SIZE));
    ENDS(tc_new_nothrow(SIZE, nothrow), tc_delete_nothrow(p, nothrow));
    ENDS(tc_new_aligned(SIZE, aligned), tc_delete_aligned(p, aligned));
    ENDS(tc_new_aligned(SIZE, aligned), tc_delete_sized_aligned(p, SIZE, aligned));
    ENDS(tc_new_aligned_nothrow(SIZE, aligned, nothrow), tc_delete_aligned_nothrow(p, aligned, nothrow));
    ENDS(tc_newarray(SIZE), tc_deletearray(p));
    ENDS(tc_newarray(SIZE), tc_deletearray_sized(p, SIZE));
    ENDS(tc_newarray_nothrow(SIZE, nothrow), tc_deletearray_nothrow(p, nothrow));
    ENDS(tc_newarray_aligned(SIZE, aligned), tc_deletearray_aligned(p, aligned));
    ENDS(tc_newarray_aligned(SIZE, aligned), tc_deletearray_sized_aligned(p, SIZE, aligned));
    ENDS(tc_newarray_aligned_nothrow(SIZE, aligned, nothrow), tc_deletearray_aligned_nothrow(p, aligned, nothrow));
}
#elif defined TBB
#include <oneapi/tbb/cache_aligned_allocator.h>
#include <oneapi/tbb/scalable_allocator.h>
#include <oneapi/tbb/tbb_allocator.h>
static rml::MemoryPool *pool, *reset, *destroyed;
ALONE void *old() { return scalable_malloc(8); }
ALONE void *old_in_pool() { return rml::pool_malloc(pool, 8); }

ALONE void make() {
    auto get = [](intptr_t, size_t &size) { return malloc(size); };
    const rml::MemPoolPolicy policy(get, [](intptr_t, void *, size_t) { return 0; });
    for (auto made : {&pool, &reset, &destroyed})
        rml::pool_create_v1(0, &policy, made);
    MAKES(scalable_calloc(SIZE / 4, 4));
    MAKES(scalable_realloc(old(), SIZE));
    MAKES(scalable_aligned_realloc(old(), SIZE, 64));
    MAKES(THROUGH(scalable_posix_memalign(&p, 64, SIZE)));
    MAKES(rml::pool_aligned_malloc(pool, SIZE, 64));
    MAKES(rml::pool_realloc(pool, old_in_pool(), SIZE));
    MAKES(rml::pool_aligned_realloc(pool, old_in_pool(), SIZE, 64));
    MAKES(tbb::cache_aligned_allocator<char>().allocate(SIZE));
    ENDS(scalable_malloc(SIZE), scalable_free(p));
    ENDS(scalable_aligned_malloc(SIZE, 64), scalable_aligned_free(p));
    ENDS(rml::pool_malloc(pool, SIZE), rml::pool_free(pool, p));
    ENDS(rml::pool_malloc(reset, SIZE), rml::pool_reset(reset));
    ENDS(rml::pool_malloc(destroyed, SIZE), rml::pool_destroy(destroyed));
    ENDS(tbb::tbb_allocator<char>().allocate(SIZE), tbb::tbb_allocator<char>().deallocate((char *)p, SIZE));
    ENDS(tbb::cache_aligned_allocator<char>().allocate(SIZE), tbb::cache_aligned_allocator<char>().deallocate((char *)p, SIZE));
}
#elif defined HEAPS
#include <mimalloc.h>
static mi_heap_t *destroyed, *deleted, *chosen, *again;

ALONE void make() {
    mi_reserve_os_memory(256 << 20, true, false);
    destroyed = mi_heap_new(), deleted = mi_heap_new(), chosen = mi_heap_new();
    ENDS(mi_heap_malloc(destroyed, SIZE), mi_heap_destroy(destroyed));
    ENDS(mi_heap_zalloc_aligned(destroyed, SIZE, 64), );
    ENDS(mi_realloc(mi_heap_malloc(destroyed, SIZE), SIZE), ); // twice
    mi_heap_t *backing = mi_heap_set_default(chosen);
    ENDS(mi_malloc(SIZE), mi_heap_destroy(chosen));
    ENDS(malloc(SIZE), );
    ENDS(operator new(SIZE, nothrow), );
    mi_heap_set_default(backing);
    MAKES(mi_malloc(SIZE));
    MAKES(mi_heap_malloc(deleted, SIZE));
    mi_heap_delete(deleted);
    // Its blocks live on, also when a later heap at its address is destroyed.
    for (int tries = 0; tries < 1000 && again != deleted; tries++)
        again = mi_heap_new();
    ENDS(mi_heap_malloc(again, SIZE), mi_heap_destroy(again));
}
#endif

int main() {
    memset(letters, 'a', sizeof letters - 1);
    make();
    for (int i = 0; i < count; i++)
        if (ends[i])
            ends[i](blocks[i]);
    window();
}
