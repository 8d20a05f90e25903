// Heats a rod whose cells each name their material. Build with -DFIXED for the fix.
#include <stdio.h>
#include <stdlib.h>

#define N 8192
#define LAYER 512

static int material[N];
static double capacity[4] = {0.9, 2.1, 0.4, 1.3}, temperature[N];

__attribute__((noinline)) static void heat(double energy) {
#ifdef FIXED
    for (int start = 0; start < N; start += LAYER) {
        double rise = energy / capacity[material[start]];
        for (int i = start; i < start + LAYER; i++)
            temperature[i] += rise;
    }
#else
    for (int i = 0; i < N; i++)
        temperature[i] += energy / capacity[material[i]]; // the finding
#endif
}

int main(int count, char **arguments) {
    for (int i = 0; i < N; i++) {
        material[i] = i / LAYER % 4;
        temperature[i] = 20 + i * 0.001;
    }
    for (int round = count > 1 ? atoi(arguments[1]) : 10; round > 0; round--)
        heat(1.0 / round);
    double sum = 0;
    for (int i = 0; i < N; i++)
        sum += temperature[i];
    printf("%.17g\n", sum);
}
