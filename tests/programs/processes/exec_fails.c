/* The program goes on after an exec that fails. */
#include "check.h"

int main(int argc, char **argv) {
    CHECK(execv("./missing", argv) == -1 && errno == ENOENT);
    CHECK(execv(".", argv) == -1 && errno == EACCES);
    CHECK(syscall(SYS_execve, 8, argv, environ) == -1 && errno == EFAULT);
}
