/* Counts bytes. */
#include "../kernel.h"

static uint8_t bytes[200000];
static uint32_t counts[256];

void prepare(void) {
    FILL(uint8_t, bytes, 256, 1);
}

void kernel(void) {
    for (size_t i = 0; i < sizeof bytes; i++) counts[bytes[i]]++;
}

RESULT(counts)
