// Three steps of heat flow in an n x n x n cube, divided by rows.
#include "kernel.h"

static double kernel(int n) {
    float (*from)[n][n] = allocate(sizeof(float[n][n][n])), (*to)[n][n] = allocate(sizeof(float[n][n][n]));
#pragma omp parallel for collapse(2)
    for (int i = 0; i < n; i++)
        for (int j = 0; j < n; j++)
            for (int k = 0; k < n; k++) from[i][j][k] = to[i][j][k] = fraction((i * n + j) * n + k);
    for (int step = 0; step < 3; step++) {
#pragma omp parallel for collapse(2)
        for (int i = 1; i < n - 1; i++)
            for (int j = 1; j < n - 1; j++)
                for (int k = 1; k < n - 1; k++)
                    to[i][j][k] = (from[i - 1][j][k] + from[i + 1][j][k] + from[i][j - 1][k] +
                                   from[i][j + 1][k] + from[i][j][k - 1] + from[i][j][k + 1]) / 6;
        float (*old)[n][n] = from;
        from = to;
        to = old;
    }
    return from[n / 2][n / 2][n / 2];
}
