// Three products of a sparse n x n matrix and a vector. Half of a row's entries lie near the diagonal.
#include "kernel.h"

enum { PER_ROW = 8, BAND = 256 };

static double kernel(int n) {
    int *starts = allocate(4L * (n + 1)), *columns = allocate(4L * n * PER_ROW);
    double *values = allocate(8L * n * PER_ROW), *x = allocate(8L * n), *y = allocate(8L * n);
    starts[n] = n * PER_ROW;
#pragma omp parallel for
    for (int i = 0; i < n; i++) {
        starts[i] = i * PER_ROW;
        x[i] = 1;
        for (int k = i * PER_ROW; k < (i + 1) * PER_ROW; k++) {
            columns[k] = (k % 2 ? noise(k) : i + noise(k) % BAND) % n;
            values[k] = fraction(~k) / 4;
        }
    }
    for (int step = 0; step < 3; step++) {
#pragma omp parallel for
        for (int i = 0; i < n; i++) {
            double sum = 0;
            for (int k = starts[i]; k < starts[i + 1]; k++) sum += values[k] * x[columns[k]];
            y[i] = sum;
        }
        double *old = x;
        x = y;
        y = old;
    }
    return x[n / 2];
}
