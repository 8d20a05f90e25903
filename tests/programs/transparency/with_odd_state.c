/* Runs a command with no standard input, an extra descriptor, and signals blocked and ignored. */
#include "check.h"
#include <sys/resource.h>

int main(int argc, char **argv) {
    CHECK(dup2(1, 7) == 7 && close(0) == 0);
    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){200, 1000}) == 0);
    const int blocked[] = {SIGTRAP, SIGSEGV, SIGUSR1, SIGURG},
              ignored[] = {SIGTRAP, SIGPIPE, SIGINT, SIGCHLD};
    REPEAT(i, 4) mask(SIG_BLOCK, blocked[i]), signal(ignored[i], SIG_IGN);
    CHECK(execv(argv[2], argv + 2) == 0);
}
