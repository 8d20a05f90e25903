/* One thread is cancelled in a system call and one while it computes. Both clean up. */
#include "check.h"

static volatile int ready, cleaned;

static void clean(void *unused) {
    cleaned++;
}

static void *wait_for_it(void *computes) {
    pthread_cleanup_push(clean, 0);
    if (computes) pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, 0);
    for (ready = 1;;) computes ? compute(1000) : pause();
    pthread_cleanup_pop(0);
    return 0;
}

int main(void) {
    REPEAT(computes, 2) {
        ready = 0;
        pthread_t thread = start(wait_for_it, computes);
        do usleep(5000);
        while (!ready);
        CHECK(pthread_cancel(thread) == 0 && join(thread) == PTHREAD_CANCELED);
        CHECK(cleaned == computes + 1);
    }
}
