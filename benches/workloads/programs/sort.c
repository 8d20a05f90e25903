/* Merge sort of 2^26 random keys between two arrays, 1 GiB in all. Usage: sort [ROUNDS] */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { COUNT = 1 << 26 };

static void merge(const uint64_t *left, long length, uint64_t *out) {
    const uint64_t *middle = left + length, *right = middle, *end = middle + length;
    while (left < middle && right < end) {
        int is_left = *left <= *right;
        *out++ = is_left ? *left : *right;
        left += is_left;
        right += !is_left;
    }
    while (left < middle)
        *out++ = *left++;
    while (right < end)
        *out++ = *right++;
}

int main(int argc, char **argv) {
    long rounds = argc > 1 ? atol(argv[1]) : 4;
    uint64_t *keys = malloc(8L * COUNT), *spare = malloc(8L * COUNT), random = 1;
    while (rounds--) {
        for (long i = 0; i < COUNT; i++)
            keys[i] = random = random * 6364136223846793005u + 1442695040888963407u;
        for (long length = 1; length < COUNT; length *= 2) {
            for (long i = 0; i < COUNT; i += 2 * length)
                merge(keys + i, length, spare + i);
            uint64_t *swap = keys;
            keys = spare;
            spare = swap;
        }
        printf("median %016lx\n", keys[COUNT / 2]);
    }
}
