/* A parent attaches to its running child, and changes its memory. */
#include "check.h"
#include <sys/ptrace.h>

static volatile long value;

int main(void) {
    pid_t child = fork();
    if (child == 0) {
        while (!value) usleep(1000);
        return value;
    }
    int status;
    CHECK(ptrace(PTRACE_ATTACH, child, 0, 0) == 0);
    CHECK(waitpid(child, &status, 0) == child && WIFSTOPPED(status));
    CHECK(ptrace(PTRACE_POKEDATA, child, &value, 12) == 0);
    CHECK(ptrace(PTRACE_DETACH, child, 0, 0) == 0 && status_of(child) == 12);
}
