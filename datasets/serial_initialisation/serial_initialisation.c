// One thread fills an array that all threads then work on. Build with -fopenmp, and -DFIXED for the fix.
#include <stdio.h>
#include <stdlib.h>

#define THREADS 4
#define N (1 << 18)

int main(int count, char **arguments) {
    double *field = malloc(N * sizeof *field);
#ifdef FIXED
#pragma omp parallel for num_threads(THREADS) schedule(static)
#endif
    for (int i = 0; i < N; i++)
        field[i] = i % 100; // the finding
    for (int round = count > 1 ? atoi(arguments[1]) : 3; round > 0; round--) {
#pragma omp parallel for num_threads(THREADS) schedule(static)
        for (int i = 0; i < N; i++)
            field[i] = 0.5 * field[i] + 1;
    }
    printf("%g\n", field[N - 1]);
}
