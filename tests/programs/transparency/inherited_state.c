/* Prints what it has inherited, before and after things that make the recorder act. */
#include "check.h"
#include <sys/personality.h>
#include <sys/resource.h>

static void print_state(void) {
    sigset_t blocked, pending;
    struct sigaction action;
    sigprocmask(SIG_BLOCK, 0, &blocked);
    sigpending(&pending);
    for (int number = 1; number < NSIG; number++) {
        if (sigismember(&blocked, number)) printf("signal %d is blocked\n", number);
        if (sigismember(&pending, number)) printf("signal %d is pending\n", number);
        if (sigaction(number, 0, &action) == 0 && action.sa_handler != SIG_DFL)
            printf("signal %d is ignored\n", number);
    }
    REPEAT(i, 1024)
    if (fcntl(i, F_GETFD) >= 0) printf("descriptor %ld has flags %x\n", i, fcntl(i, F_GETFL));
    struct rlimit limit;
    REPEAT(i, RLIMIT_NLIMITS)
    if (getrlimit(i, &limit) == 0) printf("limit %ld is %lu\n", i, limit.rlim_cur);
    stack_t stack;
    sigaltstack(0, &stack);
    printf("alternate stack %p, personality %x\n", stack.ss_sp, personality(0xffffffff));
}

static void *work(void *unused) {
    return map(PAGE, RX, MAP_PRIVATE);
}

int main(int argc, char **argv) {
    char path[PAGE] = "";
    CHECK(readlink("/proc/self/exe", path, sizeof path) > 0);
    printf("%s is %s\n", argv[0], path);
    /* A hash, so that a failure does not put the environment in a log. */
    unsigned long hash = 0;
    for (char **variable = environ; *variable; variable++)
        for (char *at = *variable; *at; at++) hash = hash * 31 + *at;
    printf("environment %lx\n", hash);
    print_state();
    join(start(work, 0));
    print_state();
    CHECK(wait(0) == -1 && errno == ECHILD);
}
