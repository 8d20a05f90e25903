// A product of two matrices, the first of which is nine tenths zeros. Build with -DFIXED for the fix.
#include <stdio.h>
#include <stdlib.h>

#define N 80

static double a[N][N], b[N][N], c[N][N];

__attribute__((noinline)) static void multiply(void) {
    for (int i = 0; i < N; i++)
        for (int k = 0; k < N; k++) {
            double factor = a[i][k];
#ifdef FIXED
            if (factor == 0)
                continue;
#endif
            for (int j = 0; j < N; j++)
                c[i][j] += factor * b[k][j]; // the finding
        }
}

int main(int count, char **arguments) {
    for (int i = 0; i < N; i++)
        for (int j = 0; j < N; j++) {
            a[i][j] = (i + j) % 10 ? 0 : 1.5 + j;
            b[i][j] = 2.25 + i + j;
            c[i][j] = 0.5;
        }
    for (int round = count > 1 ? atoi(arguments[1]) : 1; round > 0; round--)
        multiply();
    double sum = 0;
    for (int i = 0; i < N; i++)
        sum += c[i][N - 1 - i];
    printf("%.17g\n", sum);
}
