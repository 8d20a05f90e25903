/* Counts the steps until each point escapes. */
#include "../kernel.h"

enum { N = 56 };
static int steps[N][N];
static double width;

void prepare(void) {
    width = 3;
}

void kernel(void) {
    for (int row = 0; row < N; row++)
        for (int column = 0; column < N; column++) {
            double cr = width * column / N - 2, ci = width * row / N - 1.5, re = 0, im = 0;
            int step = 0;
            for (; step < 64 && re * re + im * im < 4; step++) {
                double next = re * re - im * im + cr;
                im = 2 * re * im + ci, re = next;
            }
            steps[row][column] = step;
        }
}

RESULT(steps)
