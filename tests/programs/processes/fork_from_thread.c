/* Threads fork while their siblings run. */
#include "check.h"

static void *work(void *number) {
    uint64_t expected = compute(100000);
    pid_t child = fork();
    if (child == 0) _exit(compute(100000) == expected ? 20 + (long)number : 1);
    CHECK(status_of(child) == 20 + (long)number);
    return 0;
}

int main(void) {
    in_threads(4, work);
}
