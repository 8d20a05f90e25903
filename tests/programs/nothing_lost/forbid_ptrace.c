/* Runs a command that may not use ptrace, as some containers do. */
#include "check.h"
#include "filter.h"

int main(int argc, char **argv) {
    filter_call(SYS_ptrace, SECCOMP_RET_ERRNO | EPERM);
    CHECK(execv(argv[1], argv + 1) == 0);
}
