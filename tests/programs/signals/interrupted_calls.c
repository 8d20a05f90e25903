/* Blocking calls fail with EINTR, or return what they have done so far. */
#include "check.h"
#include <poll.h>
#include <sys/epoll.h>

static char plenty[1 << 20];

static void on_tick(int number, siginfo_t *info, void *context) {}

int main(void) {
    int ends[2];
    CHECK(pipe(ends) == 0);
    handle(SIGALRM, on_tick, 0);
    tick_every(5000);
    struct timespec left;
    CHECK(read(ends[0], plenty, 1) == -1 && errno == EINTR);
    CHECK(nanosleep(&(struct timespec){100}, &left) == -1 && errno == EINTR && left.tv_sec > 50);
    CHECK(poll(0, 0, -1) == -1 && errno == EINTR);
    CHECK(epoll_wait(epoll_create(1), (void *)plenty, 1, -1) == -1 && errno == EINTR);
    CHECK(pause() == -1 && errno == EINTR);
    CHECK(write(ends[1], plenty, sizeof plenty) == fcntl(ends[1], F_GETPIPE_SZ));
}
