/* A parent sees its child stop and continue, and the child does nothing in between. */
#include "check.h"

int main(void) {
    volatile long *progress = (long *)map(PAGE, RW, MAP_SHARED);
    pid_t child = fork();
    while (child == 0) ++*progress;
    REPEAT(i, 5) {
        int status;
        CHECK(kill(child, SIGSTOP) == 0 && waitpid(child, &status, WUNTRACED) == child);
        CHECK(WIFSTOPPED(status) && WSTOPSIG(status) == SIGSTOP);
        long before = *progress;
        usleep(5000);
        CHECK(*progress == before);
        CHECK(kill(child, SIGCONT) == 0 && waitpid(child, &status, WCONTINUED) == child);
        CHECK(WIFCONTINUED(status));
        while (*progress == before) usleep(100);
    }
    CHECK(kill(child, SIGTERM) == 0 && status_of(child) == 128 + SIGTERM);
}
