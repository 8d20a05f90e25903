/* Threads update the same words with no lock. Replay must see the values that each really read. */
#include "check.h"

static volatile uint64_t counter, whole;
static char bytes[256];

static void *race(void *number) {
    uint64_t pattern = 0x0101010101010101 * (long)number, sum = 0;
    REPEAT(i, 100000) {
        asm volatile("incq %0" : "+m"(counter));
        whole = pattern;
        uint64_t seen = whole;
        CHECK(seen == (seen & 255) * 0x0101010101010101);
        memmove(bytes + (i & 31), bytes + 64 + (long)number, i & 127);
        bytes[i & 255] = sum += counter;
    }
    return (void *)sum;
}

int main(void) {
    in_threads(4, race);
    CHECK(counter > 0 && counter <= 400000);
}
