/* Counts the bits in which two fingerprints differ. */
#include "../kernel.h"

enum { ROWS = 4096, WORDS = 16 };
static uint64_t prints[ROWS][WORDS], query[WORDS];
static int distance[ROWS];

void prepare(void) {
    FILL(uint64_t, prints, 1 << 30, 0x9e3779b97f4a7c15);
    FILL(uint64_t, query, 1 << 30, 0x9e3779b97f4a7c15);
}

void kernel(void) {
    for (int row = 0; row < ROWS; row++) {
        int bits = 0;
        for (int word = 0; word < WORDS; word++) bits += __builtin_popcountll(prints[row][word] ^ query[word]);
        distance[row] = bits;
    }
}

RESULT(distance)
