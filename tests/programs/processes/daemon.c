/* A grandchild in a session of its own works on after the program has ended. */
#include "check.h"

int main(void) {
    int ends[2];
    CHECK(pipe(ends) == 0);
    pid_t child = fork();
    if (child == 0) {
        CHECK(daemon(0, 0) == 0);
        close(ends[1]);
        /* The pipe closes when the first process is gone. */
        CHECK(read(ends[0], &child, 1) == 0);
        compute(100000);
        return 0;
    }
    CHECK(status_of(child) == 0);
}
