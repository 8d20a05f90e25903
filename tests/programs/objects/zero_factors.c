// Factors that are zero: loaded long before, loaded at once, and never in memory.
#include <stdlib.h>

#define N 64
#define ALONE __attribute__((noipa)) static

static double mask[N * N], values[N * N], out[N * N];

ALONE void scale(const double *restrict factors) {
    for (int row = 0; row < N; row++) {
        double factor = factors[row];
        for (int i = 0; i < N; i++)
            out[row * N + i] = factor * values[i]; // hoisted
    }
}

ALONE void apply(const double *restrict by, const double *restrict same) {
    for (int i = 0; i < N * N; i++)
        out[i] = by[i] * values[i]; // in memory
    for (int i = 0; i < N * N; i++)
        out[i] += (same[i] - values[i]) * values[i]; // computed
}

int main(void) {
    for (int i = 0; i < N * N; i++)
        values[i] = i + 2.5;
    scale(calloc(N, sizeof(double))); // factors
    apply(mask, values);
}
