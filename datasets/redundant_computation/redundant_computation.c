// Damps a signal by a factor that the loop never changes. Build with -DFIXED for the fix.
#include <stdio.h>
#include <stdlib.h>

#define N 4096

struct filter {
    double mass, stiffness, friction;
};

__attribute__((noipa)) static void damp(double *signal, const struct filter *filter) {
#ifdef FIXED
    const struct filter copy = *filter;
    filter = &copy;
#endif
    for (int i = 0; i < N; i++) {
        double ratio = filter->friction / (2 * filter->mass) / (filter->stiffness / filter->mass); // the finding
        signal[i] -= ratio * signal[i];
    }
}

int main(int count, char **arguments) {
    static double signal[N];
    for (int i = 0; i < N; i++)
        signal[i] = 1 + i * 0.01;
    struct filter filter = {1.5, 400, 0.002};
    for (int round = count > 1 ? atoi(arguments[1]) : 10; round > 0; round--)
        damp(signal, &filter);
    double sum = 0;
    for (int i = 0; i < N; i++)
        sum += signal[i];
    printf("%.17g\n", sum);
}
