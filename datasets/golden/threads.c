// Three OpenMP threads that sweep a grid together, share a line falsely, and pass heap blocks on.
#include <omp.h>
#include <stdlib.h>

enum { ROWS = 96, COLUMNS = 64, THREADS = 3, STEPS = 8, ITEMS = 256 };

static double grids[2][ROWS][COLUMNS];
static volatile long counts[THREADS];
static volatile int *volatile parcels[THREADS];

__attribute__((noinline)) static void sweep(int from) {
#pragma omp for schedule(static)
    for (int i = 1; i < ROWS - 1; i++) {
        double(*old)[COLUMNS] = grids[from];
        for (int j = 1; j < COLUMNS - 1; j++)
            grids[!from][i][j] = 0.25 * (old[i - 1][j] + old[i + 1][j] + old[i][j - 1] + old[i][j + 1]);
        counts[omp_get_thread_num()]++;
    }
}

int main(void) {
    long total = 0;
    for (int j = 0; j < COLUMNS; j++)
        grids[0][0][j] = grids[1][0][j] = 1;
    for (int step = 0; step < STEPS; step++) {
#pragma omp parallel num_threads(THREADS) reduction(+ : total)
        {
            int own = omp_get_thread_num();
            parcels[own] = malloc(ITEMS * sizeof(int));
            for (int i = 0; i < 2 * ITEMS; i++)
                parcels[own][i % ITEMS] = i % 4;
            sweep(step % 2);
            volatile int *parcel = parcels[(own + 1) % THREADS];
            for (int i = 0; i < ITEMS; i += 2)
                total += parcel[i];
            free((int *)parcel);
        }
    }
    return total < 0;
}
