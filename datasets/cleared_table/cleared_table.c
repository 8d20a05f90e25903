// Counts the distinct keys of many short records. Build with -DFIXED for the fix.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define KEYS 65536
#define LENGTH 64

static unsigned char seen[KEYS];

__attribute__((noinline)) static int distinct(const unsigned short *record) {
#ifdef FIXED
    for (int i = 0; i < LENGTH; i++)
        seen[record[i]] = 0;
#else
    memset(seen, 0, sizeof seen); // the finding
#endif
    int count = 0;
    for (int i = 0; i < LENGTH; i++) {
        count += !seen[record[i]];
        seen[record[i]] = 1;
    }
    return count;
}

int main(int count, char **arguments) {
    unsigned short record[LENGTH];
    unsigned state = 1;
    long sum = 0;
    for (int round = count > 1 ? atoi(arguments[1]) : 20; round > 0; round--) {
        for (int i = 0; i < LENGTH; i++) {
            state = state * 1664525 + 1013904223;
            record[i] = state >> 16 & 0xf0f0;
        }
        sum += distinct(record);
    }
    printf("%ld\n", sum);
}
