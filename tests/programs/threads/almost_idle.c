/* A thread runs only the few instructions that end it. */
#include "check.h"

static volatile pid_t alive = 1;

static int nothing(void *unused) {
    return 0;
}

int main(void) {
    int flags = CLONE_VM | CLONE_SIGHAND | CLONE_THREAD | CLONE_CHILD_CLEARTID;
    CHECK(clone(nothing, map(PAGE, RW, MAP_PRIVATE) + PAGE, flags, 0, 0, 0, &alive) > 0);
    while (alive) usleep(100);
}
