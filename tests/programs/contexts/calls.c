// Plain, inlined, tail and recursive calls, and a call through the PLT.
#include <string.h>
#include "waste.h"

#define INLINE static inline __attribute__((always_inline))

KEEP void left(void) { spend(); waste(); AFTER; }
KEEP void right(void) { waste(); spend(); waste(); AFTER; }

INLINE void inner(void) { waste(); AFTER; }
INLINE void outer(void) { inner(); }

KEEP void last(void) { spend(); waste(); AFTER; }
void (*volatile pointer)(void) = last;
KEEP void indirect(void) { pointer(); }
KEEP void direct(void) { indirect(); }

KEEP void odd(int depth);
KEEP void even(int depth) {
    if (depth % 500 == 0) spend();
    waste();
    if (depth) odd(depth - 1);
    AFTER;
}
KEEP void odd(int depth) { even(depth - 1); AFTER; }

char buffer[1 << 16];
volatile size_t size = sizeof buffer;
KEEP void fill(void) { memset(buffer, 1, size); AFTER; } // fills

int main(void) {
    left();
    right();
    outer();
    direct();
    even(2000);
    for (int i = 0; i < 100; i++) fill(); // repeats
    waste();
    return 0;
}
