// Frames and heap blocks that take the place of earlier ones, and find their old values there.
#include <stdlib.h>
#include <string.h>

#define ROUNDS 100
#define N 32
#define EACH for (register long i = 0; i < N; i++)

__attribute__((noipa)) static void frame(void) {
    volatile long local[N];
    EACH local[i] = i + 1; // new frame: store
    EACH (void)local[i];   // new frame: load
    EACH local[i] = i + 1; // same frame: store
    EACH (void)local[i];   // same frame: load
}

__attribute__((noipa)) static void block(void) {
    register volatile long *data = malloc(N * sizeof(long));
    EACH data[i] = i;    // new block: store
    EACH (void)data[i];  // new block: load
    EACH data[i] = i;    // same block: store
    EACH (void)data[i];  // same block: load
    free((void *)data);
}

__attribute__((noipa)) static void abandon(void) {
    register volatile long *data = malloc(2 * N * sizeof(long));
    EACH data[N + i] = i + 1; // abandoned
    free((void *)data);
}

__attribute__((noipa)) static void inherit(void) {
    register volatile long *data = malloc(2 * N * sizeof(long));
    EACH data[N + i] = i + 2; // inherited
    EACH (void)data[N + i];
    free((void *)data);
}

int main(void) {
    for (register int round = 0; round < ROUNDS; round++) frame();
    for (register int round = 0; round < ROUNDS; round++) block();
    for (register int round = 0; round < ROUNDS; round++) abandon(), inherit();
}
