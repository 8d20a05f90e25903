// A radix sort of n keys of 12 bits, in two passes.
#include "kernel.h"

enum { BITS = 6, DIGITS = 1 << BITS };

static double kernel(int n) {
    uint32_t *keys[2] = {allocate(4L * n), allocate(4L * n)};
    int (*counts)[DIGITS] = allocate(sizeof(int[omp_get_max_threads()][DIGITS])), totals[DIGITS];
#pragma omp parallel
    {
        int threads = omp_get_num_threads(), *own = counts[omp_get_thread_num()];
#pragma omp for
        for (int i = 0; i < n; i++) keys[0][i] = noise(i) % (DIGITS * DIGITS);
        for (int pass = 0; pass < 2; pass++) {
            uint32_t *from = keys[pass], *to = keys[1 - pass];
            for (int digit = 0; digit < DIGITS; digit++) own[digit] = 0;
#pragma omp for schedule(static)
            for (int i = 0; i < n; i++) own[from[i] >> pass * BITS & (DIGITS - 1)]++;
#pragma omp for
            for (int digit = 0; digit < DIGITS; digit++) {
                int sum = 0;
                for (int thread = 0; thread < threads; thread++) {
                    int count = counts[thread][digit];
                    counts[thread][digit] = sum;
                    sum += count;
                }
                totals[digit] = sum;
            }
            for (int digit = 0, start = 0; digit < DIGITS; start += totals[digit++]) own[digit] += start;
#pragma omp for schedule(static)
            for (int i = 0; i < n; i++) to[own[from[i] >> pass * BITS & (DIGITS - 1)]++] = from[i];
        }
    }
    return keys[0][n / 2];
}
