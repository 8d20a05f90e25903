/* posix_spawn starts a program, and reports one that is missing through shared memory. */
#include "check.h"
#include <spawn.h>

int main(int argc, char **argv) {
    if (argc > 1) return puts(argv[1]), 9;
    pid_t child;
    char *words[] = {argv[0], "spawned", 0};
    CHECK(posix_spawn(&child, argv[0], 0, 0, words, environ) == 0 && status_of(child) == 9);
    CHECK(posix_spawn(&child, "./missing", 0, 0, words, environ) == ENOENT);
}
