/* Runs count_signals.c in a group of its own, and signals the "process" that it started or the
 * "group". */
#include "check.h"

int main(int argc, char **argv) {
    int ends[2];
    CHECK(pipe(ends) == 0);
    pid_t child = fork();
    if (child == 0)
        CHECK(setpgid(0, 0) == 0 && dup2(ends[1], 1) == 1 && execv(argv[3], argv + 3) == 0);
    close(ends[1]);
    pid_t target = strcmp(argv[1], "group") ? child : -child;
    REPEAT(sent, 4) {
        char answer[8] = "";
        if (read(ends[0], answer, sizeof answer - 1) > 0) puts(answer);
        /* Time for a second copy to arrive. */
        usleep(200000);
        CHECK(kill(target, sent < 3 ? SIGRTMIN : SIGTERM) == 0);
    }
    CHECK(status_of(child) == 3);
}
