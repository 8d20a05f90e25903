// Two threads take turns to count: side by side, on lines of their own, and in one variable.
#include <pthread.h>
#include <stdlib.h>

#define TURNS 200

static _Alignas(64) volatile struct { long unused[2], count[2], rest[4]; } packed;
static volatile struct { _Alignas(64) long count; } padded[2], common, constant;
static volatile int *block;
static struct { _Alignas(64) pthread_barrier_t alone; } barrier;

static void *play(void *player) {
    for (long turn = 0; turn < TURNS; turn++) {
        if (turn % 2 == (long)player) {
            if (player)
                packed.count[1]++;            // second counter
            else
                packed.count[0]++;            // first counter
            padded[(long)player].count++;     // padded
            common.count++;                   // one variable
            block[3 + (long)player] = turn;   // on the heap
            (void)constant.count;             // only read
        }
        pthread_barrier_wait(&barrier.alone);
    }
    return 0;
}

int main(void) {
    pthread_t other;
    block = aligned_alloc(64, 64);
    pthread_barrier_init(&barrier.alone, 0, 2);
    pthread_create(&other, 0, play, (void *)1);
    play(0);
    return pthread_join(other, 0);
}
