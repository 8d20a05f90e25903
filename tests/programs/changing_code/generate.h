/* Writes and calls a function that returns a constant. */
#include "check.h"

#define RWX (RW | PROT_EXEC)
#define FUNCTION_SIZE 6

/* mov $value, %eax; ret */
static inline void generate(char *at, int value) {
    at[0] = 0xb8;
    memcpy(at + 1, &value, 4);
    at[5] = 0xc3;
}

static inline int call(char *at) {
    asm volatile("" : : : "memory");
    return ((int (*)(void))at)();
}
