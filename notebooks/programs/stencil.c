// Four steps of a five-point stencil. Each thread has its own rows, and reads its neighbours' edges.
#include <stdio.h>

#define N 386

static double grids[2][N][N];

int main(void) {
#pragma omp parallel for schedule(static)
    for (int i = 1; i < N - 1; i++)
        for (int j = 0; j < N; j++)
            grids[0][i][j] = i * j % 17;
    for (int step = 0; step < 4; step++) {
        double(*old)[N] = grids[step % 2], (*new)[N] = grids[1 - step % 2];
#pragma omp parallel for schedule(static)
        for (int i = 1; i < N - 1; i++)
            for (int j = 1; j < N - 1; j++)
                new[i][j] = (old[i - 1][j] + old[i][j - 1] + old[i][j + 1] + old[i + 1][j]) / 4;
    }
    printf("%.6f\n", grids[0][N / 2][N / 2]);
}
