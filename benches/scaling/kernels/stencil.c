// Four Jacobi steps on an n x n grid.
#include "kernel.h"

static double kernel(int n) {
    double (*from)[n] = allocate(sizeof(double[n][n])), (*to)[n] = allocate(sizeof(double[n][n]));
#pragma omp parallel for
    for (int i = 0; i < n; i++)
        for (int j = 0; j < n; j++) from[i][j] = to[i][j] = fraction(i * n + j);
    for (int step = 0; step < 4; step++) {
#pragma omp parallel for
        for (int i = 1; i < n - 1; i++)
            for (int j = 1; j < n - 1; j++)
                to[i][j] = (from[i - 1][j] + from[i + 1][j] + from[i][j - 1] + from[i][j + 1]) / 4;
        double (*old)[n] = from;
        from = to;
        to = old;
    }
    return from[n / 2][n / 2];
}
