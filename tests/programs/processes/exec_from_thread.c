/* A thread that is not the leader execs, while one sibling computes and the leader sleeps. */
#include "check.h"

static void *spin(void *unused) {
    for (;;) compute(1000);
    return 0;
}

static void *replace(void *program) {
    compute(100000);
    CHECK(execl(program, program, "again", NULL) == 0);
    return 0;
}

int main(int argc, char **argv) {
    if (argc == 1) {
        start(spin, 0);
        join(start(replace, (long)argv[0]));
    }
    CHECK(argc == 2 && gettid() == getpid());
}
