/* Factors a symmetric matrix. */
#include "../kernel.h"

enum { N = 110 };
static double matrix[N][N], lower[N][N];

void prepare(void) {
    FILL(double, matrix, 100, 0.01);
    for (int i = 0; i < N; i++) matrix[i][i] += N;
}

void kernel(void) {
    for (int i = 0; i < N; i++)
        for (int j = 0; j <= i; j++) {
            double rest = matrix[i][j];
            for (int k = 0; k < j; k++) rest -= lower[i][k] * lower[j][k];
            lower[i][j] = i == j ? sqrt(rest) : rest / lower[j][j];
        }
}

RESULT(lower)
