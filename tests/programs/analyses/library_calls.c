// Wastes its stores inside the C library, from two lines.
#include <string.h>

static char cleared[4096], copied[2048], source[2048];

int main(int count, char **arguments) {
    for (int round = 0; round < 200; round++) {
        memset(cleared, round, sizeof cleared + 1 - count);  // clears
        source[round] = 1;
        memcpy(copied, source, sizeof copied + 1 - count); // copies
        __asm__ volatile("" : : "r"(cleared), "r"(copied) : "memory");
    }
}
