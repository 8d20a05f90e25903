/* Says when it is ready, and for each queued signal how many it has had. SIGTERM ends it. */
#include "check.h"

static void on_signal(int number, siginfo_t *info, void *context) {
    static int count;
    if (number == SIGTERM) _exit(count);
    dprintf(1, "%d", ++count);
}

int main(void) {
    handle(SIGRTMIN, on_signal, 0);
    handle(SIGTERM, on_signal, 0);
    dprintf(1, "0");
    for (;;) pause();
}
