/* A program replaces itself by execve, then by execveat. A pending signal survives both. */
#include "check.h"

int main(int argc, char **argv) {
    dprintf(1, "%d words\n", argc);
    if (argc == 1) {
        mask(SIG_BLOCK, SIGUSR1);
        raise(SIGUSR1);
        CHECK(execl("/proc/self/exe", argv[0], "1", NULL) == 0);
    }
    char *words[] = {argv[0], "1", "2", 0};
    if (argc == 2) CHECK(fexecve(open(argv[0], O_RDONLY), words, environ) == 0);
    sigset_t pending;
    CHECK(sigpending(&pending) == 0 && sigismember(&pending, SIGUSR1));
}
