// One object for each piece of advice. With -DCONTROL, each is used so that the advice does not apply.
#include <stdio.h>
#include <stdlib.h>

#define N 16384
#define SIDE 256
#define ALONE __attribute__((noipa)) static
#ifdef CONTROL
#define EITHER(wasteful, control) (control)
#else
#define EITHER(wasteful, control) (wasteful)
#endif

struct particle {
    double x, charge, y, spare[5];
};

static double roomy[N], sparse[N], weights[N], exact[N], grid[SIDE][SIDE];
static int levels[N];
static struct particle particles[N / 8];

// Numbers that differ, and need all their bytes.
static double noise(int i) { return 1 / (i + 1.1); }

ALONE double sum(const double *values, long count, long step) {
    double all = 0;
    for (long i = 0; i < count; i++)
        all += values[i * step];
    return all;
}

ALONE void fill(double *values, int count, int seed) {
    for (int i = 0; i < count; i++)
        values[i] = noise(seed + i);
}

ALONE double positions(void) {
    double all = 0;
    for (struct particle *p = particles; p < particles + N / 8; p++) {
        all += p->x * p->y;
#ifdef CONTROL
        all += p->charge + p->spare[0] + p->spare[1] + p->spare[2];
#endif
    }
    return all;
}

ALONE double charges(void) {
    double all = 0;
    for (struct particle *p = particles; p < particles + N / 8; p++)
        all += p->charge;
    return all;
}

int main(void) {
    double all = 0;
    fill(roomy, EITHER(N / 4, N), 0);
    all += sum(roomy, EITHER(N / 4, N), 1);

    for (int i = 0; i < N; i++) {
        sparse[i] = EITHER(i % 16, 0) ? 0 : noise(i);
        weights[i] = EITHER(0.1, noise(i));
        exact[i] = EITHER(i + 0.5, i + 0.1);
        levels[i] = EITHER(i % 200, i * 100003);
    }
    all += sum(sparse, N, 1) + sum(weights, N, 1) + sum(exact, N, 1);
    for (int i = 0; i < N; i++)
        all += ((volatile int *)levels)[i];

    for (int copy = 0; copy < 10; copy++) {
        double *table = malloc(N); // tables
        fill(table, N / 8, EITHER(copy % 2, copy));
        all += sum(table, N / 8, 1);
    }

    fill(grid[0], SIDE * SIDE, 0);
    for (int i = 0; i < SIDE; i++)
        all += EITHER(sum(&grid[0][i], SIDE, SIDE), sum(grid[i], SIDE, 1));

    fill(&particles->x, N, 0);
    for (int round = 0; round < 100; round++)
        all += positions() + (round % 2 ? charges() : 0);
    printf("%g\n", all);
}
