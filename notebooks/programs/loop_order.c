// A product of matrices whose loops nest as -DOUTER, -DMIDDLE and -DINNER say: each is i, j or k.
#include <stdio.h>
#include <stdlib.h>

#define N 100

static double a[N][N], b[N][N], c[N][N];

int main(void) {
    int i, j, k;
    for (i = 0; i < N; i++)
        for (j = 0; j < N; j++) {
            a[i][j] = drand48();
            b[i][j] = drand48();
        }
    for (OUTER = 0; OUTER < N; OUTER++)
        for (MIDDLE = 0; MIDDLE < N; MIDDLE++)
            for (INNER = 0; INNER < N; INNER++)
                c[i][j] += a[i][k] * b[k][j];
    printf("%.6f\n", c[N / 2][N / 3]);
}
