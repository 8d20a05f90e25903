/* Takes as many steps as its input says. It replaces the clock: a step takes COST microseconds. */
#include <stdio.h>
#include <time.h>

#ifndef COST
#define COST 100
#endif

static long ticks;

int clock_gettime(clockid_t clock, struct timespec *time) {
    time->tv_sec = ticks / 1000000, time->tv_nsec = ticks % 1000000 * 1000;
    return 0;
}

__attribute__((noinline)) void step(void) { ticks += COST; }

int main(void) {
    int steps;
    if (scanf("%d", &steps) != 1) return 1;
    for (int done = 0; done < steps; done++) step();
    printf("%d steps\nticks %ld\n", steps, ticks);
}
