/* Children get SIGKILL while the kernel replaces their registers: in `exec`, and on the way into and
   out of a signal handler. */
#include "check.h"

static void ignore(int number, siginfo_t *details, void *context) {}

static void fill_vector(void) {
    __asm__ volatile("pcmpeqd %%xmm7, %%xmm7" ::: "xmm7");
}

static volatile pid_t child;

static void *kill_child(void *delay) {
    while (!child) usleep(20);
    usleep((long)delay);
    CHECK(kill(child, SIGKILL) == 0);
    return NULL;
}

int main(int argc, char **argv) {
    if (argc > 1) return pause();
    handle(SIGUSR1, ignore, 0);
    REPEAT(i, 40) {
        child = 0;
        pthread_t killer = start(kill_child, 50 * i);
        if (vfork() == 0) {
            child = getpid();
            fill_vector();
            while (i % 2) kill(child, SIGUSR1);
            execl(argv[0], argv[0], "wait", NULL);
            _exit(1);
        }
        CHECK(status_of(child) == 128 + SIGKILL);
        join(killer);
    }
}
