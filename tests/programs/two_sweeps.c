/* Two threads sweep one array, each updating its half and reading the other's. */
#include <pthread.h>

enum { SIZE = 1 << 14, ROUNDS = 20 };
static volatile double cells[SIZE];
static pthread_barrier_t barrier;

static void *sweep(void *half) {
    long start = half ? SIZE / 2 : 0;
    for (int round = 0; round < ROUNDS; round++) {
        for (long i = start; i < start + SIZE / 2; i++)
            cells[i] = cells[SIZE - 1 - i] * cells[i] + i % 3;
        pthread_barrier_wait(&barrier);
    }
    return 0;
}

int main(void) {
    pthread_t thread;
    pthread_barrier_init(&barrier, 0, 2);
    pthread_create(&thread, 0, sweep, &thread);
    sweep(0);
    return pthread_join(thread, 0);
}
