/* A kernel does the same work in every call, for about a tenth of a millisecond. */
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

void prepare(void);
void kernel(void);
uint64_t result(void);

uint32_t random_below(uint32_t limit);
uint64_t digest(const void *bytes, size_t size);

/* Fills an array of any rank with whole numbers from 0 to limit - 1, times scale. */
#define FILL(type, array, limit, scale) \
    for (size_t at = 0; at < sizeof array / sizeof(type); at++) ((type *)array)[at] = random_below(limit) * (scale)
#define RESULT(array) uint64_t result(void) { return digest(&array, sizeof array); }
