/* The textbook loops. */
#include "../kernel.h"

enum { N = 70 };
static double a[N][N], b[N][N], product[N][N];

void prepare(void) {
    FILL(double, a, 100, 0.01);
    FILL(double, b, 100, 0.01);
}

void kernel(void) {
    for (int i = 0; i < N; i++)
        for (int j = 0; j < N; j++) {
            product[i][j] = 0;
            for (int k = 0; k < N; k++) product[i][j] += a[i][k] * b[k][j];
        }
}

RESULT(product)
