/* A child becomes a 32-bit program. */
#include "check.h"

int main(void) {
    pid_t child = fork();
    if (child == 0) _exit(execl("./exit_32", "exit_32", NULL) == -1 && errno == ENOEXEC ? 77 : 1);
    int status = status_of(child);
    skip_unless(status != 77, "this kernel runs no 32-bit programs");
    CHECK(status == 32);
}
