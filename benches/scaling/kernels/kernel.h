// What the kernels share. Each takes its problem's edge or length as its one argument.
#include <omp.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

// Left to the threads to touch first.
static inline void *allocate(size_t bytes) {
    void *memory = aligned_alloc(64, (bytes + 63) / 64 * 64);
    if (!memory) abort();
    return memory;
}

// A random number for each index, the same for any number of threads.
static inline uint32_t noise(uint32_t index) {
    index = (index ^ index >> 16) * 0x7feb352du + 1;
    index = (index ^ index >> 15) * 0x846ca68bu;
    return index ^ index >> 16;
}

static inline double fraction(uint32_t index) {
    return (noise(index) >> 8) / 16777216.0;
}

static double kernel(int n);

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    printf("%.6g\n", kernel(atoi(argv[1])));
}
