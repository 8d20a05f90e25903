/* The assignment step of k-means. */
#include "../kernel.h"

enum { POINTS = 2500, CENTERS = 12, AXES = 6 };
static float points[POINTS][AXES], centers[CENTERS][AXES];
static int nearest[POINTS];

void prepare(void) {
    FILL(float, points, 100, 1);
    FILL(float, centers, 100, 1);
}

void kernel(void) {
    for (int i = 0; i < POINTS; i++) {
        float least = INFINITY;
        for (int center = 0; center < CENTERS; center++) {
            float square = 0;
            for (int axis = 0; axis < AXES; axis++) {
                float gap = points[i][axis] - centers[center][axis];
                square += gap * gap;
            }
            if (square < least) least = square, nearest[i] = center;
        }
    }
}

RESULT(nearest)
