// Functions with the names of allocators and other arguments. A marked line makes one block.
#include <stddef.h>

extern "C" void *malloc(size_t);
#define OWN extern "C" __attribute__((noipa))
#define NAMESAKE(name) \
    OWN void *name(void *, void *, void *, void *, size_t size) { return malloc(size); }
#define USE(name) use(name(&context, &context, &context, &context, 4096))

static long context;
NAMESAKE(zalloc)
NAMESAKE(malloc_aligned)
NAMESAKE(mallocx)
NAMESAKE(je_malloc)
NAMESAKE(mi_malloc)
NAMESAKE(tc_new)
NAMESAKE(scalable_calloc)
NAMESAKE(reallocf)
OWN void cfree(void *) {}
OWN void dallocx(void *) {}
OWN void tc_free(void *) {}

struct Arena {
    char *next;
};
__attribute__((noipa)) void *operator new(size_t size, Arena &arena) { return (arena.next += size) - size; }

OWN void *use(void *block) {
    for (int i = 0; i < 100; i++)
        ((volatile char *)block)[i] = 1;
    return block;
}

OWN void window(void *block) { use(block); }

int main() {
    USE(zalloc);
    USE(malloc_aligned);
    USE(mallocx);
    USE(je_malloc);
    USE(mi_malloc);
    USE(tc_new);
    USE(scalable_calloc);
    USE(reallocf);
    char *block = (char *)malloc(4096); // never freed
    cfree(block);
    dallocx(block);
    tc_free(block);
    Arena arena{block};
    struct Node { char bytes[128]; };
    window(new (arena) Node);
}
