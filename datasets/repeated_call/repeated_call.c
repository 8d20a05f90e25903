// Decays samples that were taken in bursts. Build with -DFIXED for the fix.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define N 4096

static double age[N], amount[N], left[N];

__attribute__((noinline)) static void decay(double rate) {
    double last = NAN, factor = 0;
    for (int i = 0; i < N; i++) {
#ifdef FIXED
        if (age[i] != last)
#endif
            factor = exp(-rate * age[i]); // the finding
        last = age[i];
        left[i] = amount[i] * factor;
    }
}

int main(int count, char **arguments) {
    for (int i = 0; i < N; i++) {
        age[i] = 1 + i / 32;
        amount[i] = 1 + i * 0.01;
    }
    for (int round = count > 1 ? atoi(arguments[1]) : 5; round > 0; round--)
        decay(0.01 / round);
    double sum = 0;
    for (int i = 0; i < N; i++)
        sum += left[i];
    printf("%.17g\n", sum);
}
