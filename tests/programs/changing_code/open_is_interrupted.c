/* A signal still ends an `open` for writing that waits, though the recorder watches such calls. */
#include "check.h"
#include <sys/stat.h>

static void ignore(int number, siginfo_t *details, void *context) {}

int main(void) {
    unlink("pipe");
    CHECK(mkfifo("pipe", 0600) == 0);
    handle(SIGALRM, ignore, 0);
    tick_every(50000);
    CHECK(open("pipe", O_WRONLY) == -1 && errno == EINTR);
    tick_every(0);
}
