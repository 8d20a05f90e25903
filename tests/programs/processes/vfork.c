/* A vfork child writes its parent's memory, then exits, execs or is killed. */
#include "check.h"

static volatile int written;

int main(int argc, char **argv) {
    if (argc > 1) return 6;
    const int statuses[] = {5, 6, 128 + SIGKILL};
    REPEAT(i, 3) {
        pid_t child = vfork();
        if (child == 0) {
            written++;
            if (i == 1) execl(argv[0], argv[0], "again", NULL);
            if (i == 2) kill(getpid(), SIGKILL);
            _exit(5);
        }
        CHECK(written == i + 1 && status_of(child) == statuses[i]);
    }
}
