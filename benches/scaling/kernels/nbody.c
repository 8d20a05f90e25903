// One step of n bodies that all attract each other.
#include <math.h>

#include "kernel.h"

static double kernel(int n) {
    float *x = allocate(4L * n), *y = allocate(4L * n), *z = allocate(4L * n), *mass = allocate(4L * n);
    float (*speeds)[4] = allocate(sizeof(float[n][4]));
#pragma omp parallel
    {
#pragma omp for
        for (int i = 0; i < n; i++) {
            x[i] = fraction(4 * i), y[i] = fraction(4 * i + 1), z[i] = fraction(4 * i + 2);
            mass[i] = fraction(4 * i + 3);
        }
#pragma omp for
        for (int i = 0; i < n; i++) {
            float ax = 0, ay = 0, az = 0;
#pragma omp simd reduction(+ : ax, ay, az)
            for (int j = 0; j < n; j++) {
                float dx = x[j] - x[i], dy = y[j] - y[i], dz = z[j] - z[i];
                float square = dx * dx + dy * dy + dz * dz + 1e-3f;
                float pull = mass[j] / (square * sqrtf(square));
                ax += pull * dx, ay += pull * dy, az += pull * dz;
            }
            speeds[i][0] = ax / n, speeds[i][1] = ay / n, speeds[i][2] = az / n;
        }
#pragma omp for
        for (int i = 0; i < n; i++) x[i] += speeds[i][0], y[i] += speeds[i][1], z[i] += speeds[i][2];
    }
    return x[0];
}
