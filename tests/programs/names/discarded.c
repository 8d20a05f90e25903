/* Functions that the linker drops. Their debugging information is larger than the code that stays. */
static volatile int unread;

#define TEN(x) x x x x x x x x x x
#define BULK TEN(TEN(TEN(unread = 1;)))

static inline __attribute__((always_inline)) void dropped_helper(void) {
    BULK
}

void dropped_first(void) {
    TEN(TEN(unread = 2;) TEN(unread = 3;))
}

void dropped_second(void) {
    dropped_helper();
    unread = 4;
}

#ifdef WITH_WASTE
/* The code that stays is then in the same unit. */
#include "../inlined_waste.c"
#endif
