/* Turns a matrix over. */
#include "../kernel.h"

enum { N = 450 };
static float matrix[N][N], turned[N][N];

void prepare(void) {
    FILL(float, matrix, 1000, 1);
}

void kernel(void) {
    for (int i = 0; i < N; i++)
        for (int j = 0; j < N; j++) turned[j][i] = matrix[i][j];
}

RESULT(turned)
