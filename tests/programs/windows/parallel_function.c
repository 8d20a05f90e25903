/* Only the main thread calls `target`, but four threads do its work: 2000000 stores each. */
#include <stdio.h>

static volatile long cells[4][16];

__attribute__((noipa)) static void work(long rounds) {
#pragma omp parallel for num_threads(4) schedule(static)
    for (int thread = 0; thread < 4; thread++)
        for (long i = 0; i < rounds; i++)
            cells[thread][0] = i;
}

__attribute__((noipa)) void target(void) { work(2000000); }

int main(void) {
    work(10000000);
    target();
    work(10000000);
    printf("%ld\n", cells[3][0]);
}
