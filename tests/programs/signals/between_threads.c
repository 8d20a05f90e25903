/* A signal for one thread runs in that thread, and one for the process in a thread that allows it.
 */
#include "check.h"
#include <semaphore.h>

static __thread long own;
static volatile long handled_by, done;
static sem_t answered;

static void on_signal(int number, siginfo_t *info, void *context) {
    handled_by = own;
    sem_post(&answered);
}

static void *work(void *number) {
    own = (long)number;
    if (own == 2) mask(SIG_UNBLOCK, SIGUSR2);
    sem_post(&answered);
    while (!done) own == 1 ? compute(1000) : usleep(1000 * own);
    return 0;
}

int main(void) {
    sem_init(&answered, 0, 0);
    handle(SIGUSR1, on_signal, 0);
    handle(SIGUSR2, on_signal, 0);
    mask(SIG_BLOCK, SIGUSR2);
    pthread_t threads[3];
    REPEAT(i, 3) threads[i] = start(work, i + 1), sem_wait(&answered);
    REPEAT(i, 90) {
        CHECK(pthread_kill(threads[i % 3], SIGUSR1) == 0 && sem_wait(&answered) == 0);
        CHECK(handled_by == i % 3 + 1);
        CHECK(kill(getpid(), SIGUSR2) == 0 && sem_wait(&answered) == 0 && handled_by == 2);
    }
    done = 1;
    REPEAT(i, 3) join(threads[i]);
}
