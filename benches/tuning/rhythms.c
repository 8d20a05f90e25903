/* Programs whose calls of `kernel` follow the rhythm that the argument names. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FINEST = 1 << 15 };
static double grid[FINEST + 2];

__attribute__((noinline)) void kernel(int points) {
    for (int i = 1; i <= points; i++) grid[i] = (grid[i - 1] + grid[i + 1] + i % 7) * 0.4;
}

/* One visit to each coarser grid gives multigrid's V, and two its W. */
static void cycle(int points, int visits) {
    kernel(points);
    if (points == FINEST / 8) return;
    for (int visit = 0; visit < visits; visit++) cycle(points / 2, visits);
    kernel(points);
}

int main(int count, char **words) {
    const char *name = count > 1 ? words[1] : "";
    if (!strcmp(name, "v-cycle")) for (int step = 0; step < 700; step++) cycle(FINEST, 1);
    if (!strcmp(name, "w-cycle")) for (int step = 0; step < 300; step++) cycle(FINEST, 2);
    for (int step = 0; step < 4000; step++) {
        if (!strcmp(name, "steady")) kernel(FINEST);
        if (!strcmp(name, "alternating")) kernel(step % 2 ? FINEST : FINEST / 4);
        if (!strcmp(name, "checkpoint")) kernel(step % 10 ? FINEST / 4 : FINEST);
        if (!strcmp(name, "random")) kernel(FINEST / 4 + rand() % (FINEST * 3 / 4));
    }
    printf("%a\n", grid[100]);
}
