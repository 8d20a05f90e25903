/* Under signals with the period of the argument, in microseconds, no call is lost or made twice. */
#include "check.h"

static volatile long ticks;

static void on_tick(int number, siginfo_t *info, void *context) {
    if (++ticks == 3000) tick_every(0);
}

int main(int argc, char **argv) {
    int ends[2];
    CHECK(pipe(ends) == 0);
    handle(SIGALRM, on_tick, SA_RESTART);
    tick_every(atol(argv[1]));
    for (long sent = 0, received; ticks < 200 || sent < 500; sent++) {
        CHECK(write(ends[1], &sent, 8) == 8 && read(ends[0], &received, 8) == 8);
        CHECK(received == sent);
        if (sent % 16 == 0) CHECK(munmap(map(PAGE, RW, MAP_PRIVATE), PAGE) == 0);
    }
}
