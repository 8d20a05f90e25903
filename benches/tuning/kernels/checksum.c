/* A cyclic redundancy check, bit by bit. */
#include "../kernel.h"

static uint8_t message[20000];
static uint32_t crc;

void prepare(void) {
    FILL(uint8_t, message, 256, 1);
}

void kernel(void) {
    for (size_t i = 0; i < sizeof message; i++) {
        crc ^= message[i];
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
    }
}

RESULT(crc)
