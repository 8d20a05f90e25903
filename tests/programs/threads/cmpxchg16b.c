/* Threads step both halves of a 16-byte word together. */
#include "check.h"

static unsigned __int128 pair;

static void *step(void *unused) {
    unsigned __int128 old = 0, seen, both = ((unsigned __int128)1 << 64) + 1;
    REPEAT(i, 20000) {
        while ((seen = __sync_val_compare_and_swap(&pair, old, old + both)) != old) old = seen;
        CHECK((uint64_t)seen == seen >> 64);
    }
    return 0;
}

int main(void) {
    in_threads(4, step);
    CHECK((uint64_t)pair == 80000 && pair >> 64 == 80000);
}
