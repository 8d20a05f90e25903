/* Replaces the system's clocks, so that a call takes exactly what it adds to `ticks`. */
#include <stdio.h>
#include <time.h>

long ticks;

int clock_gettime(clockid_t clock, struct timespec *time) {
    time->tv_sec = ticks / 1000000, time->tv_nsec = ticks % 1000000 * 1000;
    return 0;
}

void spend(int cost) { __atomic_add_fetch(&ticks, cost, __ATOMIC_RELAXED); }

__attribute__((destructor)) static void report(void) { printf("ticks %ld\n", ticks); }
