/* Addresses that share a place in the mirror keep their own values. */
#include "check.h"

#define APART (1L << 32)

int main(void) {
    char *low = map(APART + PAGE, PROT_NONE, MAP_PRIVATE | MAP_NORESERVE), *high = low + APART;
    protect(low, PAGE, RW), protect(high, PAGE, RW);
    volatile long *a = (long *)low, *b = (long *)high;
    REPEAT(i, 512) {
        a[i] = i, b[i] = -i;
        a[i] += 1;
        __atomic_fetch_sub(&b[i], 1, __ATOMIC_SEQ_CST);
        CHECK(a[i] == i + 1 && b[i] == -i - 1);
    }
    char *source = low, *target = high, differs;
    long left = PAGE;
    asm volatile("repe cmpsb"
                 : "+S"(source), "+D"(target), "+c"(left), "=@ccne"(differs)
                 :
                 : "memory");
    CHECK(differs && left == PAGE - 1);
    asm volatile("inc %1; dec %2; rep movsb" : "+S"(source), "+D"(target), "+c"(left) : : "memory");
    CHECK(memcmp(low + 1, high + 2, PAGE - 2) == 0);
}
