/* Wastes a store 20,000 times, in a function that is inlined into another. */
#include <stdio.h>

static volatile long cell;

static inline __attribute__((always_inline)) void put(long value) {
    cell = -value; /* the dead store */
    cell = value; /* the killing store */
}

__attribute__((noinline)) long fill(long count) {
    long sum = 0;
    for (long i = 1; i <= count; i++) {
        put(i); /* the inlined call */
        sum += cell;
    }
    return sum;
}

int main(void) {
    printf("%ld\n", fill(20000));
}
