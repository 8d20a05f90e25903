// Two threads take turns to write one line that they share, and one line each of their own.
#include <pthread.h>

#define TURNS 200

static struct { _Alignas(64) volatile long value; } shared, own[2];
static pthread_barrier_t barrier;

static void *play(void *player) {
    for (long turn = 0; turn < TURNS; turn++) {
        if (turn % 2 == (long)player) {
            shared.value = turn;            // shared line
            own[(long)player].value = turn; // own line
        }
        pthread_barrier_wait(&barrier);
    }
    return 0;
}

int main(void) {
    pthread_t other;
    pthread_barrier_init(&barrier, 0, 2);
    pthread_create(&other, 0, play, (void *)1);
    play(0);
    return pthread_join(other, 0);
}
