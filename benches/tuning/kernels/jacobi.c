/* Two sweeps of a five-point stencil. */
#include "../kernel.h"

enum { N = 251 };
static double even[N][N], odd[N][N];

static void sweep(double to[N][N], double from[N][N]) {
    for (int i = 1; i < N - 1; i++)
        for (int j = 1; j < N - 1; j++)
            to[i][j] = 0.25 * (from[i - 1][j] + from[i + 1][j] + from[i][j - 1] + from[i][j + 1]);
}

void prepare(void) {
    FILL(double, even, 100, 1);
    FILL(double, odd, 100, 1);
}

void kernel(void) {
    sweep(odd, even);
    sweep(even, odd);
}

RESULT(even)
