/* Two dead stores in one loop. -DFIXED drops the first, and moves all lines down. */
#include <stdio.h>

#ifdef FIXED
#line 100
#endif

static volatile long first, second;

__attribute__((noinline)) long fill(long count) {
    long sum = 0;
    for (long i = 1; i <= count; i++) {
#ifndef FIXED
        first = -i; /* the store that the fix drops */
#endif
        first = i;
        second = 7; /* the store that stays */
        second = 3 * i;
        sum += first + second;
    }
    return sum;
}

int main(void) {
    printf("%ld\n", fill(20000)); /* the call */
}
