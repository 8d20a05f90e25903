/* A child asks its parent to trace it, and the parent changes its memory. */
#include "check.h"
#include <sys/ptrace.h>

static volatile long value;

int main(void) {
    pid_t child = fork();
    if (child == 0) {
        CHECK(ptrace(PTRACE_TRACEME, 0, 0, 0) == 0);
        raise(SIGSTOP);
        return value;
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child && WIFSTOPPED(status));
    CHECK(ptrace(PTRACE_POKEDATA, child, &value, 12) == 0 && ptrace(PTRACE_CONT, child, 0, 0) == 0);
    CHECK(status_of(child) == 12);
}
