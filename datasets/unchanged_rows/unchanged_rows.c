// Shades a height map after each edit of one row. Build with -DFIXED for the fix.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define N 64

static double height[N][N], shade[N][N];

__attribute__((noinline)) static void shade_row(int y) {
    for (int x = 0; x < N; x++)
        shade[y][x] = 1 / sqrt(1 + height[y][x] * height[y][x]); // the finding
}

int main(int count, char **arguments) {
    for (int y = 0; y < N; y++) {
        for (int x = 0; x < N; x++)
            height[y][x] = 0.1 + x * 0.37 + y;
        shade_row(y);
    }
    double sum = 0;
    for (int round = count > 1 ? atoi(arguments[1]) : 40; round > 0; round--) {
        int edited = round * 7 % N;
        for (int x = 0; x < N; x++)
            height[edited][x] += 0.5;
#ifdef FIXED
        shade_row(edited);
#else
        for (int y = 0; y < N; y++)
            shade_row(y);
#endif
        sum += shade[edited][round % N];
    }
    printf("%.17g\n", sum);
}
