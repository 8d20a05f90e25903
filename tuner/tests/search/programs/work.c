/* Usage: work CALLS RHYTHM. Macros give a candidate its faults. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "clock.h"

static long total, calls;
static double third;

static inline __attribute__((always_inline)) long twice(long value) { return 2 * value; }

__attribute__((noinline)) void work(int size) {
    spend(COST * size);
    __atomic_add_fetch(&total, twice(size), __ATOMIC_RELAXED);
#if defined CRASH
    abort();
#elif defined HANG
    for (;;) pause();
#elif defined WRONG
    total++;
#elif defined BROKEN
#error broken on purpose
#elif defined ROUNDS
    third += 1e-13;
#endif
}

static void *repeat(void *rhythm) {
    for (int call = 0; call < calls; call++) {
        int size = 1;
        if (!strcmp(rhythm, "random")) size += rand() % 9;
        if (!strcmp(rhythm, "cycle")) size <<= call % 5 / 2;
        if (!strcmp(rhythm, "tiny")) size = 0;
        work(size);
    }
    return 0;
}

int main(int count, char **words) {
    pthread_t thread;
    calls = atol(words[1]), third = 1.0 / 3;
    repeat(words[2]);
#ifdef WRONG_IN_MAIN
    total++;
#endif
    if (!strcmp(words[2], "parallel")) {
        if (!fork()) return repeat(""), printf("child %ld\n", total), 0;
        pthread_create(&thread, 0, repeat, "");
        pthread_join(thread, 0);
        wait(0);
    }
    if (!strcmp(words[2], "changing")) printf("process %d\n", getpid());
    if (count > 3) fprintf(fopen(words[3], "w"), "%ld\n", total);
    else printf("%ld %.17g\n", total, third);
}
