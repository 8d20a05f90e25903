/* Two threads each write to 16 MiB, slowly, and read it back. */
#include "check.h"

static void *work(void *number) {
    volatile long *memory = (long *)map(4096 * PAGE, RW, MAP_PRIVATE);
    REPEAT(page, 4096) {
        memory[page * PAGE / 8] = page + (long)number;
        if (page % 32 == 0) usleep(5000), compute(10000);
    }
    REPEAT(page, 4096) CHECK(memory[page * PAGE / 8] == page + (long)number);
    return 0;
}

int main(void) {
    in_threads(2, work);
}
