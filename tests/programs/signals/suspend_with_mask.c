/* Calls that swap the mask while they wait deliver a blocked signal, and put the mask back. */
#include "check.h"
#include <poll.h>
#include <sys/signalfd.h>

static volatile int handled;

static void on_signal(int number, siginfo_t *info, void *context) {
    CHECK(sigismember(&((ucontext_t *)context)->uc_sigmask, SIGUSR1));
    handled++;
}

int main(void) {
    sigset_t none, blocked;
    sigemptyset(&none);
    handle(SIGUSR1, on_signal, 0);
    mask(SIG_BLOCK, SIGUSR1);
    CHECK(raise(SIGUSR1) == 0 && handled == 0 && sigsuspend(&none) == -1 && handled == 1);
    CHECK(raise(SIGUSR1) == 0 && handled == 1 && ppoll(0, 0, 0, &none) == -1 && handled == 2);
    sigprocmask(SIG_BLOCK, 0, &blocked);
    CHECK(raise(SIGUSR1) == 0 && sigwaitinfo(&blocked, 0) == SIGUSR1);
    struct signalfd_siginfo taken;
    CHECK(raise(SIGUSR1) == 0 && read(signalfd(-1, &blocked, 0), &taken, sizeof taken) > 0);
    CHECK(taken.ssi_signo == SIGUSR1 && handled == 2);
}
