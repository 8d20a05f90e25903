// LU factorisation of an n x n matrix that is stored in blocks, without pivoting.
#include "kernel.h"

enum { B = 8 };
typedef double Block[B][B];

static void factor(Block a) {
    for (int k = 0; k < B; k++)
        for (int i = k + 1; i < B; i++) {
            a[i][k] /= a[k][k];
            for (int j = k + 1; j < B; j++) a[i][j] -= a[i][k] * a[k][j];
        }
}

static void solve_row(Block diagonal, Block a) {
    for (int k = 0; k < B; k++)
        for (int i = k + 1; i < B; i++)
            for (int j = 0; j < B; j++) a[i][j] -= diagonal[i][k] * a[k][j];
}

static void solve_column(Block diagonal, Block a) {
    for (int i = 0; i < B; i++)
        for (int k = 0; k < B; k++) {
            a[i][k] /= diagonal[k][k];
            for (int j = k + 1; j < B; j++) a[i][j] -= a[i][k] * diagonal[k][j];
        }
}

static void update(double (*restrict a)[B], Block left, Block above) {
    for (int i = 0; i < B; i++)
        for (int k = 0; k < B; k++)
#pragma omp simd
            for (int j = 0; j < B; j++) a[i][j] -= left[i][k] * above[k][j];
}

static double kernel(int n) {
    int m = n / B;
    Block (*a)[m] = allocate(sizeof(Block[m][m]));
#pragma omp parallel
    {
#pragma omp for
        for (int b = 0; b < m * m; b++)
            for (int i = 0; i < B; i++)
                for (int j = 0; j < B; j++)
                    a[b / m][b % m][i][j] = fraction((b * B + i) * B + j) + n * (b / m == b % m && i == j);
        for (int k = 0; k < m; k++) {
            int rest = m - k - 1;
#pragma omp master
            factor(a[k][k]);
#pragma omp barrier
#pragma omp for
            for (int i = k + 1; i < m; i++) {
                solve_row(a[k][k], a[k][i]);
                solve_column(a[k][k], a[i][k]);
            }
#pragma omp for
            for (int b = 0; b < rest * rest; b++) {
                int i = k + 1 + b / rest, j = k + 1 + b % rest;
                update(a[i][j], a[i][k], a[k][j]);
            }
        }
    }
    return a[m - 1][m - 1][B - 1][B - 1];
}
