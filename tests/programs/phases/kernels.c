// Two kernels take turns. The argument says how the work of the first one's calls varies.
#include <stdlib.h>
#include <string.h>

enum { SIZE = 4096, TURNS = 6, CALLS = 60 };
volatile long cells[SIZE], zero;

// Every store is silent, every load redundant, and every product trivial.
__attribute__((noinline)) void refill(long size) {
    for (long i = 0; i < size; i++) cells[i] = i * zero;
}

__attribute__((noinline)) unsigned long scramble(unsigned long state) {
    for (long i = 0; i < SIZE; i++) state = (state ^ state >> 7) * 0x9e3779b97f4a7c15;
    return state;
}

int main(int count, char **words) {
    static const long cycle[] = {SIZE, SIZE / 2, SIZE, SIZE / 4, SIZE / 2};
    int is_random = !strcmp(words[1], "random"), is_periodic = !strcmp(words[1], "periodic");
    unsigned long state = count;
    for (int turn = 0; turn < TURNS; turn++) {
        for (int call = 0; call < CALLS; call++)
            refill(is_random ? rand() % SIZE : is_periodic ? cycle[call % 5] : SIZE);
        for (int call = 0; call < CALLS; call++) state = scramble(state);
    }
    return state == 0;
}
