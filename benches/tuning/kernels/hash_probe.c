/* Looks keys up in a table with open addressing. */
#include "../kernel.h"

enum { SLOTS = 1 << 14, KEYS = 30000 };
static uint32_t slots[SLOTS], keys[KEYS], found;

static uint32_t *slot_of(uint32_t key) {
    uint32_t at = key * 2654435761u >> 18;
    while (slots[at] && slots[at] != key) at = (at + 1) % SLOTS;
    return &slots[at];
}

void prepare(void) {
    FILL(uint32_t, keys, 1 << 20, 1);
    for (int i = 0; i < SLOTS / 2; i++) *slot_of(keys[3 * i]) = keys[3 * i];
}

void kernel(void) {
    for (int i = 0; i < KEYS; i++) found += *slot_of(keys[i]) != 0;
}

RESULT(found)
