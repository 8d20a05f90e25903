/* No update is lost, whichever locked instruction makes it. */
#include "check.h"

static long added, fetched, flipped, guarded;
static int bit_lock, swap_lock;
static short counted;

static void *update(void *number) {
    REPEAT(i, 5000) {
        asm volatile("lock addq $3, %0; lock subq $1, %0" : "+m"(added));
        asm volatile("lock incw %0" : "+m"(counted));
        asm volatile("lock xorq %1, %0; lock notq %0" : "+m"(flipped) : "r"(i));
        CHECK(__atomic_fetch_add(&fetched, 1, __ATOMIC_SEQ_CST) >= i);
        for (char held = 1; held; held && sched_yield())
            asm volatile("lock btsl $5, %0" : "+m"(bit_lock), "=@ccc"(held) : : "memory");
        guarded++;
        asm volatile("lock btrl $5, %0" : "+m"(bit_lock) : : "memory");
        __atomic_exchange_n(&swap_lock, i, __ATOMIC_SEQ_CST);
    }
    return 0;
}

int main(void) {
    in_threads(4, update);
    CHECK(added == 40000 && counted == 20000 && fetched == 20000 && guarded == 20000);
    CHECK(flipped == 0 && swap_lock == 4999);
}
