/* Binary searches in a sorted list. */
#include "../kernel.h"

enum { N = 4000, KEYS = 4000 };
static int list[N], keys[KEYS], places[KEYS];

void prepare(void) {
    FILL(int, keys, 3 * N, 1);
    for (int i = 0; i < N; i++) list[i] = 3 * i;
}

void kernel(void) {
    for (int i = 0; i < KEYS; i++) {
        int low = 0, high = N;
        while (low < high) {
            int middle = (low + high) / 2;
            if (list[middle] < keys[i]) low = middle + 1;
            else high = middle;
        }
        places[i] = low;
    }
}

RESULT(places)
