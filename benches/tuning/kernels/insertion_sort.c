/* Sorts short lists. */
#include "../kernel.h"

enum { LISTS = 400, LENGTH = 32 };
static int lists[LISTS][LENGTH], sorted[LISTS][LENGTH];

void prepare(void) {
    FILL(int, lists, 1000, 1);
}

void kernel(void) {
    for (int list = 0; list < LISTS; list++)
        for (int i = 0; i < LENGTH; i++) {
            int *into = sorted[list], value = lists[list][i], at = i;
            for (; at > 0 && into[at - 1] > value; at--) into[at] = into[at - 1];
            into[at] = value;
        }
}

RESULT(sorted)
