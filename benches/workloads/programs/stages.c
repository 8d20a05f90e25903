/* Four stages of unlike code take turns: fill, sort, count in a table, and smooth. */
#include <stdio.h>
#include <stdlib.h>

enum { KEYS = 60000, SLOTS = 1 << 18, ROUNDS = 24 };
static unsigned keys[KEYS], counts[SLOTS];
static double levels[SLOTS];

static int compare(const void *a, const void *b) {
    unsigned x = *(const unsigned *)a, y = *(const unsigned *)b;
    return (x > y) - (x < y);
}

int main(void) {
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < KEYS; i++)
            keys[i] = lrand48();
        qsort(keys, KEYS, sizeof *keys, compare);
        for (unsigned pass = 1; pass <= 40; pass++)
            for (int i = 0; i < KEYS; i++)
                counts[keys[i] * pass * 2654435761u >> 14]++;
        for (int pass = 0; pass < 8; pass++)
            for (int i = 1; i < SLOTS; i++)
                levels[i] = 0.5 * levels[i - 1] + counts[i];
    }
    printf("%.3f\n", levels[SLOTS / 2]);
}
