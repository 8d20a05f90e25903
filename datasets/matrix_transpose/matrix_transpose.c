// Transposes a matrix of 2000 × 600 floats. Build with -DFIXED for the fix.
#include <stdio.h>
#include <stdlib.h>

#define ROWS 2000
#define COLUMNS 600
#ifdef FIXED
#define BLOCK 40
#else
#define BLOCK ROWS
#endif

static float from[ROWS][COLUMNS], to[COLUMNS][ROWS];

__attribute__((noinline)) static void transpose(void) {
    for (int first = 0; first < ROWS; first += BLOCK)
        for (int column = 0; column < COLUMNS; column++)
            for (int row = first; row < first + BLOCK; row++)
                to[column][row] = from[row][column]; // the finding
}

int main(int count, char **arguments) {
    for (int row = 0; row < ROWS; row++)
        from[row][row % COLUMNS] = row;
    for (int round = count > 1 ? atoi(arguments[1]) : 1; round > 0; round--)
        transpose();
    double sum = 0;
    for (int row = 0; row < ROWS; row++)
        sum += to[row % COLUMNS][row];
    printf("%g\n", sum);
}
