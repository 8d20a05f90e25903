// A pool in a buffer of the program's own, and a `new` that throws.
#define TBB_PREVIEW_MEMORY_POOL 1
#include <oneapi/tbb/memory_pool.h>

static char buffer[1 << 20];
void *volatile kept;

extern "C" __attribute__((noipa)) void window(void *block) { *(volatile char *)block = 1; }

int main() {
    tbb::fixed_pool pool(buffer, sizeof buffer);
    void *block = nullptr;
    for (int i = 0; i < 3; i++)
        block = pool.malloc(2000); // pooled
    try {
        kept = operator new(size_t(1) << 60); // refused
    } catch (const std::bad_alloc &) {
    }
    window(block);
}
