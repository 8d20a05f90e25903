/* Ignored signals neither interrupt a wait nor make it start its time-out again. */
#include "check.h"
#include <poll.h>
#include <sys/epoll.h>

int main(void) {
    struct epoll_event event;
    signal(SIGALRM, SIG_IGN);
    tick_every(5000);
    CHECK(usleep(50000) == 0);
    CHECK(poll(0, 0, 50) == 0);
    CHECK(epoll_wait(epoll_create(1), &event, 1, 50) == 0);
}
