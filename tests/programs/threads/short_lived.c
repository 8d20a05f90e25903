/* Thousands of threads come and go. */
#include "check.h"

static void *twice(void *number) {
    return (void *)(2 * (long)number);
}

int main(void) {
    REPEAT(round, 500) {
        pthread_t threads[4];
        REPEAT(i, 4) threads[i] = start(twice, round + i);
        REPEAT(i, 4) CHECK((long)join(threads[i]) == 2 * (round + i));
    }
}
