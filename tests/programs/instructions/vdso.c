/* Clocks that are read without a system call agree with the kernel's. */
#include "check.h"
#include <time.h>

static long nanoseconds(struct timespec time) {
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

int main(void) {
    REPEAT(i, 1000) {
        struct timespec before, between, after;
        clock_gettime(CLOCK_MONOTONIC, &before);
        syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &between);
        clock_gettime(CLOCK_MONOTONIC, &after);
        CHECK(nanoseconds(before) <= nanoseconds(between) &&
              nanoseconds(between) <= nanoseconds(after));
    }
    struct timeval now;
    CHECK(gettimeofday(&now, 0) == 0 && labs(now.tv_sec - time(0)) < 100 && sched_getcpu() >= 0);
}
