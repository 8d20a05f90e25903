// Forces on particles, seven eighths of which have no charge. Build with -DFIXED for the fix.
#include <stdio.h>
#include <stdlib.h>

#define N 4096

static double charge[N], x[N], y[N], mass[N], speed[N];

__attribute__((noinline)) static void accelerate(double step) {
    for (int i = 0; i < N; i++) {
#ifdef FIXED
        if (charge[i] == 0)
            continue;
#endif
        double field = x[i] / (x[i] * x[i] + y[i] * y[i]);
        double force = charge[i] * field; // the finding
        speed[i] += force / mass[i] * step;
    }
}

int main(int count, char **arguments) {
    for (int i = 0; i < N; i++) {
        // Charges come in runs, so that they fill whole vectors.
        charge[i] = i / 8 % 8 ? 0 : 1.6;
        x[i] = 2.5 + i;
        y[i] = 3.5 + i % 7;
        mass[i] = 9.1 + i % 3;
        speed[i] = 0.5;
    }
    for (int round = count > 1 ? atoi(arguments[1]) : 20; round > 0; round--)
        accelerate(0.01 * count);
    double sum = 0;
    for (int i = 0; i < N; i++)
        sum += speed[i];
    printf("%.12g\n", sum);
}
