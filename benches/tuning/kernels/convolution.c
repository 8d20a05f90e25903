/* A filter of 5 by 5 pixels. */
#include "../kernel.h"

enum { N = 125 };
static float image[N][N], weights[5][5], filtered[N][N];

void prepare(void) {
    FILL(float, image, 256, 1);
    FILL(float, weights, 10, 0.01);
}

void kernel(void) {
    for (int y = 0; y < N - 4; y++)
        for (int x = 0; x < N - 4; x++) {
            float sum = 0;
            for (int dy = 0; dy < 5; dy++)
                for (int dx = 0; dx < 5; dx++) sum += image[y + dy][x + dx] * weights[dy][dx];
            filtered[y][x] = sum;
        }
}

RESULT(filtered)
