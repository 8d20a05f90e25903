// Walks whose misses are known, for a first level of 32K:8 and a TLB of 64:4. Each has its own array.
#include <stdint.h>

#define ROUNDS 10
#define HUGE (2 << 20)

#define WALK(array, count, stride)                                                       \
    static char array[(count) * (stride) + HUGE];                                        \
    for (int round = 0; round < ROUNDS; round++)                                         \
        for (long at = 0; at < (count) * (stride); at += (stride))                       \
            (void)((volatile char *)((uintptr_t)(array + HUGE - 1) / HUGE * HUGE))[at];

int main(void) {
    WALK(small, 512, 64)           // lines that just fit
    WALK(large, 1024, 64)          // twice as many lines
    WALK(column, 9, 4096)          // nine lines in one set
    WALK(padded, 9, 4096 + 64)     // nine lines in nine sets
    WALK(near, 64, 4096)           // pages that just fit
    WALK(far, 128, 4096)           // twice as many pages
    WALK(aligned, 5, 16 * 4096)    // five pages in one set
}
