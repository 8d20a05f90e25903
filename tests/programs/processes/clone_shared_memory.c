/* A process that shares its parent's memory, but is no thread of it. */
#include "check.h"

static volatile uint64_t result;

static int child(void *unused) {
    result = compute(1000);
    return 4;
}

int main(void) {
    char *stack = map(16 * PAGE, RW, MAP_PRIVATE);
    CHECK(status_of(clone(child, stack + 16 * PAGE, CLONE_VM | SIGCHLD, 0)) == 4);
    CHECK(result == compute(1000));
}
