// A gamma correction, where most pixels have a gamma of 1. Build with -DFIXED for the fix.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define N 4096

static double level[N], exponent[N], shown[N];

__attribute__((noinline)) static void correct(void) {
    for (int i = 0; i < N; i++) {
#ifdef FIXED
        if (exponent[i] == 1) {
            shown[i] = level[i];
            continue;
        }
#endif
        shown[i] = pow(level[i], exponent[i]); // the finding
    }
}

int main(int count, char **arguments) {
    for (int i = 0; i < N; i++) {
        level[i] = (i + 0.7) / N;
        exponent[i] = i % 8 ? 1 : 2.2;
    }
    for (int round = count > 1 ? atoi(arguments[1]) : 5; round > 0; round--)
        correct();
    double sum = 0;
    for (int i = 0; i < N; i++)
        sum += shown[i];
    printf("%.17g\n", sum);
}
