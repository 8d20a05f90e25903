/* A matrix in compressed rows times a vector. */
#include "../kernel.h"

enum { N = 10000, MOST = 20 };
static int starts[N + 1], columns[N * MOST];
static double entries[N * MOST], vector[N], product[N];

void prepare(void) {
    FILL(int, columns, N, 1);
    FILL(double, entries, 100, 0.01);
    FILL(double, vector, 100, 0.01);
    for (int row = 0; row < N; row++) starts[row + 1] = starts[row] + 1 + random_below(MOST);
}

void kernel(void) {
    for (int row = 0; row < N; row++) {
        double sum = 0;
        for (int at = starts[row]; at < starts[row + 1]; at++) sum += entries[at] * vector[columns[at]];
        product[row] = sum;
    }
}

RESULT(product)
