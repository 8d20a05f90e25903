/* One thread is half way through a write to a pipe while the other computes for long. */
#include "check.h"

static int ends[2];
static char plenty[1 << 20];

static void *send_all(void *unused) {
    CHECK(write(ends[1], plenty, sizeof plenty) == sizeof plenty && close(ends[1]) == 0);
    return 0;
}

int main(void) {
    CHECK(pipe(ends) == 0);
    pthread_t sender = start(send_all, 0);
    char some[PAGE];
    CHECK(read(ends[0], some, 1) == 1);
    compute(10000000);
    while (read(ends[0], some, sizeof some) > 0) continue;
    join(sender);
}
