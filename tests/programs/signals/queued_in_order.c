/* Real-time signals arrive once each and in order, with their values, while the program computes
   or, given an argument, maps memory. */
#include "check.h"

#define COUNT 2000
static volatile int received;

static void on_signal(int number, siginfo_t *info, void *context) {
    CHECK(info->si_code == SI_QUEUE && info->si_value.sival_int == received++);
}

int main(int argc, char **argv) {
    handle(SIGRTMIN, on_signal, SA_RESTART);
    pid_t child = fork();
    if (child == 0) {
        REPEAT(i, COUNT) {
            while (sigqueue(getppid(), SIGRTMIN, (union sigval){.sival_int = i}))
                CHECK(errno == EAGAIN);
            if (i % 100 == 0) usleep(5000);
        }
        return 0;
    }
    while (received < COUNT) argc > 1 ? munmap(map(PAGE, RW, MAP_PRIVATE), PAGE) : compute(1000);
    CHECK(status_of(child) == 0);
}
