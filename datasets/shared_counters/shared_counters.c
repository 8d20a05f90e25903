// Each thread counts in its own element of one small array. Build with -fopenmp, and -DFIXED for the fix.
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

#define THREADS 2
#define NUMBERS 100000

static struct {
#ifdef FIXED
    _Alignas(64)
#endif
    long hits;
} tallies[THREADS] __attribute__((aligned(64)));

__attribute__((noinline)) static void tally(int thread, unsigned number) {
    tallies[thread].hits += number * 2654435761u >> 31; // the finding
}

int main(int count, char **arguments) {
    for (int round = count > 1 ? atoi(arguments[1]) : 1; round > 0; round--) {
#pragma omp parallel num_threads(THREADS)
        {
            int thread = omp_get_thread_num();
#pragma omp for schedule(static)
            for (unsigned number = 0; number < NUMBERS; number++)
                tally(thread, number);
        }
    }
    long hits = 0;
    for (int thread = 0; thread < THREADS; thread++)
        hits += tallies[thread].hits;
    printf("%ld\n", hits);
}
