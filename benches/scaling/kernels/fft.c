// A two-dimensional FFT of n x n points: rows, a transpose, and rows again. n is a power of two.
#include <complex.h>
#include <math.h>

#include "kernel.h"

typedef float complex Point;

// Padding keeps the rows from starting in one set of a cache.
enum { PAD = 8, TILE = 8 };

// Leaves the result in bit-reversed order.
static void transform(int n, Point *row, const Point *roots) {
    for (int half = n / 2; half > 0; half /= 2)
        for (int start = 0; start < n; start += 2 * half)
            for (int k = 0; k < half; k++) {
                Point a = row[start + k], b = row[start + half + k];
                row[start + k] = a + b;
                row[start + half + k] = (a - b) * roots[half + k];
            }
}

static double kernel(int n) {
    Point (*a)[n + PAD] = allocate(sizeof(Point[n][n + PAD]));
    Point (*b)[n + PAD] = allocate(sizeof(Point[n][n + PAD]));
    Point *roots = allocate(sizeof(Point[n]));
    for (int half = 1; half < n; half *= 2)
        for (int k = 0; k < half; k++) roots[half + k] = cexpf(-I * (float)M_PI * k / half);
#pragma omp parallel
    {
#pragma omp for
        for (int i = 0; i < n; i++)
            for (int j = 0; j < n; j++) a[i][j] = fraction(i * n + j);
#pragma omp for
        for (int i = 0; i < n; i++) transform(n, a[i], roots);
#pragma omp for collapse(2)
        for (int i = 0; i < n; i += TILE)
            for (int j = 0; j < n; j += TILE)
                for (int x = i; x < i + TILE; x++)
                    for (int y = j; y < j + TILE; y++) b[x][y] = a[y][x];
#pragma omp for
        for (int i = 0; i < n; i++) transform(n, b[i], roots);
    }
    return crealf(b[0][0]);
}
