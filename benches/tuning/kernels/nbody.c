/* The pull of all bodies on each. */
#include "../kernel.h"

enum { N = 150 };
static double place[N][3], pull[N][3];

void prepare(void) {
    FILL(double, place, 1000, 0.01);
}

void kernel(void) {
    for (int i = 0; i < N; i++)
        for (int j = 0; j < N; j++) {
            double way[3], square = 0.01;
            for (int axis = 0; axis < 3; axis++) {
                way[axis] = place[j][axis] - place[i][axis];
                square += way[axis] * way[axis];
            }
            double strength = 1 / (square * sqrt(square));
            for (int axis = 0; axis < 3; axis++) pull[i][axis] += strength * way[axis];
        }
}

RESULT(pull)
