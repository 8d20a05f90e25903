/* The distance of many points from one. */
#include "../kernel.h"

enum { N = 50001 };
static float x[N], y[N], z[N], distance[N];

void prepare(void) {
    FILL(float, x, 1000, 0.1);
    FILL(float, y, 1000, 0.1);
    FILL(float, z, 1000, 0.1);
}

void kernel(void) {
    for (int i = 0; i < N; i++) distance[i] = sqrtf((x[i] - 3) * (x[i] - 3) + y[i] * y[i] + z[i] * z[i]);
}

RESULT(distance)
