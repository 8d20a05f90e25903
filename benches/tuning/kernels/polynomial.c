/* Horner's rule at many points. */
#include "../kernel.h"

enum { N = 25001, DEGREE = 11 };
static double points[N], factors[DEGREE + 1], values[N];

void prepare(void) {
    FILL(double, points, 1000, 0.001);
    FILL(double, factors, 10, 0.1);
}

void kernel(void) {
    for (int i = 0; i < N; i++) {
        double value = 0;
        for (int power = DEGREE; power >= 0; power--) value = value * points[i] + factors[power];
        values[i] = value;
    }
}

RESULT(values)
