/* Threads map, move, empty and unmap memory at once, so addresses pass from one to another. */
#include "check.h"

static void *churn(void *number) {
    REPEAT(i, 100) {
        volatile char *memory = map(2 * PAGE, RW, MAP_PRIVATE);
        CHECK(memory[0] == 0);
        memory[0] = 1 + (long)number;
        memory = mremap((void *)memory, 2 * PAGE, 20 * PAGE, MREMAP_MAYMOVE);
        CHECK(memory[0] == 1 + (long)number);
        CHECK(madvise((void *)memory, PAGE, MADV_DONTNEED) == 0 && memory[0] == 0);
        munmap((void *)memory, 20 * PAGE);
    }
    return 0;
}

int main(void) {
    in_threads(4, churn);
}
