/* Calls one kernel 3,000 times, and prints a digest of its results. */
#include <inttypes.h>
#include <stdio.h>

#include "kernel.h"

uint32_t random_below(uint32_t limit) {
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (state >> 33) % limit;
}

uint64_t digest(const void *bytes, size_t size) {
    uint64_t hash = 0;
    for (const unsigned char *at = bytes; size--; at++) hash = hash * 1000003 + *at;
    return hash;
}

int main(void) {
    prepare();
    for (int call = 0; call < 3000; call++) kernel();
    printf("%" PRIx64 "\n", result());
}
