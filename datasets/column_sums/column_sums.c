// Sums the columns of a table whose rows are 4 KiB long. Build with -DFIXED for the fix.
#include <stdio.h>
#include <stdlib.h>

#define ROWS 128
#define COLUMNS 512
#ifdef FIXED
#define PADDING 8
#else
#define PADDING 0
#endif

static long table[ROWS][COLUMNS + PADDING];

__attribute__((noinline)) static long column_sum(int column) {
    long sum = 0;
    for (int row = 0; row < ROWS; row++)
        sum += table[row][column]; // the finding
    return sum;
}

int main(int count, char **arguments) {
    for (int row = 0; row < ROWS; row++)
        for (int column = 0; column < COLUMNS; column++)
            table[row][column] = row ^ column;
    long total = 0;
    for (int round = count > 1 ? atoi(arguments[1]) : 4; round > 0; round--)
        for (int column = 0; column < COLUMNS; column++)
            total += column_sum(column) % (round + 100);
    printf("%ld\n", total);
}
