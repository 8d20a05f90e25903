/* Sixteen threads are alive at once, and each does some work. */
#include "check.h"

static pthread_barrier_t all;

static void *work(void *number) {
    pthread_barrier_wait(&all);
    uint64_t result = compute(2000 + (long)number);
    pthread_barrier_wait(&all);
    return (void *)result;
}

int main(void) {
    pthread_barrier_init(&all, 0, 16);
    in_threads(16, work);
}
